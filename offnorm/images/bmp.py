"""Uncompressed BMP inside the graph. TensorFlow's decoder knows no palette, bit fields, or 1, 4 and 16 bits."""

import tensorflow as tf

from offnorm.images import headers

_PLAIN, _BIT_FIELDS = 0, 3  # values of the header's `compression`
_FILE_HEADER_BYTES = 14
# The bits of red, green, blue and alpha where the file names none.
_MASKS_16 = (0x7C00, 0x3E0, 0x1F, 0)
_MASKS_32 = (0xFF0000, 0xFF00, 0xFF, 0)
_UNSUPPORTED = "The BMP is compressed or damaged. Save it as PNG."


def decode(data: tf.Tensor) -> tf.Tensor:
    """A file's bytes -> uint8 [height, width, 3 or 4]."""
    fields = tf.io.decode_raw(headers.part(data, 10, 60), tf.int32, fixed_length=60)
    start, header_bytes, width, signed_height, planes_and_bits, compression = tf.unstack(fields[:6], 6)
    bits, height = planes_and_bits // 65536, tf.abs(signed_height)
    supported = (header_bytes >= 40) & ((compression == _PLAIN) | (compression == _BIT_FIELDS))
    supported &= tf.reduce_any(bits == [1, 4, 8, 16, 24, 32]) & (width > 0) & (height > 0)
    checked = headers.require(supported, _UNSUPPORTED, headers.within_limit(data, [height, width]))
    row_bytes = (width * bits + 31) // 32 * 4
    rows = tf.reshape(tf.io.decode_raw(headers.part(checked, start, height * row_bytes), tf.uint8), [height, row_bytes])

    depth = bits // 8
    by_pixel = tf.reshape(rows[:, : width * depth], [height, width, depth])

    def from_palette() -> tf.Tensor:
        table = tf.io.decode_raw(
            headers.part(data, _FILE_HEADER_BYTES + header_bytes, 1024), tf.uint8, fixed_length=1024
        )
        palette = tf.reshape(table, [256, 4])[:, 2::-1]
        return tf.gather(palette, tf.cast(_indices(rows, bits)[:, :width], tf.int32))

    def from_bit_fields() -> tf.Tensor:
        stated = tf.where([True, True, True, header_bytes >= 56], fields[-4:], 0)  # older headers have no alpha
        masks = tf.where(compression == _BIT_FIELDS, stated, tf.where(bits == 16, _MASKS_16, _MASKS_32))
        return _unpack(by_pixel, masks)

    layout = tf.where(bits <= 8, 0, tf.where(bits == 24, 1, 2))
    pixels = tf.switch_case(layout, [from_palette, lambda: tf.reverse(by_pixel, [2]), from_bit_fields])
    return pixels[:: -tf.sign(signed_height)]  # most are stored bottom up


def _indices(rows: tf.Tensor, bits: tf.Tensor) -> tf.Tensor:
    """[height, bytes] -> [height, bytes * 8 / bits]: the numbers packed into each byte, the highest first."""
    shifts = tf.cast(tf.range(8 - bits, -1, -bits), tf.uint8)
    largest = tf.cast(2**bits - 1, tf.uint8)
    unpacked = tf.bitwise.bitwise_and(tf.bitwise.right_shift(rows[..., None], shifts), largest)
    return tf.reshape(unpacked, [tf.shape(rows)[0], -1])


def _unpack(pixel_bytes: tf.Tensor, masks: tf.Tensor) -> tf.Tensor:
    """[height, width, 2 or 4] bytes and the four channels' bit masks -> uint8 [height, width, 3 or 4]."""
    padded = tf.pad(pixel_bytes, [[0, 0], [0, 0], [0, 4 - tf.shape(pixel_bytes)[2]]])
    packed = tf.bitcast(tf.ensure_shape(padded, [None, None, 4]), tf.int32)

    def channel(signed_mask: tf.Tensor) -> tf.Tensor:
        mask = tf.cast(signed_mask, tf.int64) % 2**32
        return tf.cast(tf.bitwise.bitwise_and(tf.cast(packed, tf.int64), mask) * 255 // tf.maximum(mask, 1), tf.uint8)

    channels = tf.map_fn(
        tf.autograph.experimental.do_not_convert(channel), masks, fn_output_signature=tf.uint8, parallel_iterations=1
    )
    # Many programs save an opaque picture with an alpha of 0 everywhere.
    count = tf.where(tf.reduce_max(channels[3]) > 0, 4, 3)
    return tf.transpose(channels[:count], [1, 2, 0])
