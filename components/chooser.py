"""Chooser: the `reconstruction` split -> the image size and the poses that suit it."""

from tfx import types
from tfx.dsl.components.base import base_component, executor_spec
from tfx.types.standard_artifacts import Examples

from offnorm.choosing import chooser
from offnorm.components import artifacts, base
from offnorm.config import Config
from offnorm.config.by_component import TrainerSettings
from offnorm.reconstructors import checkpoint_key


class Spec(types.ComponentSpec):
    PARAMETERS = base.parameters("settings", "fingerprint")
    INPUTS = base.channels(examples=Examples)
    OUTPUTS = base.channels(choices=artifacts.Choices)


class Executor(base.Executor):
    def run(self, task: base.Task) -> None:
        chooser.choose(task.examples("examples"), task.settings(TrainerSettings)).save(task.path("choices"))


class Chooser(base_component.BaseComponent):
    """Settles what the settings leave on `auto`, for ReconstructionTrainer. It reads good training images alone."""

    SPEC_CLASS = Spec
    EXECUTOR_SPEC = executor_spec.ExecutorClassSpec(Executor)

    def __init__(self, examples: types.BaseChannel, config: Config) -> None:
        settings = TrainerSettings.for_choosing(config)
        fingerprint = checkpoint_key.fingerprint(settings, None)
        super().__init__(base.new_spec(Spec, settings, examples=examples, fingerprint=fingerprint))
