"""Evening out light that falls off across an image or toward its corners, inside the graph.

The logarithm of the gain is a plane plus a bowl. It is fitted to a few levels of each cell of a coarse grid.
"""

import math

import numpy as np
import tensorflow as tf

from offnorm.images import light, posing
from offnorm.runtime.images import masks
from offnorm.runtime.model.frame import Falloff, Roi

CELLS = 8  # along each side
SAMPLES = light.GRID // CELLS  # along each side of a cell
RANKS = [3, 17, 29]  # of its samples, from the brightest. Where a part moves about, one of them is still steady
ALIKE = 10  # about so many levels stray together, and count as one
OUTLIER = 3.0  # in a level's deviations: beyond this it shows a defect rather than the lamp, and counts less
FITS = 4
ROOM = 1.2  # over the tolerance, for a falloff along the diagonal of a long image and for the fit's own error
LIKELY = (1, 1, 0.5, 100)  # in limits: the deviations expected of the slopes, the bowl and the lamp. Parts mimic a bowl
BOWL_MEAN = 1 / 3
INSIDE = 0.9  # of a cell, for it to count under a region of interest


def levels_of(image: tf.Tensor) -> tf.Tensor:
    """RGB [height, width, 3] -> [1, cells * ranks]"""
    grey = tf.reduce_mean(light.on_a_grid(image), -1)
    by_cell = tf.transpose(tf.reshape(grey, [CELLS, SAMPLES, CELLS, SAMPLES]), [0, 2, 1, 3])
    descending = tf.math.top_k(tf.reshape(by_cell, [CELLS**2, SAMPLES**2]), RANKS[-1] + 1).values
    return tf.reshape(tf.gather(descending, RANKS, axis=1), [1, -1])


def fit(levels: np.ndarray, tolerance: float, roi: Roi | None = None) -> Falloff:
    """From `levels_of` the training images [images, 1, levels]."""
    logs = np.log(np.maximum(levels[:, 0], light.DARK))
    reference = np.median(logs, 0)
    counts = reference > math.log(2 * light.DARK)
    if roi:
        counts &= np.repeat(masks.resize_map(roi.mask, (CELLS, CELLS)).ravel() >= INSIDE, len(RANKS))
    offsets = logs - reference
    if counts.any():  # what all of an image's levels share is the lamp's strength
        offsets -= np.median(offsets[:, counts], 1, keepdims=True)
    weights = counts / np.maximum(np.mean(offsets**2, 0), light.STEADIEST**2)
    return Falloff(reference=reference.tolist(), weights=weights.tolist(), most=-ROOM * math.log1p(-tolerance))


def undo(image: tf.Tensor, falloff: Falloff) -> tf.Tensor:
    """RGB [height, width, 3], lit as evenly as in training. A falloff past the limit stays, and so can be seen."""
    limits = np.array([[0.5], [0.5], [1]], np.float32) * falloff.most
    amounts = tf.minimum(tf.maximum(_amounts(levels_of(image), falloff), -limits), limits)

    def gains(axis: int) -> tf.Tensor:
        length = tf.shape(image)[axis]
        along = (2 * tf.cast(tf.range(length), tf.float32)[None] + 1) / tf.cast(length, tf.float32) - 1
        return tf.exp(-(amounts[1 - axis : 2 - axis] * along + amounts[2:] * (along * along - BOWL_MEAN) / 2))

    # As rows of a matrix, since ONNX Runtime is slow to repeat one gain over a pixel's three values.
    rows = tf.reshape(image, [tf.shape(image)[0], -1])
    gain = tf.transpose(gains(0)) @ tf.reshape(tf.transpose(gains(1)) @ np.ones((1, 3), np.float32), [1, -1])
    # A white pixel may stand for a brighter one, so it is not darkened.
    evened = rows * (gain + light.whiteness(rows) * tf.nn.relu(1 - gain))
    return tf.ensure_shape(tf.reshape(tf.minimum(evened, 1.0), tf.shape(image)), image.shape)


def _amounts(levels: tf.Tensor, falloff: Falloff) -> tf.Tensor:
    """[3, 1]: of the slopes across and down, and of the bowl. By least squares, in which outliers lose weight."""
    x, y, one = np.repeat(posing.grid((CELLS, CELLS), (2, 2)), len(RANKS), 1)
    shapes = np.stack([x, y, (x * x + y * y) / 2 - BOWL_MEAN, one])
    steadiness = np.array([falloff.weights], np.float32)
    offsets = tf.math.log(tf.maximum(levels, light.DARK)) - np.array([falloff.reference], np.float32)
    usable = steadiness / ALIKE * light.measurable(levels)
    prior = np.diag(np.float32(1 / (falloff.most * np.array(LIKELY)) ** 2))
    weights = usable
    for _ in range(FITS):
        weighted = weights * shapes
        amounts = _solved(weighted @ shapes.T + prior, weighted @ tf.transpose(offsets))
        misses = tf.square(offsets - tf.transpose(amounts) @ shapes) * (steadiness / OUTLIER**2)
        weights = usable / tf.square(1 + misses)
    return amounts[:3]


def _solved(matrix: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
    """By Gauss-Jordan elimination, since no runtime for ONNX has a solver. The matrix is positive definite."""
    both = tf.concat([matrix, right], 1)
    for at, unit in enumerate(np.eye(matrix.shape[0], dtype=np.float32)):
        row = both[at : at + 1]
        both -= (both[:, at : at + 1] - unit[:, None]) @ (row / row[:, at : at + 1])
    return both[:, -1:]
