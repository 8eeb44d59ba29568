"""Measured values become an image inside the graph: grey within the good images' range, and coloured outside it."""

import numpy as np
import tensorflow as tf

from offnorm.images import filters
from offnorm.runtime.images.measured import ABOVE, BELOW, DARKEST, LIGHTEST, MISSING, Scale

HOLE_SIGMA = 2.0  # in pixels: narrower holes are closed with the values around them
FULL_COLOUR = 0.15  # of the scale: how far outside it a value has only the colour of that side
LARGEST = 1e30


def to_rgb(pixels: tf.Tensor, scale: Scale) -> tf.Tensor:
    """[height, width, 1 to 4] -> float32 [height, width, 3]. A pixel with a colour or no opacity counts as missing."""
    samples = tf.cast(pixels, tf.float32)
    channels = tf.shape(samples)[2]
    values, last = samples[..., :1], samples[..., -1:]
    colours = samples[..., : channels - 1 + channels % 2]
    is_known = (tf.abs(values) < LARGEST) & tf.reduce_all(colours == values, -1, keepdims=True)
    is_known &= (channels % 2 == 1) | (last > 0)
    for fill in scale.fills:
        is_known &= values != fill
    known = tf.ensure_shape(tf.cast(is_known, tf.float32), [None, None, 1])
    shades = tf.ensure_shape(_shades(tf.where(is_known, values, scale.values[0]), scale), [None, None, 1])
    missing = 1 - known
    if scale.has_holes:  # dropouts would otherwise be the sharpest detail, and hide a shallow dent
        around = filters.blur(tf.concat([shades * known, known], -1)[None], HOLE_SIGMA)[0]
        shades = tf.where(is_known, shades, around[..., :1] / tf.maximum(around[..., 1:], 1e-3))
        missing *= _ramp((0.6 - around[..., 1:]) / 0.3)
    image = DARKEST + (LIGHTEST - DARKEST) * _ramp(shades)
    for colour, share in ((BELOW, -shades / FULL_COLOUR), (ABOVE, (shades - 1) / FULL_COLOUR), (MISSING, missing)):
        image += _ramp(share) * (np.array(colour, np.float32) - image)
    return image


def _shades(values: tf.Tensor, scale: Scale) -> tf.Tensor:
    """The scale's line, which goes on past its ends until their colour is full."""
    reach = scale.difference(FULL_COLOUR * (LIGHTEST - DARKEST))
    corners = [scale.values[0] - reach, *scale.values, scale.values[-1] + reach]
    rises = np.diff([-FULL_COLOUR, *scale.shades, 1 + FULL_COLOUR]).tolist()
    stretches = zip(corners, corners[1:], rises, strict=False)
    return tf.add_n([rise * _ramp((values - low) / (high - low)) for low, high, rise in stretches]) - FULL_COLOUR


def _ramp(values: tf.Tensor) -> tf.Tensor:
    return tf.clip_by_value(values, 0.0, 1.0)
