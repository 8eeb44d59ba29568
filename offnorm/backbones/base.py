"""The seam between a frozen pretrained network and the methods that work on its features."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from offnorm.config.backbones import BackboneSettings


class Backbone(tf.Module):
    """A frozen network whose blocks, numbered from 1, each give a grid of features.

    Blocks may differ in their width and in the size of their grid. `depth` is the last block in use, so that the
    later ones need not be built.
    """

    def __init__(self, settings: BackboneSettings, depth: int) -> None:
        super().__init__()

    @classmethod
    def patch(cls, settings: BackboneSettings) -> int:
        """Pixels along the side of one cell of the anomaly map. The sides of every image are multiples of it."""
        raise NotImplementedError

    def width(self, block: int) -> int:
        """The length of that block's features."""
        raise NotImplementedError

    def __call__(self, images: tf.Tensor, blocks: Sequence[int]) -> list[tf.Tensor]:
        """RGB [batch, height, width, 3] in [0, 1] -> [batch, rows, columns, width] after each of `blocks`."""
        raise NotImplementedError


def frozen(value: np.ndarray) -> tf.Variable:
    """A weight that is saved with the model, and never trained."""
    return tf.Variable(np.ascontiguousarray(value, np.float32), trainable=False)


def standardise(x: tf.Tensor) -> tf.Tensor:
    """Layer normalisation over the last axis, without scale or offset."""
    centred = x - tf.reduce_mean(x, -1, keepdims=True)
    return centred * tf.math.rsqrt(tf.reduce_mean(tf.square(centred), -1, keepdims=True) + 1e-6)
