"""Rebuilding a feature as the best affine mix of its nearest codebook entries."""

import numpy as np
import tensorflow as tf


def residual_length(features: tf.Tensor, entries: tf.Tensor, closeness: tf.Tensor, neighbours: int, ridge: float) -> tf.Tensor:
    """[count, width] -> [count]. `closeness` is -|entry|² / 2, which makes a product rank by distance."""
    nearest = tf.math.top_k(tf.nn.bias_add(tf.matmul(features, entries, transpose_b=True), closeness), neighbours).indices
    offsets = tf.gather(entries, nearest) - features[:, None]
    gram = tf.matmul(offsets, offsets, transpose_b=True)
    identity = np.eye(neighbours, dtype=np.float32)
    trace = tf.reduce_sum(gram * identity, [1, 2], keepdims=True)
    weights = _solve_for_ones(gram / (trace + 1e-12) + ridge * identity)
    weights /= tf.reduce_sum(weights, 1, keepdims=True)
    return tf.sqrt(tf.reduce_sum(tf.square(weights[:, None] @ offsets), [1, 2]))


def _solve_for_ones(matrices: tf.Tensor) -> tf.Tensor:
    """Gauss-Jordan on positive definite matrices. `tf.linalg.solve` loops over the batch, and LiteRT lacks it."""
    size = matrices.shape[-1]
    system = tf.concat([matrices, tf.ones_like(matrices[:, :, :1])], 2)
    for at, unit in enumerate(np.eye(size, dtype=np.float32)):
        row = system[:, at : at + 1] / system[:, at : at + 1, at : at + 1]
        system -= (system[:, :, at : at + 1] - unit[:, None]) * row
    return system[:, :, size]


class Book(tf.Module):
    """A codebook of fixed size, and one more for each fold."""

    def __init__(self, size: int, width: int, folds: int, neighbours: int, ridge: float) -> None:
        self._neighbours, self._ridge = neighbours, ridge
        self.entries = tf.Variable(tf.zeros([size, width]), trainable=False)
        self.closeness = tf.Variable(tf.zeros([size]), trainable=False)
        self.fold_entries = tf.Variable(tf.zeros([folds, size, width], tf.float16), trainable=False)
        self.fold_closeness = tf.Variable(tf.zeros([folds, size]), trainable=False)

    def fill(self, features: np.ndarray, books: list[np.ndarray]) -> None:
        """`books` holds the rows for the full codebook, then for each fold's."""
        size = self.entries.shape[0]
        for number, rows in enumerate(books):
            entries = features[np.resize(rows, size)].astype(np.float32)
            closeness = -np.einsum("ij,ij->i", entries, entries) / 2
            closeness[len(rows) :] -= 1e6  # the padding repeats real entries, and is chosen last
            if number == 0:
                self.entries.assign(entries)
                self.closeness.assign(closeness)
            else:
                self.fold_entries[number - 1].assign(entries.astype(np.float16))
                self.fold_closeness[number - 1].assign(closeness)

    def __call__(self, features: tf.Tensor, fold: tf.Tensor | None = None) -> tf.Tensor:
        if fold is None:
            entries, closeness = self.entries, self.closeness
        else:
            entries, closeness = tf.cast(tf.gather(self.fold_entries, fold), tf.float32), tf.gather(self.fold_closeness, fold)
        rows = tf.reshape(features, [-1, features.shape[-1]])
        return tf.reshape(residual_length(rows, entries, closeness, self._neighbours, self._ridge), tf.shape(features)[:-1])
