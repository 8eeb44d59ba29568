"""Batch normalisation over all replicas, optionally conditioned on a class."""

import enum

import tensorflow as tf

from offnorm.config.gan import BatchNormSettings
from offnorm.engine import replicas


class MomentSource(enum.Enum):
    """Which mean and variance a batch is normalised with, and what becomes of the stored ones."""

    STORED = enum.auto()  # scoring: no image affects another
    BATCH = enum.auto()  # the batch's own
    MOVING = enum.auto()  # the batch's own, which also move the stored ones
    ACCUMULATE = enum.auto()  # the batch's own, of which the stored ones become the exact pool


class BatchNorm(tf.Module):
    """Normalises along `axis`. A conditional one learns a scale and an offset for each of `classes`."""

    def __init__(self, channels: int, settings: BatchNormSettings, classes: int = 1, axis: int = -1) -> None:
        rows = classes if settings.conditional else 1
        self._axis, self._decay = axis, settings.decay
        self.scale = tf.Variable(tf.ones([rows, channels])) if settings.scale else None
        self.offset = tf.Variable(tf.zeros([rows, channels])) if settings.offset else None
        self.mean = tf.Variable(tf.zeros(channels), trainable=False)
        self.variance = tf.Variable(tf.ones(channels), trainable=False)
        self.batches = tf.Variable(0.0, trainable=False)

    def __call__(self, x: tf.Tensor, moments: MomentSource, classes: tf.Tensor | None = None) -> tf.Tensor:
        """[batch, ...] -> the same shape. `classes` is [batch], and only a conditional norm needs it."""
        axis = self._axis % x.shape.rank
        shape = [-1, *(x.shape[axis] if other == axis else 1 for other in range(1, x.shape.rank))]
        wide = tf.cast(x, tf.float32)
        if moments is MomentSource.STORED:
            mean, variance = self.mean, self.variance
        else:
            mean = _mean_over_replicas(wide, axis)
            variance = _mean_over_replicas(tf.square(wide - tf.reshape(mean, shape)), axis)
            if moments is not MomentSource.BATCH:
                self._store(mean, variance, 1 - self._decay if moments is MomentSource.MOVING else 0.0)

        def per_example(table: tf.Variable) -> tf.Tensor:
            return tf.reshape(table if table.shape[0] == 1 else tf.one_hot(classes, table.shape[0]) @ table, shape)

        y = (wide - tf.reshape(mean, shape)) * tf.reshape(tf.math.rsqrt(variance + 1e-5), shape)
        y = y if self.scale is None else y * per_example(self.scale)
        return tf.cast(y if self.offset is None else y + per_example(self.offset), x.dtype)

    def forget(self, when: tf.Tensor) -> None:
        """If the scalar `when` is true, let the next batch replace the stored mean and variance."""
        replicas.assign(self.batches, tf.where(when, 0.0, self.batches))

    def _store(self, mean: tf.Tensor, variance: tf.Tensor, least_rate: float) -> None:
        # A plain average at first, so that a short run is not stuck near the initial values.
        rate = tf.maximum(1 / (self.batches + 1), least_rate)
        shift = mean - self.mean
        replicas.assign(self.variance, (1 - rate) * (self.variance + rate * shift**2) + rate * variance)
        replicas.assign(self.mean, self.mean + rate * shift)
        replicas.assign(self.batches, self.batches + 1)


def _mean_over_replicas(x: tf.Tensor, axis: int) -> tf.Tensor:
    own = tf.reduce_mean(x, [other for other in range(x.shape.rank) if other != axis])
    return replicas.sum_over_replicas(own) / tf.distribute.get_strategy().num_replicas_in_sync
