"""ThresholdTrainer: the `threshold` split -> pixel and image thresholds, and the calibration scores."""

from tfx import types
from tfx.dsl.components.base import base_component, executor_spec
from tfx.types.standard_artifacts import Examples

from offnorm.calibration import calibrating
from offnorm.components import artifacts, base
from offnorm.config import Config
from offnorm.config.by_component import CalibrationSettings


class Spec(types.ComponentSpec):
    PARAMETERS = base.parameters("settings")
    INPUTS = base.channels(
        ("labelled",),
        examples=Examples,
        labelled=Examples,
        reconstructor=artifacts.TrainedReconstructor,
        distribution=artifacts.ErrorDistribution,
    )
    OUTPUTS = base.channels(thresholds=artifacts.Thresholds)


class Executor(base.Executor):
    def run(self, task: base.Task) -> None:
        calibrating.fit_thresholds(
            task.examples("examples"),
            task.examples("labelled") if task.has("labelled") else None,
            task.path("reconstructor"),
            task.path("distribution"),
            task.settings(CalibrationSettings),
            task.path("thresholds"),
        )


class ThresholdTrainer(base_component.BaseComponent):
    """`labelled` is the second DataPrep's `examples`. Only a supervised threshold reads, and so depends on, it."""

    SPEC_CLASS = Spec
    EXECUTOR_SPEC = executor_spec.ExecutorClassSpec(Executor)

    def __init__(
        self,
        examples: types.BaseChannel,
        reconstructor: types.BaseChannel,
        distribution: types.BaseChannel,
        config: Config,
        labelled: types.BaseChannel | None = None,
    ) -> None:
        super().__init__(
            base.new_spec(
                Spec,
                CalibrationSettings.of(config),
                examples=examples,
                reconstructor=reconstructor,
                distribution=distribution,
                labelled=labelled if config.threshold.method == "supervised" else None,
            )
        )
