"""The whole ONNX graph of a model: pixels of any depth, the SavedModel's `pixels` signature, and the verdicts."""

from typing import Any

import numpy as np
import onnx
import tensorflow as tf

import offnorm
from offnorm.base.errors import OffnormError
from offnorm.export.onnx.builder import Builder, Symbol, UnsupportedError, tensor_info
from offnorm.export.onnx.translation import Translator
from offnorm.export.saved_model import verdicts
from offnorm.images import decoding, geometry
from offnorm.runtime.model import onnx_scorer
from offnorm.runtime.model.card import Card
from offnorm.runtime.model.frame import Frame
from offnorm.runtime.model.intake import Intake

WHITE = 255.0
MOST_BYTES = 2**31 - 1  # of a protocol buffer
_ONE_IMAGE = (1, None, None, None)


def convert(graph: Any, card: Card, builder: Builder) -> bytes:
    """The ONNX file for a loaded SavedModel. It has the id and the thresholds of `card`."""
    try:
        outputs = _translated(graph, card, builder)
    except UnsupportedError as error:
        raise OffnormError(
            f"The model uses {error}, which cannot be converted to ONNX. "
            "Serve the SavedModel, or write that step of your reconstructor with other ops."
        ) from error
    inputs = [
        tensor_info(name, dtype, [1, *(f"{name}_{axis}" for axis in ("height", "width", "channels"))])
        for dtype, name in onnx_scorer.INPUTS.items()
    ]
    defaults = {name: np.zeros((1, 0, 0, 3), dtype) for dtype, name in onnx_scorer.INPUTS.items() if dtype != "uint8"}
    model = builder.model(inputs, outputs)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(empty, name) for name, empty in defaults.items())
    model.producer_name, model.producer_version = "offnorm", offnorm.__version__
    onnx.helper.set_model_props(model, {onnx_scorer.MODEL_ID: card.id})
    if model.ByteSize() > MOST_BYTES:
        raise OffnormError("The model is over the 2 GB that an ONNX file holds. Train it with a smaller preset.")
    return bytes(model.SerializeToString())


def _translated(graph: Any, card: Card, builder: Builder) -> list[tuple[onnx.ValueInfoProto, Any]]:
    translator, signature = Translator(builder), graph.signatures["pixels"]
    specs = [tf.TensorSpec(_ONE_IMAGE, dtype) for dtype in onnx_scorer.INPUTS]
    given = [Symbol(name) for name in onnx_scorer.INPUTS.values()]
    as_bytes = _traced(lambda eight, sixteen, floats: _as_bytes(eight, sixteen, floats, card.frame), *specs)
    pixels = translator.call(as_bytes, *given)
    # The signature's first step is a cast to floats, so it can be given floats in place of bytes.
    found = translator.call(signature, Symbol(pixels.name, _ONE_IMAGE))

    shapes = {name: [1, *tensor.shape[1:]] for name, tensor in signature.structured_outputs.items()}
    shapes["anomaly_map"] = [1, *card.frame.map_size]
    judged = {
        name: tf.TensorSpec(shapes[name], tensor.dtype)
        for name, tensor in signature.structured_outputs.items()
        if found[name] is not None
    }
    is_foreign = _traced(
        lambda as_bytes, sixteen, floats: _foreign(as_bytes, sixteen, floats, card),
        tf.TensorSpec(_ONE_IMAGE),
        *specs[1:],
    )
    found[verdicts.FOREIGN] = translator.call(is_foreign, Symbol(pixels.name, _ONE_IMAGE), *given[1:])
    judged[verdicts.FOREIGN] = tf.TensorSpec([1])
    return _with_verdicts(translator, {name: found[name] for name in judged}, judged, card)


def _foreign(as_bytes: tf.Tensor, sixteen: tf.Tensor, floats: tf.Tensor, card: Card) -> tf.Tensor:
    """Asked anew, since the signature takes every image for one of eight bits."""
    is_deep = tf.size(sixteen) + tf.size(floats) > 0
    return verdicts.foreign(Intake(card.frame, card.properties), as_bytes[0], is_deep, decoding.to_rgb)[None]


def _with_verdicts(
    translator: Translator, found: dict[str, Any], specs: dict[str, tf.TensorSpec], card: Card
) -> list[tuple[onnx.ValueInfoProto, Any]]:
    """Decided anew by the card's thresholds, since a copy in lower precision has its own."""
    tables = {name: tf.constant(values) for name, values in verdicts.tables(card.thresholds).items()}
    calibrated = type("Calibrated", (), tables)
    decide = _traced(lambda outputs: verdicts.decide_again(outputs, calibrated), specs)
    decided = translator.call(decide, *tf.nest.flatten(found))
    return [
        (tensor_info(name, tensor.dtype, tensor.shape.as_list()), decided[name])
        for name, tensor in decide.structured_outputs.items()
    ]


def _traced(function: Any, *specs: Any) -> Any:
    return tf.function(function, autograph=False).get_concrete_function(*specs)


def _as_bytes(eight: tf.Tensor, sixteen: tf.Tensor, floats: tf.Tensor, frame: Frame) -> tf.Tensor:
    """Whichever of the three is not empty, as floats on the scale of bytes, and as `decoding.decode` reads it."""
    is_sixteen, is_float = tf.size(sixteen) > 0, tf.size(floats) > 0
    is_huge = tf.reduce_prod(tf.shape(eight)[1:3]) > geometry.HUGE_PIXELS

    def from_integers() -> tf.Tensor:
        return tf.cond(
            is_sixteen,
            lambda: geometry.convert(sixteen[0], lambda rows: decoding.sixteen_bit_to_rgb(rows, frame.levels), frame),
            lambda: geometry.convert(eight[0], decoding.to_rgb, frame),
        )

    def from_rare() -> tf.Tensor:
        return WHITE * tf.cond(is_float, lambda: decoding.floats_to_rgb(floats[0], frame.levels), from_integers)[None]

    return tf.cond(is_sixteen | is_float | is_huge, from_rare, lambda: tf.cast(eight, tf.float32))
