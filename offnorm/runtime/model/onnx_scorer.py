"""Scoring through the ONNX file that `offnorm export --format onnx` writes."""

import os
from typing import Any

import numpy as np

from ...base import files
from ...base.errors import OffnormError
from ..images.picture import Picture
from .card import Card

FILE = "model.onnx"
MODEL_ID = "offnorm.model_id"  # in the file's metadata
# The graph's input for each type of pixel. Only the first is required, and it is left empty if another is given.
INPUTS = {"uint8": "pixels", "uint16": "pixels_16", "float32": "pixels_float"}
PRODUCT = "product_index"
_NO_PIXELS = np.zeros((1, 0, 0, 3), np.uint8)
_FATAL_ONLY = 4  # every error also arrives as an exception


class OnnxScorer:
    """The graph in an exported folder. `threads` share the work on each image; the default is one for each core."""

    def __init__(self, folder: str, threads: int | None = None) -> None:
        path = files.join(folder, FILE)
        if not files.exists(path):
            raise OffnormError(f"{path} is missing. Make it with `offnorm export MODEL --format onnx`.")
        with files.downloaded(path) as local:
            try:
                self._session = open_session(local, threads)
            except ImportError:
                raise
            except Exception as error:  # ONNX Runtime's errors share no base class
                raise OffnormError(f"{path} is damaged. Restore it from a copy, or export it again.") from error
        if self._session.get_modelmeta().custom_metadata_map.get(MODEL_ID) != Card.load(folder).id:
            raise OffnormError(f"{folder} holds another model's {Card.FILE}. Copy the whole model folder again.")
        offered = {output.name for output in self._session.get_outputs()}
        self._outputs = [name for name in ("score", "anomaly_map", PRODUCT) if name in offered]

    def score(self, picture: Picture) -> dict[str, np.ndarray]:
        """`score`, `anomaly_map` and, for a model of several products, `product_index`. Threads may share a scorer."""
        found = self._session.run(self._outputs, feed(picture))
        return {name: values[0, ...] for name, values in zip(self._outputs, found, strict=True)}


def feed(picture: Picture) -> dict[str, np.ndarray]:
    """The graph's inputs for one image."""
    return {INPUTS["uint8"]: _NO_PIXELS, INPUTS[picture.pixels.dtype.name]: np.ascontiguousarray(picture.pixels[None])}


def open_session(model: str | bytes, threads: int | None = None) -> Any:
    """A silent ONNX Runtime session on the CPU, from a local file or a file's bytes."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # before the import, which may start it
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = threads or 0
    # Waiting threads would otherwise take the cores from those that decode the next image.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
