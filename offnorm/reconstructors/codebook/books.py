"""Codebooks: the normal features from which a new one is rebuilt."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from offnorm.backbones.base import frozen
from offnorm.reconstructors.codebook import mixing

PADDING_PENALTY = 1e3  # taken off the closeness of entries that only fill a book up, so that they are chosen last


def zeros(*shape: int, dtype: tf.DType = tf.float32) -> tf.Variable:
    return tf.Variable(tf.zeros(shape, dtype), trainable=False)


class Book(tf.Module):
    """A codebook of fixed size, and one more without each fold. Neighbours are sought along the main axes alone.

    The folds' books share most of their entries, so each is a list of places in one pool. An exported model leaves the
    pool behind.
    """

    def __init__(self, size: int, width: int, axes: int, neighbours: int, ridge: float) -> None:
        axes = min(axes, width)
        self.size, self._neighbours, self._ridge = size, neighbours, ridge
        self.axes = zeros(width, axes)
        self.entries, self.keys, self.closeness = zeros(size, width), zeros(size, axes), zeros(size)

    def adaptable(self) -> dict[str, tf.Variable]:
        """The full book's variables. Its entries are in the order in which they were chosen."""
        return {"axes": self.axes, "entries": self.entries, "keys": self.keys, "closeness": self.closeness}

    def fill(self, features: np.ndarray, chosen: Sequence[np.ndarray]) -> None:
        """`chosen` holds rows of `features` [count, width]: those of the full book, then those of each fold's."""
        padded = np.array([np.resize(rows, self.size) for rows in chosen])
        used, places = np.unique(padded.ravel(), return_inverse=True)
        places, pool = places.reshape(padded.shape), features[used].astype(np.float32)
        entries = pool[places[0]]
        axes = mixing.main_axes(entries, self.axes.shape[1])
        index = mixing.Index.of(pool, axes, entries.mean(0) @ axes)
        is_padding = np.arange(self.size) >= np.array([len(rows) for rows in chosen])[:, None]
        closeness = index.closeness[places] - np.float32(PADDING_PENALTY) * is_padding
        self.axes.assign(axes)
        self.entries.assign(entries)
        self.keys.assign(index.keys[places[0]])
        self.closeness.assign(closeness[0])
        self.pool, self.pool_keys = frozen(pool), frozen(index.keys)
        self.fold_places, self.fold_closeness = tf.Variable(places[1:], False), frozen(closeness[1:])

    def __call__(self, features: tf.Tensor, fold: tf.Tensor | None = None) -> tf.Tensor:
        """[..., width] -> [...]: the length of what cannot be rebuilt, from the full book or the one without `fold`."""
        queries = tf.reshape(features, [-1, features.shape[-1]])
        found = mixing.nearest(queries @ self.axes, *self._index(fold), self._neighbours)
        errors = mixing.residual_length(queries, self._entries_at(found, fold), self._ridge)
        return tf.reshape(errors, tf.shape(features)[:-1])

    def _index(self, fold: tf.Tensor | None) -> tuple[tf.Tensor, tf.Tensor]:
        if fold is None:
            return self.keys, self.closeness
        return tf.gather(self.pool_keys, tf.gather(self.fold_places, fold)), tf.gather(self.fold_closeness, fold)

    def _entries_at(self, rows: tf.Tensor, fold: tf.Tensor | None) -> tf.Tensor:
        if fold is None:
            return tf.gather(self.entries, rows)
        return tf.gather(self.pool, tf.gather(tf.gather(self.fold_places, fold), rows))


class WholeBook(Book):
    """For whole images. One lookup can decide the score, so its error must not jump where neighbours tie."""

    def __call__(self, features: tf.Tensor, fold: tf.Tensor | None = None) -> tf.Tensor:
        """[batch, width] -> [batch]"""
        found, presence = self._nearest(features, fold, self._neighbours)
        return mixing.residual_length(features, self._entries_at(found, fold), self._ridge, presence)

    def _nearest(self, features: tf.Tensor, fold: tf.Tensor | None, count: int) -> tuple[tf.Tensor, tf.Tensor]:
        return mixing.nearest_fading(features @ self.axes, *self._index(fold), min(count, self.size - 1))
