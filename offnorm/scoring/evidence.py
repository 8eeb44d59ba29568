"""Which of an image's errors its map shows, and what the map says of each place."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

SURFACE = "unusual surface"
HEAD_START = 2.0  # of the local error's surprise over the others', since its map is the sharpest
COARSE_SURPRISE = 6.0  # the most that a coarse map's error counts here, so that it yields to a sharp one that is clear
CEILING = 10.0  # about twice where outlines begin. A blatant error spreads far, so its map is scaled down to this
SURFACE_FIRST = 1.5  # a flaw also hides what was there, so another reason must be so many times stronger
BARE = 3.0  # times the local map. An empty place is a little unusual in itself, but much more so to another error


class Evidence(NamedTuple):
    """An image's errors that have a place, the local one first."""

    maps: tf.Tensor  # [rows, columns, errors], in deviations of good images' maps
    surprises: tf.Tensor  # [errors], as they count in the score
    is_coarse: Sequence[bool]  # [errors]

    def joined(self) -> tf.Tensor:
        """[rows, columns]: the maps by their errors' shares in the score. A flaw shows whatever else is wrong."""
        scales = CEILING / tf.maximum(tf.reduce_max(self.maps, [0, 1]), CEILING)
        return tf.maximum(tf.reduce_sum(self._by_share() * scales, -1), self.maps[..., 0])

    def reasons(self) -> tf.Tensor:
        """[rows, columns]: the number of the error that explains each place."""
        by_share, local = self._by_share(), self.maps[..., :1]
        leads = tf.cast(self.surprises > self.surprises[0], tf.float32)
        is_bare = tf.reduce_max(self.maps * leads, -1, keepdims=True) > BARE * tf.maximum(local, 1.0)
        by_share = tf.where(is_bare, by_share * leads, by_share)
        is_flaw = ~is_bare[..., 0] & (SURFACE_FIRST * local[..., 0] >= tf.reduce_sum(by_share, -1))
        return tf.where(is_flaw, 0.0, tf.cast(tf.argmax(by_share, -1, tf.int32), tf.float32))

    def shortfall(self, of_whole: tf.Tensor) -> tf.Tensor:
        """How far the map's peak stays below the score, given the surprises [errors] that have no place.

        It is 0 unless the whole image is more unusual than any place. Then the peak is the score of the places alone.
        """
        placed, unplaced = soft_maximum(self.surprises), soft_maximum(of_whole)
        gap = soft_maximum(tf.stack([placed, unplaced])) - placed
        # Gradually, or two runtimes would draw different maps at a tie.
        return gap * tf.clip_by_value(unplaced - placed, 0.0, 1.0)

    def _by_share(self) -> tf.Tensor:
        head_starts = np.array([HEAD_START] + [0] * (len(self.is_coarse) - 1), np.float32)
        favoured = tf.minimum(self.surprises, np.float32(np.where(self.is_coarse, COARSE_SURPRISE, 1e9))) + head_starts
        return self.maps * tf.exp(favoured - soft_maximum(favoured))


def soft_maximum(values: tf.Tensor) -> tf.Tensor:
    """[values] -> []"""
    highest = tf.reduce_max(values)
    return highest + tf.math.log(tf.reduce_sum(tf.exp(values - highest)))
