"""Codebooks: the normal features from which a new one is rebuilt."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from offnorm.reconstructors.codebook import mixing

PADDING_PENALTY = 1e3  # taken off the closeness of entries that only fill a book up, so that they are chosen last


def zeros(*shape: int, dtype: tf.DType = tf.float32) -> tf.Variable:
    return tf.Variable(tf.zeros(shape, dtype), trainable=False)


class Book(tf.Module):
    """A codebook of fixed size, and one more without each fold. Neighbours are sought along the main axes alone.

    The folds' books have variables of their own, so that an exported model leaves them behind.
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
        full_rows, *fold_rows = chosen
        entries = self._padded(features, full_rows)
        axes = mixing.main_axes(entries, self.axes.shape[1])
        index = _index(entries, axes, len(full_rows))
        self.axes.assign(axes)
        self.entries.assign(entries)
        self.keys.assign(index.keys)
        self.closeness.assign(index.closeness)
        folds, size = len(fold_rows), self.size
        self.fold_entries = zeros(folds * size, features.shape[1], dtype=tf.float16)
        self.fold_keys, self.fold_closeness = zeros(folds, size, axes.shape[1]), zeros(folds, size)
        for fold, rows in enumerate(fold_rows):
            entries = self._padded(features, rows)
            index = _index(entries, axes, len(rows))
            self.fold_entries[fold * size : (fold + 1) * size].assign(entries.astype(np.float16))
            self.fold_keys[fold].assign(index.keys)
            self.fold_closeness[fold].assign(index.closeness)

    def __call__(self, features: tf.Tensor, fold: tf.Tensor | None = None) -> tf.Tensor:
        """[..., width] -> [...]: the length of what cannot be rebuilt, from the full book or the one without `fold`."""
        queries = tf.reshape(features, [-1, features.shape[-1]])
        found = self._nearest(queries, fold, self._neighbours)
        if fold is None:
            neighbours = tf.gather(self.entries, found)
        else:
            neighbours = tf.cast(tf.gather(self.fold_entries, found + tf.cast(fold, tf.int32) * self.size), tf.float32)
        errors = mixing.residual_length(queries, neighbours, self._ridge)
        return tf.reshape(errors, tf.shape(features)[:-1])

    def _nearest(self, queries: tf.Tensor, fold: tf.Tensor | None, count: int) -> tf.Tensor:
        if fold is None:
            return mixing.nearest(queries @ self.axes, self.keys, self.closeness, count)
        keys, closeness = tf.gather(self.fold_keys, fold), tf.gather(self.fold_closeness, fold)
        return mixing.nearest(queries @ self.axes, keys, closeness, count)

    def _padded(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return values[np.resize(rows, self.size)].astype(np.float32)


def _index(entries: np.ndarray, axes: np.ndarray, real: int) -> mixing.Index:
    index = mixing.Index.of(entries, axes, entries.mean(0) @ axes)
    index.closeness[real:] -= PADDING_PENALTY
    return index
