"""DataPrep: folders, a manifest, TFRecords or slides -> disjoint splits, and their properties without pixels."""

import json
from typing import Any

from tfx import types
from tfx.dsl.components.base import base_beam_component, executor_spec
from tfx.types import artifact_utils
from tfx.types.standard_artifacts import Examples

from offnorm.base import files, text
from offnorm.base.errors import OffnormError
from offnorm.components import base
from offnorm.config import Config
from offnorm.config.by_component import PrepSettings
from offnorm.data import listing, preparation
from offnorm.engine import graphs


class Spec(types.ComponentSpec):
    PARAMETERS = base.parameters("settings", "data", "fingerprint", "part_fingerprint")
    INPUTS = base.channels(
        ("imported", "training_examples", "training_properties"),
        imported=Examples,
        training_examples=Examples,
        training_properties=Examples,
    )
    OUTPUTS = base.channels(examples=Examples, properties=Examples)


class Executor(base.BeamExecutor):
    def run(self, task: base.Task) -> None:
        location = task.path("imported") if task.has("imported") else task.parameters["data"]
        out = preparation.Outputs(task.examples("examples"), task.examples("properties"))
        training = None
        if task.has("training_examples"):
            training = preparation.Outputs(task.examples("training_examples"), task.examples("training_properties"))
        settings = task.settings(PrepSettings)
        if settings.part.example and settings.cross_fitted:  # finding it starts TensorFlow, which fixes its threads
            graphs.favour_many_images()
        preparation.prepare(location, settings, training, out, task.beam_args)
        for key in ("examples", "properties"):
            task.artifact(key).split_names = artifact_utils.encode_split_names(sorted(out.examples.summary.counts))
            task.artifact(key).set_string_custom_property("payload_format", "FORMAT_TF_EXAMPLE")
        task.artifact("examples").set_string_custom_property("data", text.printable(location))
        task.artifact("examples").set_string_custom_property("counts", json.dumps(out.examples.summary.counts))


class DataPrep(base_beam_component.BaseBeamComponent):
    """Prepares the training splits or, given the instance that did so as `after`, the `eval` split.

    `data` is a path, a run-time parameter, or a channel of `Examples`. The `fingerprint` makes the cache notice
    changed files; for a path it is computed here unless it is given.
    """

    SPEC_CLASS = Spec
    EXECUTOR_SPEC = executor_spec.BeamExecutorSpec(Executor)

    def __init__(self, data: Any, config: Config, after: "DataPrep | None" = None, fingerprint: Any = None) -> None:
        if data is None:
            raise OffnormError("pipeline.data is not set. Name a folder of images, a manifest or TFRecords.")
        images, imported = None, isinstance(data, types.BaseChannel)
        if isinstance(data, str) and fingerprint is None:
            data = files.absolute(data)
            found = listing.list_data(data, config.data)
            fingerprint = listing.eval_fingerprint(found) if after else listing.training_fingerprint(found, config.data)
            images = len(found.training()) if found.source == "images" else None
        settings = PrepSettings.for_eval(config) if after else PrepSettings.for_training(config, images)
        super().__init__(
            base.new_spec(
                Spec,
                settings,
                data=None if imported else data,
                imported=data if imported else None,
                fingerprint=fingerprint,
                part_fingerprint=listing.fingerprint_local(settings.part.files) if settings.part.example else None,
                training_examples=after and after.outputs["examples"],
                training_properties=after and after.outputs["properties"],
            )
        )
        if after:
            self.with_id("EvalDataPrep")
