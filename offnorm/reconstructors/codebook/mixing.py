"""Rebuilding a feature as the best affine mix of its nearest codebook entries."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

GROUP = 32
PATCH_RIDGE, WHOLE_RIDGE = 0.01, 1e-4  # whole images lie closer together, and many are mixed
FADING = 0.1  # of the way from the farthest neighbour to the nearest, a neighbour counts in full


class Index(NamedTuple):
    """Entries as the search sees them: along the main axes, and with what turns a product into a ranking."""

    keys: np.ndarray  # [entries, axes]
    closeness: np.ndarray  # [entries]

    @classmethod
    def of(cls, entries: np.ndarray, axes: np.ndarray, origin: np.ndarray | float = 0.0) -> "Index":
        """Any `origin` [axes] gives the same ranking. One amid the entries keeps it when the numbers are rounded."""
        keys = entries @ axes - origin
        return cls(keys, -np.einsum("ij,ij->i", keys, keys / 2 + origin))


def nearest(queries: tf.Tensor, keys: tf.Tensor, closeness: tf.Tensor, count: int) -> tf.Tensor:
    """[queries, count] rows of `keys`. `closeness` is an `Index`'s, which makes a product rank by distance."""
    return best(tf.nn.bias_add(tf.matmul(queries, keys, transpose_b=True), closeness), count)


def nearest_fading(
    queries: tf.Tensor, keys: tf.Tensor, closeness: tf.Tensor, count: int
) -> tuple[tf.Tensor, tf.Tensor]:
    """As `nearest`, with one row more, and each row's presence. It falls from 1 to 0 toward that last row.

    So nothing jumps where two entries tie for the last place, which rounding would decide differently in each runtime.
    """
    found = tf.math.top_k(tf.nn.bias_add(tf.matmul(queries, keys, transpose_b=True), closeness), count + 1)
    leads = found.values - tf.reduce_min(found.values, 1, keepdims=True) + 1e-9  # or copies alone would leave none
    return found.indices, tf.minimum(leads / (FADING * tf.reduce_max(leads, 1, keepdims=True)), 1.0)


def best(scores: tf.Tensor, count: int) -> tf.Tensor:
    """The columns of each row's `count` highest scores."""
    groups, rest = divmod(scores.shape[1], GROUP)
    if rest or groups < 8 * count:
        return tf.math.top_k(scores, count).indices
    # The best entries lie in the groups with the best maxima, and a maximum is far cheaper than top_k.
    by_group = tf.reshape(scores, [-1, GROUP])
    leading = tf.math.top_k(tf.reshape(tf.reduce_max(by_group, 1), [-1, groups]), count).indices
    rows = tf.range(tf.shape(scores)[0])[:, None]
    within = tf.math.top_k(tf.reshape(tf.gather(by_group, leading + rows * groups), [-1, count * GROUP]), count).indices
    columns = tf.gather(np.arange(groups * GROUP, dtype=np.int32).reshape(groups, GROUP), leading)
    return tf.gather(tf.reshape(columns, [-1]), within + rows * (count * GROUP))


def main_axes(entries: np.ndarray, count: int) -> np.ndarray:
    """[width, count]: the directions in which [entries, width] vary most."""
    centred = entries - entries.mean(0)
    return np.linalg.eigh(centred.T @ centred)[1][:, -count:].copy()


def residual_length(
    features: tf.Tensor, neighbours: tf.Tensor, ridge: float, presence: tf.Tensor | None = None
) -> tf.Tensor:
    """[count, width] and [count, neighbours, width] -> [count]. The ridge is a share of the Gram matrix's trace.

    The lower a neighbour's `presence` [count, neighbours], the more it costs to use, until at 0 it is left out.
    """
    offsets = neighbours - features[:, None]
    identity = np.eye(neighbours.shape[1], dtype=np.float32)
    gram = tf.matmul(offsets, offsets, transpose_b=True)
    trace = tf.reduce_sum(gram * identity, [1, 2], keepdims=True)
    costs = gram / (trace + 1e-12) + ridge * identity
    if presence is not None:
        absence = tf.square((1 - presence) / (presence + 1e-4))
        costs += identity * absence[:, None] / len(identity)
    weights = _solve_for_ones(costs)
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
