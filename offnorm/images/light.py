"""Undoing a change of the lamp inside the graph: each channel is scaled to the training images' levels."""

import math

import numpy as np
import tensorflow as tf

from offnorm.images import confining
from offnorm.runtime.model.frame import Light, Roi

GRID = 48  # the levels are taken from this many pixels a side
SHARES = np.linspace(0.05, 0.95, 10)  # the quantiles that are compared
DARK = 0.05  # below this, a level says nothing about the lamp
CLIPPING, CLIPPED = 0.95, 0.98  # between these a level passes from measured to white
SELDOM = 0.01  # of the training images
STEADIEST = 0.02  # the least deviation of a level's logarithm that is believed
PRIOR = 2.0  # the weight of "the lamp has not changed", which decides where no level can tell


def levels_of(image: tf.Tensor, roi: Roi | None = None) -> tf.Tensor:
    """[height, width, 3] -> [3, levels]: quantiles of each channel within the region, from dark to bright."""
    pixels = confining.sample(image, roi, GRID**2) if roi else on_a_grid(image)
    descending = tf.math.top_k(tf.transpose(tf.reshape(pixels, [GRID**2, 3])), GRID**2).values
    return tf.gather(descending, ((1 - SHARES) * GRID**2).astype(np.int32), axis=1)


def undo(image: tf.Tensor, light: Light, roi: Roi | None = None) -> tf.Tensor:
    """RGB [height, width, 3] under the training images' lamp. A change past the limits stays, and so can be seen."""
    brightness, colour = _split(_wanted(levels_of(image, roi), light))
    allowed = tf.clip_by_value(brightness, *light.brightness_limits) + tf.clip_by_value(colour, *light.colour_limits)
    # A white pixel may stand for a brighter one, which is still white under a dimmer lamp.
    gains = tf.exp(allowed + light.centre)
    brightest = image * tf.maximum(gains, 1.0) if light.restores_white else image
    return tf.minimum(image * (1 + light.headroom * whiteness(brightest)) * gains, 1.0)


def fit(levels: np.ndarray, brightness_tolerance: float, colour_tolerance: float) -> Light:
    """From `levels_of` the training images [images, 3, levels]. The tolerances widen the range that those show."""
    logs = np.log(np.maximum(levels, DARK))
    reference = np.median(logs, 0)
    # A level that is steady from image to image tells most about the lamp.
    weights = 1 / np.maximum(logs.var(0).mean(0), STEADIEST**2)
    # One that is black in some of them follows what they show, as on a black and white circuit board.
    weights *= (reference.mean(0) > math.log(2 * DARK)) & (np.mean(levels <= DARK, (0, 1)) <= SELDOM)
    light = Light(
        reference=reference.tolist(), weights=weights.tolist(), headroom=brightness_tolerance, restores_white=True
    )
    brightness, colour = _split(_wanted(tf.constant(levels), light))
    light.brightness_limits = _limits(brightness.numpy(), brightness_tolerance)
    light.colour_limits = _limits(colour.numpy(), colour_tolerance)
    return light


def recentred(light: Light, levels: np.ndarray) -> Light:
    """For a new lamp, under which images have these `levels` [images, 3, levels]."""
    change = np.median(_wanted(tf.constant(levels), light), 0)
    return light.model_copy(update={"centre": tuple((light.centre + change).tolist())})


def on_a_grid(image: tf.Tensor) -> tf.Tensor:
    """[GRID, GRID, channels]"""
    for axis in (0, 1):
        middles = (2 * tf.range(GRID) + 1) * tf.shape(image)[axis] // (2 * GRID)
        image = tf.gather(image, middles, axis=axis)
    return image


def _wanted(levels: tf.Tensor, light: Light) -> tf.Tensor:
    """[..., 3, levels] -> [..., 3]: the logarithm of the gain that each channel needs beyond the centre's."""
    expected = (np.array(light.reference) - np.array(light.centre)[:, None]).astype(np.float32)
    weights = light.weights * measurable(levels)
    shortfalls = expected - tf.math.log(tf.maximum(levels, DARK))
    return tf.reduce_sum(weights * shortfalls, -1) / (tf.reduce_sum(weights, -1) + PRIOR)


def _split(gains: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Into what the channels share, and the rest."""
    brightness = tf.reduce_mean(gains, -1, keepdims=True)
    return brightness, gains - brightness


def measurable(levels: tf.Tensor) -> tf.Tensor:
    """1 for a level that follows the lamp, down to 0 for one that is white or black under any."""
    return (1 - whiteness(levels)) * tf.clip_by_value(levels / DARK - 1, 0.0, 1.0)


def whiteness(values: tf.Tensor) -> tf.Tensor:
    """From 0 for a value that was measured to 1 for one that was clipped."""
    return tf.clip_by_value((values - CLIPPING) / (CLIPPED - CLIPPING), 0.0, 1.0)


def _limits(seen: np.ndarray, tolerance: float) -> tuple[float, float]:
    if not tolerance:
        return 0.0, 0.0
    low, high = np.quantile(seen, [0.02, 0.98])
    return float(low - math.log1p(tolerance)), float(high - math.log1p(-tolerance))
