"""Adapter: a model and good images of a new condition -> a model for that condition."""

import uuid
from typing import Any

from tfx import types
from tfx.dsl.components.base import base_component, executor_spec
from tfx.types.standard_artifacts import Model

from offnorm.base import files
from offnorm.components import base
from offnorm.config import Config
from offnorm.config.by_component import AdaptSettings
from offnorm.data import listing
from offnorm.updating import adapting


class Spec(types.ComponentSpec):
    PARAMETERS = base.parameters("settings", "normals", "fingerprint")
    INPUTS = base.channels(model=Model)
    OUTPUTS = base.channels(adapted=Model)


class Executor(base.Executor):
    def run(self, task: base.Task) -> None:
        settings = task.settings(AdaptSettings)
        entries = listing.list_normals(task.parameters["normals"], settings.data, borrowed=True)
        with files.uploading(task.model("adapted")) as folder:
            card = adapting.adapt(task.model(), entries, settings.threshold, folder)
        task.artifact("adapted").set_string_custom_property("model_id", card.id)


class Adapter(base_component.BaseComponent):
    """`normals` is a folder or a manifest. A remote one is cached only if you give a `fingerprint` of its files."""

    SPEC_CLASS = Spec
    EXECUTOR_SPEC = executor_spec.ExecutorClassSpec(Executor)

    def __init__(self, model: types.BaseChannel, normals: Any, config: Config, fingerprint: Any = None) -> None:
        settings = AdaptSettings.of(config)
        if isinstance(normals, str) and not files.is_remote(normals):
            normals = files.absolute(normals)
            fingerprint = fingerprint or listing.fingerprint_entries(
                listing.list_normals(normals, settings.data, borrowed=True)
            )
        fingerprint = fingerprint or uuid.uuid4().hex
        super().__init__(base.new_spec(Spec, settings, model=model, normals=normals, fingerprint=fingerprint))
