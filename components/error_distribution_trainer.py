"""ErrorDistributionTrainer: a reconstructor and the `error_distribution` split -> what normal errors look like."""

from tfx import types
from tfx.dsl.components.base import base_component, executor_spec
from tfx.types.standard_artifacts import Examples

from offnorm.calibration import calibrating
from offnorm.components import artifacts, base
from offnorm.config import Config
from offnorm.config.by_component import ErrorSettings


class Spec(types.ComponentSpec):
    PARAMETERS = base.parameters("settings")
    INPUTS = base.channels(examples=Examples, reconstructor=artifacts.TrainedReconstructor)
    OUTPUTS = base.channels(distribution=artifacts.ErrorDistribution)


class Executor(base.Executor):
    def run(self, task: base.Task) -> None:
        settings = task.settings(ErrorSettings)
        calibrating.fit_distribution(
            task.examples("examples"), task.path("reconstructor"), settings, task.path("distribution")
        )


class ErrorDistributionTrainer(base_component.BaseComponent):
    SPEC_CLASS = Spec
    EXECUTOR_SPEC = executor_spec.ExecutorClassSpec(Executor)

    def __init__(self, examples: types.BaseChannel, reconstructor: types.BaseChannel, config: Config) -> None:
        super().__init__(base.new_spec(Spec, ErrorSettings.of(config), examples=examples, reconstructor=reconstructor))
