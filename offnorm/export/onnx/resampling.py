"""Stand-ins for the resizing ops that ONNX lacks. They are TensorFlow code, and are translated like any other."""

from collections.abc import Callable

import tensorflow as tf

from offnorm.export.onnx.rules import require

BLOCK = 14  # rows of the result that share one small matrix product
CUBIC_RADIUS = 2.0


def _bicubic(op: tf.Operation) -> Callable[..., tf.Tensor]:
    """ONNX's own Resize can smooth too, but it is slow in ONNX Runtime, and not every runtime does it alike."""
    require(op, kernel_type=b"keyscubic")
    smooth = op.get_attr("antialias")

    def resize(images: tf.Tensor, size: tf.Tensor, scale: tf.Tensor, shift: tf.Tensor) -> tf.Tensor:
        def along(axis: int, rows: tf.Tensor) -> tf.Tensor:
            return _cubic_rows(rows, size[axis], scale[axis], shift[axis], smooth)

        return _separably(images, along)

    return resize


def _area(op: tf.Operation) -> Callable[..., tf.Tensor]:
    require(op, align_corners=False)

    def resize(images: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
        steps = tf.cast(tf.shape(images)[1:3], tf.float32) / tf.cast(size, tf.float32)

        def along(axis: int, rows: tf.Tensor) -> tf.Tensor:
            edges = _counting(size[axis] + 1)[:, None] * steps[axis]
            sources = _counting(tf.shape(rows)[1])
            return tf.nn.relu(tf.minimum(edges[1:], sources + 1) - tf.maximum(edges[:-1], sources)) @ rows

        return _separably(images, along) * (1 / (steps[0] * steps[1]))

    return resize


def _nearest(op: tf.Operation) -> Callable[..., tf.Tensor]:
    """Computed as TensorFlow does, since rounding decides between two equally near pixels."""
    require(op, half_pixel_centers=True)

    def resize(images: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
        for axis in (1, 2):
            available, count = tf.shape(images)[axis], size[axis - 1]
            centres = (_counting(count) + 0.5) * (tf.cast(available, tf.float32) / tf.cast(count, tf.float32))
            images = tf.gather(images, tf.minimum(tf.cast(centres, tf.int32), available - 1), axis=axis)
        return images

    return resize


# By the op's type: what makes the function that takes the op's inputs.
STAND_INS = {"ScaleAndTranslate": _bicubic, "ResizeArea": _area, "ResizeNearestNeighbor": _nearest}


def _separably(images: tf.Tensor, along: Callable[[int, tf.Tensor], tf.Tensor]) -> tf.Tensor:
    """`along` resamples the rows of matrices: first the images' rows, and then their columns.

    Whole matrices are transposed, which is far quicker than moving a pixel's three values at a time.
    """
    batch, height, width, channels = tf.unstack(tf.shape(images), 4)
    shorter = along(0, tf.reshape(tf.cast(images, tf.float32), [batch, height, width * channels]))
    rows = tf.shape(shorter)[1]
    narrower = along(1, tf.reshape(tf.transpose(shorter, [0, 2, 1]), [batch, width, channels * rows]))
    upright = tf.transpose(tf.reshape(narrower, [batch, -1, rows]), [0, 2, 1])
    return tf.reshape(upright, [batch, rows, -1, channels])


def _cubic_rows(rows: tf.Tensor, count: tf.Tensor, scale: tf.Tensor, shift: tf.Tensor, smooth: bool) -> tf.Tensor:
    """[batch, sources, width] -> [batch, count, width]. The weights form a band, and each block takes its part."""
    (batch, available, width), step = tf.unstack(tf.shape(rows), 3), 1 / scale
    spread = tf.maximum(step, 1.0) if smooth else 1.0
    targets = tf.reshape(tf.minimum(tf.range(-(-count // BLOCK) * BLOCK), count - 1), [-1, BLOCK, 1])
    centres = (tf.cast(targets, tf.float32) + 0.5) * step - step * shift
    span = tf.minimum(tf.cast((BLOCK - 1) * step + 2 * CUBIC_RADIUS * spread, tf.int32) + 3, available)
    starts = tf.cast(tf.floor(centres[:, 0] - CUBIC_RADIUS * spread - 0.5), tf.int32)
    sources = tf.clip_by_value(starts, 0, available - span) + tf.range(span)  # [blocks, span]
    t = tf.abs((tf.cast(sources[:, None], tf.float32) + 0.5 - centres) * (1 / spread))
    outer = tf.where(t < CUBIC_RADIUS, ((-0.5 * t + 2.5) * t - 4) * t + 2, 0.0)
    weights = tf.where(t < 1, (1.5 * t - 2.5) * t * t + 1, outer)
    weights *= 1 / tf.reduce_sum(weights, -1, keepdims=True)
    return tf.reshape(weights @ tf.gather(rows, sources, axis=1), [batch, -1, width])[:, :count]


def _counting(count: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.range(count), tf.float32)
