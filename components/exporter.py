"""Exporter: reconstructor, error distribution and thresholds -> one SavedModel, as a standard `Model`."""

import apache_beam as beam
import tensorflow as tf
import tfx
from tfx import types
from tfx.dsl.components.base import base_component, executor_spec
from tfx.types.standard_artifacts import Examples, Model

import offnorm
from offnorm.base import files
from offnorm.components import artifacts, base
from offnorm.config import Config
from offnorm.config.scoring import ExportSettings
from offnorm.export.saved_model import building


class Spec(types.ComponentSpec):
    PARAMETERS = base.parameters("settings")
    INPUTS = base.channels(
        reconstructor=artifacts.TrainedReconstructor,
        distribution=artifacts.ErrorDistribution,
        thresholds=artifacts.Thresholds,
        properties=Examples,
    )
    OUTPUTS = base.channels(model=Model)


class Executor(base.Executor):
    def run(self, task: base.Task) -> None:
        parts = (task.path("reconstructor"), task.path("distribution"), task.path("thresholds"))
        settings = task.settings(ExportSettings)
        with files.uploading(task.model()) as folder:
            card = building.export(*parts, task.examples("properties"), settings.outputs, folder, settings.learnable)
        # TensorFlow is asked itself, since its TPU build is installed under another name.
        found = {"tfx": tfx.__version__, "tensorflow": tf.__version__, "apache-beam": beam.__version__}
        versions = [f"{name} {version}" for name, version in found.items()]
        task.artifact("model").set_string_custom_property("model_id", card.id)
        task.artifact("model").set_string_custom_property(
            "versions", ", ".join([f"offnorm {offnorm.__version__}", *versions])
        )


class Exporter(base_component.BaseComponent):
    """`properties` is DataPrep's; the model keeps a sample of them, to warn of drift."""

    SPEC_CLASS = Spec
    EXECUTOR_SPEC = executor_spec.ExecutorClassSpec(Executor)

    def __init__(
        self,
        reconstructor: types.BaseChannel,
        distribution: types.BaseChannel,
        thresholds: types.BaseChannel,
        properties: types.BaseChannel,
        config: Config,
    ) -> None:
        parts = {"reconstructor": reconstructor, "distribution": distribution, "thresholds": thresholds}
        # Learner needs the descriptors, and leaves them out itself.
        settings = config.export.model_copy(update={"learnable": True}) if config.pipeline.learn_from else config.export
        super().__init__(base.new_spec(Spec, settings, properties=properties, **parts))
