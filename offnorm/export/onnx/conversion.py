"""The two ONNX graphs of a model: the resizing of its input, the SavedModel's `pixels` signature, and the verdicts."""

import functools
from typing import Any

import numpy as np
import onnx
import tensorflow as tf

import offnorm
from offnorm.base.errors import OffnormError
from offnorm.export.onnx.builder import Builder, Symbol, UnsupportedError, Value, tensor_info
from offnorm.export.onnx.fixed import FixedBuilder
from offnorm.export.onnx.translation import Translator
from offnorm.export.saved_model import verdicts
from offnorm.images import decoding, geometry
from offnorm.runtime.images.properties import SIDE
from offnorm.runtime.model import inputs, onnx_scorer
from offnorm.runtime.model.card import Card
from offnorm.runtime.model.intake import Intake

MOST_BYTES = 2**31 - 1  # of a protocol buffer
# The optional inputs' default is told by its batch of two. OpenVINO converts unused branches, and fails on no pixels.
_NOT_GIVEN = (2, 1, 1, 3)
_AXES = ("height", "width", "channels")
Front = tuple[tf.Tensor, tf.Tensor]  # RGB [1, working height, working width, 3], and `verdicts.foreign` [1]


def convert(graph: Any, card: Card, builder: Builder) -> bytes:
    """The file for images of any size, from a loaded SavedModel. It has the id and the thresholds of `card`."""
    names = inputs.INPUTS
    front = _traced(functools.partial(_any_front, card), *(tf.TensorSpec([None] * 4, dtype) for dtype in names))
    try:
        outputs = _translated(graph, card, builder, front, [Symbol(name) for name in names.values()])
    except UnsupportedError as error:
        raise OffnormError(
            f"The model uses {error}, which cannot be converted to ONNX. "
            "Serve the SavedModel, or write that step of your reconstructor with other ops."
        ) from error
    given = [
        tensor_info(name, dtype, [1 if dtype == "uint8" else None, *(f"{name}_{axis}" for axis in _AXES)])
        for dtype, name in names.items()
    ]
    defaults = {name: np.zeros(_NOT_GIVEN, dtype) for dtype, name in names.items() if dtype != "uint8"}
    model = builder.model(given, outputs)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(zeros, name) for name, zeros in defaults.items())
    return _serialised(model, card)


def convert_fixed(graph: Any, card: Card, builder: FixedBuilder) -> bytes:
    """The file for the usual image. Raises UnsupportedError if the model cannot do without a loop or a branch."""
    shape, name = inputs.fixed_shape(card.frame), inputs.INPUTS["uint8"]
    front = _traced(functools.partial(_fixed_front, card), tf.TensorSpec(shape))
    outputs = _translated(graph, card, builder, front, [Symbol(name, shape, dtype=np.dtype(np.float32))])
    return _serialised(builder.model([tensor_info(name, np.float32, shape)], outputs), card)


def _serialised(model: onnx.ModelProto, card: Card) -> bytes:
    model.producer_name, model.producer_version = "offnorm", offnorm.__version__
    onnx.helper.set_model_props(model, {onnx_scorer.MODEL_ID: card.id})
    if model.ByteSize() > MOST_BYTES:
        raise OffnormError("The model is over the 2 GB that an ONNX file holds. Train it with a smaller preset.")
    return bytes(model.SerializeToString())


def _any_front(card: Card, eight: tf.Tensor, sixteen: tf.Tensor, floats: tf.Tensor) -> Front:
    """From whichever of the three holds an image."""
    levels = card.frame.levels
    is_sixteen, is_float = ((tf.size(one) > 0) & (tf.shape(one)[0] == 1) for one in (sixteen, floats))

    def front(batch: tf.Tensor, shade: decoding.Shader) -> tuple[tf.Tensor, tf.Tensor]:
        pixels = tf.reshape(batch, [-1, *tf.unstack(tf.shape(batch)[2:], 2)])  # which, unlike indexing, copies nothing
        return geometry.resize_in_strips(pixels, shade, card.frame), shade(_spaced(pixels, (0, 1)))

    def from_floats() -> tuple[tf.Tensor, tf.Tensor]:
        return front(floats, decoding.float_shader(floats, levels))

    def from_deep() -> tuple[tf.Tensor, tf.Tensor]:
        shade = decoding.sixteen_bit_shader(levels)
        return tf.cond(is_float, from_floats, lambda: front(sixteen, shade))

    is_deep = is_sixteen | is_float
    resized, sample = tf.cond(is_deep, from_deep, lambda: front(eight, decoding.shades))
    return _front(card, resized, sample, is_deep)


def _fixed_front(card: Card, batch: tf.Tensor) -> Front:
    frame, planes, dtype = card.frame, tf.squeeze(batch, 0), inputs.fixed_types(card.frame)[0]
    shade = {
        "uint8": decoding.shades,
        "uint16": decoding.sixteen_bit_shader(frame.levels),
        "float32": decoding.float_shader(planes, frame.levels),
    }[dtype]

    def interleaved(values: tf.Tensor) -> tf.Tensor:
        return tf.transpose(values, [1, 2, 0])

    if frame.roi or frame.levels.scale:
        resized = geometry.resize_in_strips(interleaved(planes), shade, frame)
    else:  # shading is linear then, and costs less on fewer pixels
        size = geometry.working_size(tf.constant(frame.typical), frame)
        resized = shade(interleaved(tf.squeeze(geometry.resize(planes[..., None], size), 3)))
    return _front(card, resized, shade(interleaved(_spaced(planes, (1, 2)))), tf.constant(dtype != "uint8"))


def _spaced(image: tf.Tensor, axes: tuple[int, int]) -> tf.Tensor:
    """The pixels that `verdicts.foreign` looks at."""
    size = tf.gather(tf.shape(image), axes)
    for at, axis in enumerate(axes):
        image = tf.gather(image, tf.range(0, size[at], tf.maximum(1, tf.reduce_min(size) // SIDE)), axis=axis)
    return image


def _front(card: Card, resized: tf.Tensor, sample: tf.Tensor, is_deep: tf.Tensor) -> Front:
    is_foreign = verdicts.foreign(Intake(card.frame, card.properties), decoding.in_colour(sample), is_deep)
    return decoding.in_colour(resized)[None], is_foreign[None]


def _translated(
    graph: Any, card: Card, builder: Builder, front: Any, given: list[Symbol]
) -> list[tuple[onnx.ValueInfoProto, Value]]:
    translator, signature = Translator(builder), graph.signatures["pixels"]
    image, is_foreign = translator.call(front, *given)
    found = translator.call_fitted(signature, image if image.shape else Symbol(image.name, (1, None, None, 3)))
    shapes = {name: [1, *tensor.shape[1:]] for name, tensor in signature.structured_outputs.items()}
    shapes["anomaly_map"] = [1, *card.frame.map_size]
    specs = {
        name: tf.TensorSpec(shapes[name], tensor.dtype)
        for name, tensor in signature.structured_outputs.items()
        if found[name] is not None
    }
    found[verdicts.FOREIGN], specs[verdicts.FOREIGN] = is_foreign, tf.TensorSpec([1])
    # Decided anew by the card's thresholds, since a copy in lower precision has its own.
    tables = {name: tf.constant(values) for name, values in verdicts.tables(card.thresholds).items()}
    calibrated = type("Calibrated", (), tables)
    decide = _traced(lambda outputs: verdicts.decide_again(outputs, calibrated), specs)
    decided = translator.call(decide, *tf.nest.flatten({name: found[name] for name in specs}))
    return [
        (tensor_info(name, tensor.dtype, tensor.shape.as_list()), decided[name])
        for name, tensor in decide.structured_outputs.items()
    ]


def _traced(function: Any, *specs: Any) -> Any:
    return tf.function(function, autograph=False).get_concrete_function(*specs)
