"""Resizing an image of any size in little memory."""

import tensorflow as tf

from offnorm.images import confining, decoding
from offnorm.runtime.model.frame import Roi

STRIP_PIXELS, STRIPS = 1_000_000, 32  # a strip has that many pixels, or that part of a larger image
STRIP_RIM = 8  # rows beyond the filter's reach, for the closing of a measured image's holes


def resize(pixels: tf.Tensor, shade: decoding.Shader, target: tf.Tensor, roi: Roi | None = None) -> tf.Tensor:
    """Samples as stored -> [target, 1 or 3], as `geometry.fit` confines and resizes them.

    Floats take four times the memory of bytes, so only the rows that a part of the result needs are made floats.
    """
    size = tf.shape(pixels)[:2]
    scale = tf.cast(target, tf.float32) / tf.cast(size, tf.float32)

    def source_of(row: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.floor(tf.cast(row, tf.float32) / scale[0]), tf.int32)

    reach = 2 * source_of(1) + 3 + STRIP_RIM
    strip_rows = tf.maximum(STRIP_PIXELS // size[1], size[0] // STRIPS)
    rows = tf.maximum(1, tf.cast(tf.floor(tf.cast(strip_rows - 2 * reach, tf.float32) * scale[0]), tf.int32))

    def add_part(index: tf.Tensor, parts: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
        start, end = index * rows, tf.minimum((index + 1) * rows, target[0])
        top = tf.maximum(0, source_of(start) - reach)
        strip = confining.confine(shade(pixels[top : source_of(end) + reach]), roi, top, size[0])
        shift = tf.cast(top, tf.float32) * scale[0] - tf.cast(start, tf.float32)
        part = tf.raw_ops.ScaleAndTranslate(
            images=strip[None],
            size=[end - start, target[1]],
            scale=scale,
            translation=[shift, 0.0],
            kernel_type="keyscubic",
        )
        return index + 1, parts.write(index, part[0])

    count = -(-target[0] // rows)
    empty = tf.TensorArray(tf.float32, count, infer_shape=False, element_shape=[None, None, None])
    return tf.while_loop(lambda index, _: index < count, add_part, (0, empty), parallel_iterations=1)[1].concat()
