"""Finding defects among the training images, which farthest-point selection would otherwise seek out."""

import dataclasses
from collections.abc import Callable
from concurrent import futures
from typing import Any

import numpy as np
import tensorflow as tf

from offnorm.base.machine import cores
from offnorm.base.robust import robust_scale
from offnorm.config.reconstructors import CodebookSettings
from offnorm.reconstructors.codebook import mixing

RANDOM_BOOK = 2048
AT_ONCE = 512
LEAST_IMAGES, LEAST_FOR_DOUBT = 10, 20  # among fewer, good images stand out by chance


@dataclasses.dataclass(frozen=True)
class Screened:
    """What screening keeps out of the codebooks."""

    suspects: np.ndarray  # the positions of images to leave out, worst first
    doubtful: np.ndarray  # [images]


def screen(
    oddness: Callable[[], Any], blocks: np.ndarray, settings: CodebookSettings, confirmed: tuple[int, ...] = ()
) -> Screened:
    """`oddness` judges each image by the others. The images at the positions `confirmed` lose nothing.

    A faint defect and a rare normal image look alike from here. So only blatant ones are left out, and the doubtful
    rest lose just what could hide a defect.
    """
    if len(blocks) < LEAST_IMAGES or len(set(blocks)) < 2 or not settings.screen:
        return Screened(np.zeros(0, int), np.zeros(len(blocks), bool))
    scores = standard_scores(oddness())
    scores[list(confirmed)] = -np.inf
    worst = np.argsort(-scores)[: int(settings.screen * len(blocks))]
    doubtful = (scores > (settings.doubt_deviations or np.inf)) & (len(blocks) >= LEAST_FOR_DOUBT)
    return Screened(worst[scores[worst] > settings.screen_deviations], doubtful)


def standard_scores(values: np.ndarray) -> np.ndarray:
    centre, spread = robust_scale(values)
    return (values - centre) / (spread + 1e-12)


def errors_among_others(
    sample: np.ndarray, blocks: np.ndarray, rows: np.ndarray, axes: int, neighbours: int, ridge: float
) -> np.ndarray:
    """Each feature's error when it is rebuilt from those of `rows` that come from other blocks."""
    features, block_of = sample.reshape(-1, sample.shape[-1]), np.repeat(blocks.astype(np.int32), sample.shape[1])
    entries, owners = features[rows].astype(np.float32), block_of[rows]
    projection = mixing.main_axes(entries, axes)
    keys, closeness = mixing.Index.of(entries, projection)
    count = max(1, min(neighbours, len(rows) - np.bincount(owners).max()))

    def rebuild(queries: tf.Tensor, own: tf.Tensor) -> tf.Tensor:
        queries = tf.cast(queries, tf.float32)
        scores = tf.nn.bias_add(tf.matmul(queries @ projection, keys, transpose_b=True), closeness)
        found = mixing.best(tf.where(own[:, None] == owners, -1e9, scores), count)
        return mixing.residual_length(queries, tf.gather(entries, found), ridge)

    specs = tf.TensorSpec([None, sample.shape[-1]], sample.dtype), tf.TensorSpec([None], tf.int32)
    run = tf.function(rebuild, autograph=False).get_concrete_function(*specs)
    spans = [slice(start, start + AT_ONCE) for start in range(0, len(features), AT_ONCE)]
    with futures.ThreadPoolExecutor(cores()) as pool:
        parts = pool.map(lambda span: run(tf.constant(features[span]), tf.constant(block_of[span])).numpy(), spans)
    return np.concatenate(list(parts)).reshape(sample.shape[:2])
