"""A small description of what lies where in an image, for the kinds of error that ask what it holds."""

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from offnorm.reconstructors.codebook.kind import Look
from offnorm.runtime.model.frame import Frame

MOST_CELLS = 256
WIDTH = 96  # with the three of the colour
COLOUR_WEIGHT = 1.3  # the backbone hardly tells one juice from another


class Sketch:
    """Tiles -> [batch, cells, WIDTH], on one grid whatever their shape."""

    def __init__(self, frame: Frame, widths: Sequence[int]) -> None:
        shape = (1, 1) if frame.tiled else frame.typical
        cells = min(MOST_CELLS, (frame.tile // frame.stride) ** 2)
        self.grid = [max(1, round(side * math.sqrt(cells / math.prod(shape)))) for side in shape]
        self.cells, self._stride = math.prod(self.grid), frame.stride
        # A random projection keeps distances, and is known before any image has been seen.
        random, scale = np.random.default_rng(0), (len(widths) * (WIDTH - 3)) ** -0.5
        self._projections = [scale * random.standard_normal((width, WIDTH - 3), np.float32) for width in widths]

    def __call__(self, look: Look) -> tf.Tensor:
        views = [view @ projection for view, projection in zip(look.views, self._projections, strict=True)]
        colours = COLOUR_WEIGHT * (tf.nn.avg_pool2d(look.tiles, self._stride, self._stride, "VALID") - 0.5)
        joined = tf.concat([tf.add_n([self._on_grid(view) for view in views]), self._on_grid(colours)], -1)
        return tf.reshape(joined, [-1, self.cells, WIDTH])

    def as_maps(self, values: tf.Tensor) -> tf.Tensor:
        """[batch, cells] -> [batch, rows, columns]"""
        return tf.reshape(values, [-1, *self.grid])

    def _on_grid(self, values: tf.Tensor) -> tf.Tensor:
        # Half blurred, so that a move by part of a cell changes little.
        return tf.image.resize((values + tf.nn.avg_pool2d(values, 3, 1, "SAME")) / 2, self.grid)
