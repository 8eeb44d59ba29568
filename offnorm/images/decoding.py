"""Decoding inside the graph, so that the exported model needs nothing but a file's bytes."""

import tensorflow as tf

from offnorm.runtime.frame import Levels
from offnorm.runtime.reading import ORIENTATION_TAG


def decode(data: tf.Tensor, levels: Levels) -> tf.Tensor:
    """JPEG, PNG, BMP or float32 NPY -> upright RGB [height, width, 3], with black at 0 and white at 1."""

    def png() -> tf.Tensor:
        return tf.cond(
            _number(data, 24, 1) == 16,
            lambda: to_rgb(tf.io.decode_png(data, dtype=tf.uint16), levels.white_16, 65535.0),
            lambda: to_rgb(tf.io.decode_png(data)),
        )

    def jpeg() -> tf.Tensor:
        # The accurate transform gives the very pixels that other libraries see.
        pixels = tf.io.decode_jpeg(data, channels=3, dct_method="INTEGER_ACCURATE")
        return to_rgb(_upright(pixels, _jpeg_orientation(data)))

    def unknown() -> tf.Tensor:
        with tf.control_dependencies([tf.Assert(tf.strings.length(data) < 0, [_UNKNOWN])]):
            return tf.identity(tf.zeros([1, 1, 3]))

    kind = tf.argmax([*(tf.strings.substr(data, 0, 2) == magic for magic in _MAGIC), True], output_type=tf.int32)
    image = tf.switch_case(kind, [jpeg, png, lambda: _bmp(data), lambda: _npy(data, levels), unknown])
    return tf.ensure_shape(image, [None, None, 3])


_MAGIC = (b"\xff\xd8", b"\x89P", b"BM", b"\x93N")
_UNKNOWN = "image_bytes takes JPEG, PNG or BMP. Save other formats as PNG, or use the `pixels` signature."


def to_rgb(pixels: tf.Tensor, white: float | tf.Tensor = 255.0, opaque: float = 255.0) -> tf.Tensor:
    """One to four channels -> RGB, laid over white where there is alpha."""
    channels = tf.shape(pixels)[2]
    values = tf.cast(pixels, tf.float32)

    def with_alpha() -> tf.Tensor:
        alpha = values[..., -1:] / opaque
        return values[..., :-1] / white * alpha + (1 - alpha)

    image = tf.cond(channels % 2 == 0, with_alpha, lambda: values / white)
    image = tf.cond(channels < 3, lambda: tf.concat([image] * 3, 2), lambda: image)
    return tf.ensure_shape(image, [None, None, 3])


def _number(data: tf.Tensor, at: int | tf.Tensor, size: int, little: bool | tf.Tensor = False) -> tf.Tensor:
    """An unsigned integer of `size` bytes; zero past the end."""
    raw = tf.strings.substr(data, tf.clip_by_value(at, 0, tf.strings.length(data)), size)
    digits = tf.cast(tf.io.decode_raw(raw, tf.uint8, fixed_length=size), tf.int32)
    places = tf.constant([256**place for place in range(size)])
    return tf.reduce_sum(digits * tf.where(little, places, places[::-1]))


def _jpeg_orientation(data: tf.Tensor) -> tf.Tensor:
    """The EXIF orientation, which TensorFlow's decoder ignores."""

    def is_exif(at: tf.Tensor) -> tf.Tensor:
        return (_number(data, at, 2) == 0xFFE1) & (_number(data, at + 4, 4) == int.from_bytes(b"Exif", "big"))

    def is_other_header(at: tf.Tensor) -> tf.Tensor:
        return (_number(data, at, 1) == 0xFF) & (_number(data, at + 1, 1) != 0xDA) & ~is_exif(at)

    (segment,) = tf.while_loop(is_other_header, lambda at: (at + 2 + _number(data, at + 2, 2),), (tf.constant(2),))
    tiff = segment + 10
    little = _number(data, tiff, 1) == ord("I")
    directory = tiff + _number(data, tiff + 4, 4, little)
    end = directory + 2 + 12 * tf.where(is_exif(segment), _number(data, directory, 2, little), 0)
    (entry,) = tf.while_loop(
        lambda at: (at < end) & (_number(data, at, 2, little) != ORIENTATION_TAG),
        lambda at: (at + 12,),
        (directory + 2,),
    )
    return tf.where(entry < end, _number(data, entry + 8, 2, little), 1)


def _upright(pixels: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    def among(*values: int) -> tf.Tensor:
        return tf.reduce_any(orientation == values)

    turned = tf.cond(among(5, 6, 7, 8), lambda: tf.transpose(pixels, [1, 0, 2]), lambda: pixels)
    flipped = tf.cond(among(3, 4, 7, 8), lambda: tf.reverse(turned, [0]), lambda: turned)
    return tf.cond(among(2, 3, 6, 7), lambda: tf.reverse(flipped, [1]), lambda: flipped)


def _bmp(data: tf.Tensor) -> tf.Tensor:
    pixels = tf.io.decode_bmp(data)

    def from_palette() -> tf.Tensor:  # TensorFlow returns the indices as if they were grey levels
        table = tf.strings.substr(data, 14 + _number(data, 14, 4, True), 1024)
        palette = tf.reshape(tf.io.decode_raw(table, tf.uint8, fixed_length=1024), [256, 4])[:, 2::-1]
        return tf.gather(palette, tf.cast(pixels[..., 0], tf.int32))

    return to_rgb(tf.cond(tf.shape(pixels)[2] == 1, from_palette, lambda: pixels[..., :3]))


def _npy(data: tf.Tensor, levels: Levels) -> tf.Tensor:
    length = _number(data, 8, 2, True)
    pattern = r"(?s).*'<f4', 'fortran_order': False, 'shape': \((\d+), (\d+), (\d+)\).*"
    sides = tf.strings.regex_replace(tf.strings.substr(data, 10, length), pattern, r"\1 \2 \3")
    shape = tf.ensure_shape(tf.strings.to_number(tf.strings.split(sides), tf.int32), [3])
    values = tf.reshape(tf.io.decode_raw(tf.strings.substr(data, 10 + length, -1), tf.float32), shape)
    if levels.float_range:
        low, high = levels.float_range
        return to_rgb(values - low, high - low, high - low)
    # The model has seen no floats, so they stand for one of the integer ranges or for 0 to 1.
    peak = tf.reduce_max(values)
    white = tf.where(peak <= 2, 1.0, tf.where(peak <= 255, 255.0, levels.white_16))
    return to_rgb(values, white, white)
