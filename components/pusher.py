"""Pusher: a blessed model -> the next version in a folder that TensorFlow Serving watches."""

import uuid

from tfx import types
from tfx.dsl.components.base import base_component, executor_spec
from tfx.types.standard_artifacts import Examples, Model, ModelBlessing, PushedModel

from offnorm.base import files
from offnorm.base.errors import OffnormError
from offnorm.components import base
from offnorm.config import Config
from offnorm.evaluation import pushing
from offnorm.evaluation.results import Metrics


class Spec(types.ComponentSpec):
    PARAMETERS = base.parameters("serving_dir", "nonce")
    INPUTS = base.channels(["examples"], model=Model, blessing=ModelBlessing, examples=Examples)
    OUTPUTS = base.channels(pushed_model=PushedModel)


class Executor(base.Executor):
    def run(self, task: base.Task) -> None:
        pushed, blessed = (
            task.artifact("pushed_model"),
            task.artifact("blessing").get_int_custom_property("blessed") == 1,
        )
        pushed.set_int_custom_property("pushed", int(blessed))
        if blessed:
            metrics = Metrics.load(task.path("blessing")) if Metrics.is_in(task.path("blessing")) else None
            onnx_check = task.examples("examples") if task.has("examples") else None
            folder = pushing.push(task.model(), metrics, task.parameters["serving_dir"], onnx_check)
            pushed.set_string_custom_property("pushed_destination", folder)
            pushed.set_string_custom_property("pushed_version", folder.rpartition("/")[2])
            files.write(files.join(task.path("pushed_model"), "destination.txt"), folder)


class Pusher(base_component.BaseComponent):
    """Unlike TFX's own, it numbers versions in order, never leaves half a model, and pushes no model twice.

    `examples` is DataPrep's. With `pipeline.onnx`, the ONNX copy is compared with the model on some of them.
    """

    SPEC_CLASS = Spec
    EXECUTOR_SPEC = executor_spec.ExecutorClassSpec(Executor)

    def __init__(
        self,
        model: types.BaseChannel,
        blessing: types.BaseChannel,
        config: Config,
        examples: types.BaseChannel | None = None,
    ) -> None:
        if not config.pipeline.serving:
            raise OffnormError("Pusher has no destination. Set pipeline.serving_dir or pipeline.root.")
        if config.pipeline.onnx and examples is None:
            raise OffnormError("With pipeline.onnx, Pusher needs images to compare on. Give it DataPrep's `examples`.")
        inputs = {"model": model, "blessing": blessing, "examples": examples if config.pipeline.onnx else None}
        # The nonce defeats the cache, or settings A, B, A would leave B served.
        nonce, serving_dir = uuid.uuid4().hex, config.pipeline.serving
        super().__init__(base.new_spec(Spec, serving_dir=serving_dir, nonce=nonce, **inputs))
