"""Decoding inside the graph, so that the exported model needs nothing but a file's bytes."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from offnorm.images import bmp, headers, measured
from offnorm.runtime.images.levels import UNIT_RANGE_PEAK, Levels
from offnorm.runtime.images.orientation import TURNS, Turn
from offnorm.runtime.images.properties import SIDE

# From any rows of an image's samples to float32 [rows, width, 1 or 3], with black at 0 and white at 1.
Shader = Callable[[tf.Tensor], tf.Tensor]
Converter = Callable[[tf.Tensor, Shader], Any]  # makes tensors from all the samples, with their shader
Shot = Callable[[Converter], Any]  # an image as it is stored, which can be converted more than once

_JPEG, _PNG, _BMP, _NPY = b"\xff\xd8", b"\x89P", b"BM", b"\x93N"
_PNG_SIZE_AT, _PNG_BITS_AT = 16, 24
_UNKNOWN = "image_bytes takes JPEG, PNG or BMP. Save other formats as PNG, or use the `pixels` signature."


def _all_at_once(pixels: tf.Tensor, shade: Shader) -> tf.Tensor:
    return shade(pixels)


def decode(data: tf.Tensor, levels: Levels, convert: Converter = _all_at_once) -> tf.Tensor:
    """JPEG, PNG, BMP or float32 NPY -> upright RGB [height, width, 3], with black at 0 and white at 1."""
    return in_colour(_converted(data, levels, convert))


class Samples(NamedTuple):
    """An image [height, width, channels] in whichever of three types it has."""

    eight: tf.Tensor
    sixteen: tf.Tensor
    floats: tf.Tensor
    is_sixteen: tf.Tensor
    is_float: tf.Tensor


def samples(data: tf.Tensor, levels: Levels) -> Samples:
    """Those of such a file, upright."""

    def by_type(pixels: tf.Tensor, _: Shader) -> list[tf.Tensor]:
        types = (tf.uint8, tf.uint16, tf.float32)
        return [pixels if dtype == pixels.dtype else tf.zeros([0, 0, 1], dtype) for dtype in types]

    eight, sixteen, floats = _converted(data, levels, by_type)
    return Samples(eight, sixteen, floats, tf.size(sixteen) > 0, tf.size(floats) > 0)


def shot_of(stored: Samples, levels: Levels) -> Shot:
    """Only what converts the samples needs a branch for each type."""
    eight, sixteen, floats, is_sixteen, is_float = stored

    def shot(convert: Converter) -> Any:
        def deep() -> Any:
            return tf.cond(
                is_float,
                lambda: convert(floats, float_shader(floats, levels)),
                lambda: convert(sixteen, sixteen_bit_shader(levels)),
            )

        return tf.cond(is_sixteen | is_float, deep, lambda: convert(eight, shades))

    return shot


def _converted(data: tf.Tensor, levels: Levels, convert: Converter) -> Any:
    is_format = headers.part(data, 0, 2) == [_JPEG, _PNG, _BMP, _NPY]
    is_jpeg, is_png, _, is_npy = tf.unstack(is_format)
    data = headers.require(tf.reduce_any(is_format, 0), _UNKNOWN, data)
    orientation = tf.cond(is_jpeg | is_png, lambda: headers.orientation(data, is_jpeg), lambda: 0)

    def eight_bit() -> tf.Tensor:
        decoders = [lambda: _jpeg(data), lambda: _png(data, tf.uint8), lambda: bmp.decode(data)]
        pixels = tf.switch_case(tf.argmax(is_format, output_type=tf.int32), decoders)
        return convert(_upright(pixels, orientation), shades)

    def sixteen_bit() -> tf.Tensor:
        return convert(_upright(_png(data, tf.uint16), orientation), sixteen_bit_shader(levels))

    def floats() -> tf.Tensor:
        values = _npy(data, levels)
        return convert(values, float_shader(values, levels))

    depth = tf.where(is_npy, 2, tf.cast(is_deep(data), tf.int32))
    return tf.switch_case(depth, [eight_bit, sixteen_bit, floats])


def is_deep(data: tf.Tensor) -> tf.Tensor:
    """Whether a file that `decode` reads has more than eight bits."""
    start = headers.part(data, 0, 2)
    return (start == _NPY) | ((start == _PNG) & (headers.part(data, _PNG_BITS_AT, 1) == bytes([16])))


def spaced(image: tf.Tensor, axes: tuple[int, int] = (0, 1)) -> tf.Tensor:
    """The pixels of `properties.sample`."""
    size = tf.gather(tf.shape(image), axes)
    for at, axis in enumerate(axes):
        image = tf.gather(image, tf.range(0, size[at], tf.maximum(1, tf.reduce_min(size) // SIDE)), axis=axis)
    return image


def to_rgb(pixels: tf.Tensor) -> tf.Tensor:
    """Bytes [height, width, 1 to 4] -> float32 [height, width, 3]"""
    return in_colour(shades(pixels))


def in_colour(image: tf.Tensor) -> tf.Tensor:
    """[height, width, 1 or 3] -> [height, width, 3]"""
    height, width, _ = tf.unstack(tf.shape(image), 3)
    return tf.broadcast_to(image, [height, width, 3])


def shades(pixels: tf.Tensor, white: float | tf.Tensor = 255.0, opaque: float | tf.Tensor = 255.0) -> tf.Tensor:
    """The `Shader` for bytes. It lays them over white where there is alpha."""
    values = tf.cast(pixels, tf.float32)

    def with_alpha() -> tf.Tensor:
        alpha = values[..., -1:] / opaque
        return values[..., :-1] / white * alpha + (1 - alpha)

    return tf.cond(tf.shape(pixels)[2] % 2 == 0, with_alpha, lambda: values / white)


def sixteen_bit_shader(levels: Levels) -> Shader:
    if levels.scale:
        return functools.partial(measured.to_rgb, scale=levels.scale)
    return functools.partial(shades, white=levels.white_16, opaque=65535.0)


def float_shader(values: tf.Tensor, levels: Levels) -> Shader:
    """`values` are all of the image's, since its peak may decide what is white."""
    if levels.scale:
        return sixteen_bit_shader(levels)
    if levels.float_range:
        low, high = levels.float_range
        return lambda rows: shades(rows - low, high - low, high - low)
    white = tf.where(tf.reduce_max(values) <= UNIT_RANGE_PEAK, 1.0, levels.integer_white)
    return functools.partial(shades, white=white, opaque=white)


def _jpeg(data: tf.Tensor) -> tf.Tensor:
    size = tf.io.extract_jpeg_shape(data)[:2]
    # The accurate transform gives the very pixels that other libraries see.
    return tf.io.decode_jpeg(headers.within_limit(data, size), channels=3, dct_method="INTEGER_ACCURATE")


def _png(data: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    sides = tf.io.decode_raw(headers.part(data, _PNG_SIZE_AT, 8), tf.int32, little_endian=False)
    data = headers.require(~headers.is_animated(data), "The PNG is animated. Send each frame on its own.", data)
    return tf.io.decode_png(headers.within_limit(data, sides), dtype=dtype)


def _upright(pixels: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    """`runtime.orientation.upright`, inside the graph."""

    def turned() -> tf.Tensor:
        turn = Turn(*tf.unstack(tf.constant([TURNS[value] for value in sorted(TURNS)])[orientation - min(TURNS)]))
        transposed = tf.transpose(pixels, tf.where(turn.transpose, [1, 0, 2], [0, 1, 2]))
        return tf.reverse(transposed, tf.where([turn.reverse_rows, turn.reverse_columns])[:, 0])

    needs_turn = tf.reduce_any(orientation == sorted(TURNS), 0)
    return tf.ensure_shape(tf.cond(needs_turn, turned, lambda: pixels), [None, None, None])


def _npy(data: tf.Tensor, levels: Levels) -> tf.Tensor:
    header_bytes = tf.reduce_sum(headers.octets(data, 8, 2) * [1, 256], 0)
    pattern = r"(?s).*'<f4', 'fortran_order': False, 'shape': \(([1-9]\d*), ([1-9]\d*), ([1-4])\).*"
    sides = tf.strings.regex_replace(headers.part(data, 10, header_bytes), pattern, r"\1 \2 \3")
    shape = tf.ensure_shape(tf.strings.to_number(tf.strings.split(sides), tf.int32), [3])
    values = tf.reshape(tf.io.decode_raw(headers.part(data, 10 + header_bytes), tf.float32), shape)
    if levels.scale:
        return values
    return headers.require(tf.reduce_all(tf.math.is_finite(values)), "The image holds NaN or infinity.", values)
