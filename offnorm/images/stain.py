"""Stain normalisation after Reinhard et al. (2001), in optical density and over tissue alone."""

import numpy as np
import tensorflow as tf

from offnorm.runtime.model.frame import Stain

# An orthonormal basis of darkness and two colour differences.
_AXES = np.array([[1, 1, 1], [1, 1, -2], [1, -1, 0]], np.float32).T / np.sqrt([3, 6, 2], dtype=np.float32)


def _density(image: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Optical density along the axes, and how surely each pixel is tissue and not glass."""
    density = -tf.math.log(tf.clip_by_value(image, 1 / 255, 1.0))
    tissue = tf.clip_by_value((tf.reduce_mean(density, -1, keepdims=True) - 0.08) / 0.08, 0.0, 1.0)
    return tf.tensordot(density, _AXES, 1), tissue


def measure(image: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """RGB [height, width, 3] -> the mean [3] and deviation [3] of its tissue."""
    values, tissue = _density(image)
    return _moments(values, tissue)


def _moments(values: tf.Tensor, tissue: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    mean, variance = tf.nn.weighted_moments(values, [0, 1], tissue + 1e-6)
    return tf.reshape(mean, [3]), tf.sqrt(tf.reshape(variance, [3]) + 1e-6)


def normalise(image: tf.Tensor, target: Stain) -> tf.Tensor:
    """RGB [height, width, 3] with its tissue in the target's stain, and its glass as it was."""
    values, tissue = _density(image)
    mean, deviation = _moments(values, tissue)
    gain = tf.clip_by_value(target.deviation / deviation, 1 / 3, 3.0)  # or a flat tile's noise would become texture
    matched = tf.exp(-tf.tensordot((values - mean) * gain + target.mean, _AXES.T, 1))
    return tissue * tf.minimum(matched, 1.0) + (1 - tissue) * image
