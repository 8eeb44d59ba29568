"""ReconstructionTrainer: the `reconstruction` split -> a reconstructor."""

import tempfile
from typing import Any

from tfx import types
from tfx.dsl.components.base import base_component, executor_spec
from tfx.types.standard_artifacts import Examples

from offnorm.base import files, progress
from offnorm.base.errors import OffnormError
from offnorm.choosing import chooser
from offnorm.components import artifacts, base, data_checks
from offnorm.config import Config
from offnorm.config.by_component import TrainerSettings
from offnorm.reconstructors import checkpoint_key, training
from offnorm.reconstructors.choices import Choices


class Spec(types.ComponentSpec):
    PARAMETERS = base.parameters("settings", "fingerprint", "checkpoints", "vertex_job")
    INPUTS = base.channels(
        ("choices", *data_checks.CHECK_INPUTS), examples=Examples, choices=artifacts.Choices, **data_checks.CHECK_INPUTS
    )
    OUTPUTS = base.channels(reconstructor=artifacts.TrainedReconstructor)


class Executor(base.Executor):
    def Do(self, input_dict: base.Artifacts, output_dict: base.Artifacts, exec_properties: dict[str, Any]) -> None:
        if not exec_properties.get("vertex_job"):
            super().Do(input_dict, output_dict, exec_properties)
            return
        from offnorm.components import vertex_job

        vertex_job.run(f"{__name__}.Executor", input_dict, output_dict, exec_properties)

    def run(self, task: base.Task) -> None:
        settings = task.settings(TrainerSettings)
        for finding in data_checks.findings(task) or ():
            if settings.checks.on_anomaly == "stop":
                raise OffnormError(
                    f"The data checks failed. {finding} Remove such images, or set checks.on_anomaly to warn."
                )
            progress.warn(finding)
        if settings.leaves_choices:
            given = task.has("choices")
            choices = (
                Choices.load(task.path("choices")) if given else chooser.choose(task.examples("examples"), settings)
            )
            choices.save(task.path("reconstructor"))  # for the error distribution and the report
            settings = choices.applied_to(settings)
        # The `code` parameter is left out, so that an upgrade keeps the checkpoints.
        fingerprint = task.parameters["fingerprint"]
        with tempfile.TemporaryDirectory() as scratch:
            checkpoints = task.parameters.get("checkpoints") or scratch
            training.train(task.examples("examples"), settings, checkpoints, fingerprint, task.path("reconstructor"))


class ReconstructionTrainer(base_component.BaseComponent):
    """Given `anomalies`, `schema` and `properties`, it first warns or stops as `checks.on_anomaly` says.

    Checkpoints go under `pipeline.root`; without one, a killed training cannot resume.
    `vertex_job` is JSON with the `region` and the CustomJob `job` to which the work is handed.
    Without Chooser's `choices`, it settles what is on `auto` by itself.
    """

    SPEC_CLASS = Spec
    EXECUTOR_SPEC = executor_spec.ExecutorClassSpec(Executor)

    def __init__(
        self,
        examples: types.BaseChannel,
        config: Config,
        anomalies: types.BaseChannel | None = None,
        schema: types.BaseChannel | None = None,
        properties: types.BaseChannel | None = None,
        vertex_job: str | None = None,
        choices: types.BaseChannel | None = None,
    ) -> None:
        settings = TrainerSettings.of(config)
        checkpoints = config.pipeline.root and files.join(config.pipeline.root, "checkpoints")
        super().__init__(
            base.new_spec(
                Spec,
                settings,
                examples=examples,
                choices=choices,
                anomalies=anomalies,
                schema=schema,
                properties=properties,
                fingerprint=checkpoint_key.fingerprint(settings, checkpoints),
                checkpoints=checkpoints,
                vertex_job=vertex_job,
            )
        )
