"""A SavedModel keeps the graph that it was exported with. This gives an older one all that today's code asks of it.

Unlike the rest of this package it needs TensorFlow, so the light runtime never imports it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import safetensors.numpy
import tensorflow as tf

from ..base import files

Named = dict[str, tf.Tensor]
Decide = Callable[[Named, Any], Named]  # today's verdicts on a graph's outputs, by that graph's thresholds


def upgrade(graph: Any, card: Any, decide: Decide) -> dict[str, Any]:
    """Adds today's variables and functions to a loaded graph. Returns its signatures, which cannot be set on it."""
    signatures = dict(graph.signatures)
    if not hasattr(graph, "model_id"):
        _add_variables(graph, card)
        # Release 0.1 called a score of NaN normal.
        signatures |= {name: _mended(graph, name, decide) for name in ("serving_default", "pixels")}
    if not hasattr(graph, "described"):
        _add_functions(graph, signatures)
    return signatures


def _add_variables(graph: Any, card: Any) -> None:
    """A graph of release 0.1 has no id, but its calibration is as good as one. All of its scores weigh the same."""
    thresholds = card.thresholds
    in_graph = np.hstack([graph.image_threshold, graph.pixel_threshold, graph.calibration_scores])
    on_card = np.array([thresholds.image, thresholds.pixel, *thresholds.scores], np.float32)
    graph.model_id = tf.Variable(card.id if np.array_equal(in_graph, on_card) else "", trainable=False)
    graph.calibration_weights = tf.Variable(tf.ones_like(graph.calibration_scores), trainable=False, shape=[None])


def _mended(graph: Any, name: str, decide: Decide) -> Any:
    signature = graph.signatures[name]
    (batch,) = signature.structured_input_signature[1].values()
    return tf.function(lambda given: decide(signature(given), graph), autograph=False).get_concrete_function(batch)


def _add_functions(graph: Any, signatures: dict[str, Any]) -> None:
    """Plain Python, so a copy is saved without them and gets them again when it is loaded."""
    # In release 0.2 `strict` gave the descriptors. Release 0.1 had none, and its default signature was strict.
    strict = signatures.get("strict", signatures["serving_default"])

    def score_image(image: tf.Tensor) -> Named:
        """These graphs take a decoded image only as bytes."""
        pixels = tf.cast(tf.round(tf.clip_by_value(image, 0, 1) * 255), tf.uint8)
        return {name: values[0] for name, values in signatures["pixels"](pixels[None]).items()}

    graph.described, graph.score_image = lambda batch: strict(batch), score_image


def region(model: str, frame: Any) -> np.ndarray | None:
    """The mask of a model's region of interest. Release 0.2 kept it with the distribution, and not in the frame."""
    if frame.roi:
        return frame.roi.mask
    path = files.join(model, "assets.extra/parts/distribution.safetensors")
    return safetensors.numpy.load(files.read(path)).get("roi") if files.exists(path) else None
