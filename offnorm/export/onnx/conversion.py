"""The two ONNX graphs of a model: the resizing of its input, the SavedModel's `pixels` signature, and the verdicts."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import onnx
import tensorflow as tf

import offnorm
from offnorm.base.errors import OffnormError
from offnorm.export.onnx.builder import Builder, Symbol, UnsupportedError, Value, tensor_info
from offnorm.export.onnx.fixed import FixedBuilder
from offnorm.export.onnx.translation import Translator
from offnorm.export.saved_model import following, verdicts
from offnorm.images import decoding, geometry
from offnorm.runtime.model import inputs, onnx_scorer
from offnorm.runtime.model.card import Card
from offnorm.runtime.model.frame import Frame
from offnorm.runtime.model.intake import Intake

MOST_BYTES = 2**31 - 1  # of a protocol buffer
# The optional inputs' default is told by its batch of two. OpenVINO converts unused branches, and fails on no pixels.
_NOT_GIVEN = (2, 1, 1, 3)
_AXES = ("height", "width", "channels")


def convert(graph: Any, card: Card, builder: Builder) -> bytes:
    """The file for images of any size, from a loaded SavedModel. It has the id and the thresholds of `card`."""
    names = inputs.INPUTS
    specs = {Symbol(name): tf.TensorSpec([None] * 4, dtype) for dtype, name in names.items()}
    try:
        outputs = _translated(graph, card, builder, _any_input, specs)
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
    specs = {Symbol(name, shape, dtype=np.dtype(np.float32)): tf.TensorSpec(shape)}
    outputs = _translated(graph, card, builder, _fixed_input, specs)
    return _serialised(builder.model([tensor_info(name, np.float32, shape)], outputs), card)


def _serialised(model: onnx.ModelProto, card: Card) -> bytes:
    model.producer_name, model.producer_version = "offnorm", offnorm.__version__
    onnx.helper.set_model_props(model, {onnx_scorer.MODEL_ID: card.id})
    if model.ByteSize() > MOST_BYTES:
        raise OffnormError("The model is over the 2 GB that an ONNX file holds. Train it with a smaller preset.")
    return bytes(model.SerializeToString())


class _Given(NamedTuple):
    """A graph's input, while a function on it is traced."""

    shot: decoding.Shot
    is_deep: tf.Tensor
    resized: Callable[[], tf.Tensor]  # [working height, working width, 1 or 3]
    sample: Callable[[], tf.Tensor]  # the shades of `decoding.spaced`


def _any_input(frame: Frame, eight: tf.Tensor, sixteen: tf.Tensor, floats: tf.Tensor) -> _Given:
    """From whichever of the three holds an image."""
    is_sixteen, is_float = ((tf.size(one) > 0) & (tf.shape(one)[0] == 1) for one in (sixteen, floats))
    of_batches = decoding.shot_of(decoding.Samples(eight, sixteen, floats, is_sixteen, is_float), frame.levels)

    def shot(convert: decoding.Converter) -> Any:
        def of_one(batch: tf.Tensor, shade: decoding.Shader) -> Any:  # unlike indexing, reshaping copies nothing
            return convert(tf.reshape(batch, [-1, *tf.unstack(tf.shape(batch)[2:], 2)]), shade)

        return of_batches(of_one)

    return _Given(
        shot,
        is_sixteen | is_float,
        lambda: shot(lambda pixels, shade: geometry.resize_in_strips(pixels, shade, frame)),
        lambda: shot(lambda pixels, shade: shade(decoding.spaced(pixels))),
    )


def _fixed_input(frame: Frame, batch: tf.Tensor) -> _Given:
    planes, dtype = tf.squeeze(batch, 0), inputs.fixed_types(frame)[0]
    shade = {
        "uint8": decoding.shades,
        "uint16": decoding.sixteen_bit_shader(frame.levels),
        "float32": decoding.float_shader(planes, frame.levels),
    }[dtype]

    def interleaved(values: tf.Tensor) -> tf.Tensor:
        return tf.transpose(values, [1, 2, 0])

    def resized() -> tf.Tensor:
        if frame.roi or frame.levels.scale:
            return geometry.resize_in_strips(interleaved(planes), shade, frame)
        size = geometry.working_size(tf.constant(frame.typical), frame)  # shading is linear, and costs less afterwards
        return shade(interleaved(tf.squeeze(geometry.resize(planes[..., None], size), 3)))

    return _Given(
        lambda convert: convert(interleaved(planes), shade),
        tf.constant(dtype != "uint8"),
        resized,
        lambda: shade(interleaved(decoding.spaced(planes, (1, 2)))),
    )


def _translated(
    graph: Any, card: Card, builder: Builder, read: Callable[..., _Given], given: dict[Symbol, tf.TensorSpec]
) -> list[tuple[onnx.ValueInfoProto, Value]]:
    translator, signature = Translator(builder), graph.signatures["pixels"]

    def front(*batches: tf.Tensor) -> tuple[Any, tf.Tensor]:
        """The image as the signature resizes it, or all of a part's results; and whether it is foreign."""
        image, frame = read(card.frame, *batches), card.frame
        sample = decoding.in_colour(image.sample())
        is_foreign = verdicts.foreign(Intake(frame, card.properties), sample, image.is_deep)
        made = (
            following.inspect(graph.score_image, image.shot, frame)
            if frame.part
            else decoding.in_colour(image.resized())
        )
        return tf.nest.map_structure(lambda values: values[None], (made, is_foreign))

    made, is_foreign = translator.call(_traced(front, *given.values()), *given)
    if card.frame.part:
        found = made
    else:
        found = translator.call_fitted(signature, made if made.shape else Symbol(made.name, (1, None, None, 3)))
    shapes = {name: [1, *tensor.shape[1:]] for name, tensor in signature.structured_outputs.items()}
    shapes["anomaly_map"] = [1, *card.frame.scene_map_size]
    specs = {
        name: tf.TensorSpec(shapes[name], tensor.dtype)
        for name, tensor in signature.structured_outputs.items()
        if found.get(name) is not None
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
