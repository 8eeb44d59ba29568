"""Evaluator: the SavedModel and the `eval` split -> metrics, a report and a blessing."""

from tfx import types
from tfx.dsl.components.base import base_component, executor_spec
from tfx.types.standard_artifacts import Examples, Model, ModelBlessing

from offnorm.base import files
from offnorm.components import artifacts, base, data_checks
from offnorm.config import Config
from offnorm.config.scoring import EvaluationSettings
from offnorm.evaluation import evaluator, report
from offnorm.export.saved_model import model
from offnorm.runtime.model import card


class Spec(types.ComponentSpec):
    PARAMETERS = base.parameters("settings", "serving_dir", "baseline")
    INPUTS = base.channels(
        ("reconstructor", *data_checks.CHECK_INPUTS),
        model=Model,
        examples=Examples,
        reconstructor=artifacts.TrainedReconstructor,
        **data_checks.CHECK_INPUTS,
    )
    OUTPUTS = base.channels(evaluation=artifacts.Evaluation, blessing=ModelBlessing)


class Executor(base.Executor):
    def run(self, task: base.Task) -> None:
        background = report.Background(
            training=task.examples("properties").summary if task.has("properties") else None,
            checks=data_checks.findings(task),
            reconstructor=task.path("reconstructor") if task.has("reconstructor") else None,
            data=task.artifact("examples").get_string_custom_property("data"),
        )
        metrics = evaluator.evaluate(
            model.Model(task.model()),
            task.examples("examples"),
            task.settings(EvaluationSettings),
            task.parameters.get("serving_dir") or "",
            background,
            task.path("evaluation"),
        )
        metrics.save(task.path("blessing"))
        files.write(files.join(task.path("blessing"), "BLESSED" if metrics.blessed else "NOT_BLESSED"), "")
        task.artifact("blessing").set_int_custom_property("blessed", int(metrics.blessed))
        task.artifact("evaluation").set_string_custom_property("summary", metrics.describe())


class Evaluator(base_component.BaseComponent):
    """Compares with the last blessed model, which is the newest in the serving folder.

    `baseline` names that model for the cache, and is looked up here unless it is given. The other optional
    channels add the training curves and the data checks to the report.
    """

    SPEC_CLASS = Spec
    EXECUTOR_SPEC = executor_spec.ExecutorClassSpec(Executor)

    def __init__(
        self,
        model: types.BaseChannel,
        examples: types.BaseChannel,
        config: Config,
        reconstructor: types.BaseChannel | None = None,
        anomalies: types.BaseChannel | None = None,
        schema: types.BaseChannel | None = None,
        properties: types.BaseChannel | None = None,
        baseline: str | None = None,
    ) -> None:
        serving_dir = config.pipeline.serving
        super().__init__(
            base.new_spec(
                Spec,
                config.evaluation,
                model=model,
                examples=examples,
                reconstructor=reconstructor,
                anomalies=anomalies,
                schema=schema,
                properties=properties,
                serving_dir=serving_dir,
                baseline=baseline or card.served_id(serving_dir),
            )
        )
