"""Rebuilding a feature as the best affine mix of its nearest codebook entries."""

import numpy as np
import tensorflow as tf

GROUP = 16


def nearest(queries: tf.Tensor, keys: tf.Tensor, closeness: tf.Tensor, count: int) -> tf.Tensor:
    """[queries, count] rows of `keys`. `closeness` is -|key|² / 2, which makes a product rank by distance."""
    return best(tf.nn.bias_add(tf.matmul(queries, keys, transpose_b=True), closeness), count)


def best(scores: tf.Tensor, count: int) -> tf.Tensor:
    """The columns of each row's `count` highest scores."""
    groups, rest = divmod(scores.shape[1], GROUP)
    if rest or groups < 8 * count:
        return tf.math.top_k(scores, count).indices
    # The best entries lie in the groups with the best maxima, and a maximum is far cheaper than top_k.
    leading = tf.math.top_k(tf.reduce_max(tf.reshape(scores, [-1, GROUP, groups]), 1), count).indices
    candidates = tf.reshape(leading[:, :, None] + np.arange(GROUP, dtype=np.int32) * groups, [-1, count * GROUP])
    return _take(candidates, tf.math.top_k(_take(scores, candidates), count).indices)


def _take(table: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
    return tf.gather(tf.reshape(table, [-1]), columns + tf.range(tf.shape(table)[0])[:, None] * table.shape[1])


def main_axes(entries: np.ndarray, count: int) -> np.ndarray:
    centred = entries - entries.mean(0)
    return np.linalg.eigh(centred.T @ centred)[1][:, -count:].copy()


def residual_length(
    features: tf.Tensor, neighbours: tf.Tensor, ridge: float, floors: tf.Tensor | None = None
) -> tf.Tensor:
    """[count, width] and [count, neighbours, width] -> [count]

    A neighbour that is closer than its floor is moved out to it, along an axis that no other neighbour can cancel.
    """
    offsets = neighbours - features[:, None]
    identity = np.eye(neighbours.shape[1], dtype=np.float32)
    if floors is not None:
        lifts = tf.sqrt(tf.nn.relu(tf.square(floors) - tf.reduce_sum(tf.square(offsets), 2)))
        offsets = tf.concat([offsets, lifts[:, :, None] * identity], 2)
    gram = tf.matmul(offsets, offsets, transpose_b=True)
    trace = tf.reduce_sum(gram * identity, [1, 2], keepdims=True)
    weights = _solve_for_ones(gram / (trace + 1e-12) + ridge * identity)
    weights /= tf.reduce_sum(weights, 1, keepdims=True)
    return tf.sqrt(tf.reduce_sum(tf.square(weights[:, None] @ offsets), [1, 2]))


def _solve_for_ones(matrices: tf.Tensor) -> tf.Tensor:
    """Gauss-Jordan on positive definite matrices. `tf.linalg.solve` loops over the batch, and LiteRT lacks it."""
    size = matrices.shape[-1]
    system = tf.concat([matrices, tf.ones_like(matrices[:, :, :1])], 2)

    def eliminate(at: tf.Tensor, system: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        row, column = tf.gather(system, at, axis=1)[:, None], tf.gather(system, at, axis=2)[:, :, None]
        return at + 1, system - (column - tf.one_hot(at, size)[:, None]) * row / tf.gather(column, at, axis=1)[:, None]

    return tf.while_loop(lambda at, _: at < size, eliminate, (tf.constant(0), system))[1][:, :, size]


class Book(tf.Module):
    """A codebook of fixed size, and one more for each fold. Neighbours are sought along the main axes alone."""

    def __init__(
        self, size: int, width: int, axes: int, folds: int, neighbours: int, ridge: float, floored: bool = False
    ) -> None:
        def zeros(*shape: int, dtype: tf.DType = tf.float32) -> tf.Variable:
            return tf.Variable(tf.zeros(shape, dtype), trainable=False)

        self.size, self._neighbours, self._ridge, axes = size, neighbours, ridge, min(axes, width)
        self.axes = zeros(width, axes)
        self.entries, self.keys, self.closeness = zeros(size, width), zeros(size, axes), zeros(size)
        self.fold_entries = zeros(folds * size, width, dtype=tf.float16)
        self.fold_keys, self.fold_closeness = zeros(folds, size, axes), zeros(folds, size)
        self.floors = zeros(1 + folds, size) if floored else None

    def fill(self, features: np.ndarray, books: list[np.ndarray], floors: np.ndarray | None = None) -> None:
        """`books` holds the rows for the full codebook, then for each fold's. `floors` has one for each row."""
        for number, rows in enumerate(books):
            entries = features[np.resize(rows, self.size)].astype(np.float32)
            if number == 0:
                axes = main_axes(entries, self.axes.shape[1])
            keys = entries @ axes
            closeness = -np.einsum("ij,ij->i", keys, keys) / 2
            closeness[len(rows) :] -= 1e3  # the padding repeats real entries, and is chosen last
            if self.floors is not None and floors is not None:
                self.floors[number].assign(floors[np.resize(rows, self.size)].astype(np.float32))
            if number == 0:
                for variable, value in (
                    (self.axes, axes),
                    (self.entries, entries),
                    (self.keys, keys),
                    (self.closeness, closeness),
                ):
                    variable.assign(value)
            else:
                self.fold_entries[(number - 1) * self.size : number * self.size].assign(entries.astype(np.float16))
                self.fold_keys[number - 1].assign(keys)
                self.fold_closeness[number - 1].assign(closeness)

    def __call__(self, features: tf.Tensor, fold: tf.Tensor | None = None) -> tf.Tensor:
        rows = tf.reshape(features, [-1, features.shape[-1]])
        if fold is None:
            found = nearest(rows @ self.axes, self.keys, self.closeness, self._neighbours)
            neighbours = tf.gather(self.entries, found)
        else:
            found = nearest(
                rows @ self.axes,
                tf.gather(self.fold_keys, fold),
                tf.gather(self.fold_closeness, fold),
                self._neighbours,
            )
            neighbours = tf.cast(tf.gather(self.fold_entries, found + tf.cast(fold, tf.int32) * self.size), tf.float32)
        book = 0 if fold is None else fold + 1
        floors = None if self.floors is None else tf.gather(tf.gather(self.floors, book), found)
        return tf.reshape(residual_length(rows, neighbours, self._ridge, floors), tf.shape(features)[:-1])
