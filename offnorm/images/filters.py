"""Filters inside the graph."""

import math

import numpy as np
import tensorflow as tf


def blur(images: tf.Tensor, sigma: float) -> tf.Tensor:
    """A Gaussian blur of [batch, height, width, channels] that does not darken the rim."""
    if not sigma:
        return images
    radius = math.ceil(3 * sigma)
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2, dtype=np.float32)
    x = tf.concat([images, tf.ones_like(images[..., :1])], -1)
    for kernel in (taps[:, None], taps[None, :]):
        x = tf.nn.depthwise_conv2d(x, np.tile(kernel[..., None, None], (1, 1, x.shape[-1], 1)), [1, 1, 1, 1], "SAME")
    return x[..., :-1] / x[..., -1:]
