"""Reading the headers of image files inside the graph. `data` is always one file's bytes, as a scalar string."""

import tensorflow as tf

from offnorm.base import limits
from offnorm.runtime.images.orientation import ORIENTATION_TAG, TURNS

_EXIF_PREFIX = b"Exif\0\0"
_EXIF_ENTRY_BYTES = 12
_JPEG_SCAN = 0xDA  # the marker that ends a JPEG's headers


def part(data: tf.Tensor, at: int | tf.Tensor, size: int | tf.Tensor = -1) -> tf.Tensor:
    """`size` bytes from `at` on, or all of them; fewer past the end."""
    return tf.strings.substr(data, tf.minimum(at, tf.strings.length(data)), size)


def octets(data: tf.Tensor, at: int | tf.Tensor, size: int) -> tf.Tensor:
    """`size` bytes from `at` on, as int32 [size], with zeros past the end."""
    return tf.cast(tf.io.decode_raw(part(data, at, size), tf.uint8, fixed_length=size), tf.int32)


def require(condition: tf.Tensor, message: str, value: tf.Tensor) -> tf.Tensor:
    """`value`, or else an InvalidArgumentError with the message."""
    with tf.control_dependencies([tf.raw_ops.Assert(condition=condition, data=[message])]):
        return tf.identity(value)


def within_limit(data: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """`data`, unless the two sides that its header states make it too large to decode."""
    pixels = tf.reduce_prod(tf.cast(size, tf.int64), 0)
    return require(pixels <= limits.IMAGE_PIXELS, f"The image has over {limits.IMAGE_PIXELS:,} pixels.", data)


def orientation(data: tf.Tensor, is_jpeg: tf.Tensor) -> tf.Tensor:
    """The orientation in a JPEG's or PNG's EXIF or, failing that, in its XMP. It is 0 where there is none."""
    # A PNG is searched from end to end, since its metadata may follow thousands of chunks of pixels.
    searched = tf.cond(is_jpeg, lambda: _jpeg_headers(data), lambda: data)
    exif = _after(searched, tf.where(is_jpeg, _EXIF_PREFIX, b"eXIf"))
    from_exif = tf.cond(exif == b"", lambda: 0, lambda: _exif_orientation(exif))
    in_xmp = part(_after(searched, b"tiff:Orientation"), 0, 3)
    spellings = [[f'="{value}', f">{value}<"] for value in range(max(TURNS) + 1)]
    from_xmp = tf.argmax(tf.reduce_any(in_xmp == spellings, 1), output_type=tf.int32)
    return tf.where(from_exif > 0, from_exif, from_xmp)


def is_animated(png: tf.Tensor) -> tf.Tensor:
    """Whether a PNG has further frames, which its decoder would pass over."""
    before_pixels = tf.raw_ops.StringSplitV2(input=tf.expand_dims(png, 0), sep=b"IDAT", maxsplit=1).values[0]
    return _after(before_pixels, b"\0\0\0\x08acTL") != b""


def _after(data: tf.Tensor, marker: bytes | tf.Tensor) -> tf.Tensor:
    """What follows the first `marker`; nothing if there is none."""
    pieces = tf.raw_ops.StringSplitV2(input=tf.expand_dims(data, 0), sep=marker, maxsplit=1).values
    return tf.strings.reduce_join(pieces[1:], 0)


def _jpeg_headers(data: tf.Tensor) -> tf.Tensor:
    """All before the first image's pixels. Other images may follow those, with metadata of their own."""

    def step(at: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        lead, marker, high, low = tf.unstack(octets(data, at, 4), 4)
        is_header = (lead == 0xFF) & (marker != _JPEG_SCAN)
        length = tf.where(marker == 0xFF, 1, 2 + 256 * high + low)  # a second 0xFF is padding
        return tf.where(is_header, at + length, at), is_header

    end, _ = tf.while_loop(lambda _, more: more, step, (2, True))
    return part(data, 0, end)


def _exif_orientation(exif: tf.Tensor) -> tf.Tensor:
    """EXIF is laid out like a TIFF file: a byte order, an offset, and there a count and a table of entries."""
    exif = part(exif, tf.where(part(exif, 0, len(_EXIF_PREFIX)) == _EXIF_PREFIX, len(_EXIF_PREFIX), 0))
    magic = part(exif, 0, 4)
    little = magic == b"II*\0"
    short_places = tf.where(little, [1, 1 << 8], [1 << 8, 1])
    long_places = tf.where(little, [1, 1 << 8, 1 << 16, 1 << 24], [1 << 24, 1 << 16, 1 << 8, 1])
    start = tf.maximum(tf.reduce_sum(octets(exif, 4, 4) * long_places, 0), 0)
    count = tf.where(little | (magic == b"MM\0*"), tf.reduce_sum(octets(exif, start, 2) * short_places, 0), 0)
    table = tf.cast(tf.io.decode_raw(part(exif, start + 2, count * _EXIF_ENTRY_BYTES), tf.uint8), tf.int32)
    whole_entries = table[: tf.size(table) // _EXIF_ENTRY_BYTES * _EXIF_ENTRY_BYTES]
    shorts = tf.reduce_sum(tf.reshape(whole_entries, [-1, _EXIF_ENTRY_BYTES // 2, 2]) * short_places, 2)
    tags, _, _, _, values, _ = tf.unstack(shorts, axis=1)
    return tf.maximum(tf.reduce_max(tf.where(tags == ORIENTATION_TAG, values, 0), 0), 0)
