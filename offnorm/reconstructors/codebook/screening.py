"""Finding defects among the training images, which farthest-point selection would otherwise seek out."""

import dataclasses
from concurrent import futures

import numpy as np
import tensorflow as tf

from offnorm.base.machine import cores
from offnorm.base.robust import robust_scale
from offnorm.config.reconstructors import CodebookSettings
from offnorm.reconstructors.codebook import coreset, mixing

RANDOM_BOOK, WIDE_BOOK = 2048, 4096
AT_ONCE = 512
LEAST_IMAGES, LEAST_FOR_DOUBT = 10, 20  # among fewer, good images stand out by chance
RARE = 0.04  # the share of all features that counts as rare
FLOOR = 2.25  # in median errors: about as close as unrelated images come


@dataclasses.dataclass(frozen=True)
class Screened:
    """What screening keeps out of the codebooks."""

    suspects: np.ndarray  # the positions of images to leave out, worst first
    doubtful: np.ndarray  # [images]
    rare: np.ndarray  # [images, features]: features to leave out
    floors: list[np.ndarray]  # [images] for each diffuse view: the least distance at which that image counts


def screen(
    local: list[np.ndarray],
    means: list[np.ndarray],
    blocks: np.ndarray,
    settings: CodebookSettings,
    random: np.random.Generator,
    confirmed: tuple[int, ...] = (),
) -> Screened:
    """Judge each image by the others. A view's sample is [images, features, width], at the same places in all views.

    A faint defect and a rare normal image look alike from here. So only blatant ones are left out, and the doubtful
    rest lose just what could hide a defect. The images at the positions `confirmed` lose nothing.
    """
    if len(blocks) < LEAST_IMAGES or len(set(blocks)) < 2 or not settings.screen:
        nothing = np.zeros(local[0].shape[:2], bool)
        return Screened(np.zeros(0, int), nothing[:, 0], nothing, [np.zeros(len(blocks)) for _ in means])
    # In a random book a defect seldom finds its like, even if it is repeated. In a wide one a rare normal image does.
    rarity, novelty = np.sum([_local_errors(sample, blocks, settings, random) for sample in local], 0)
    diffuse = [_diffuse_errors(sample[:, :1], blocks, settings, random) for sample in means]
    scores = _standard(_peak(rarity) + _peak(novelty) + sum(_standard(errors) / len(means) for errors in diffuse))
    scores[list(confirmed)] = -np.inf
    worst = np.argsort(-scores)[: int(settings.screen * len(blocks))]
    doubtful = (scores > (settings.doubt_deviations or np.inf)) & (len(blocks) >= LEAST_FOR_DOUBT)
    return Screened(
        suspects=worst[scores[worst] > settings.screen_deviations],
        doubtful=doubtful,
        rare=doubtful[:, None] & (rarity > np.quantile(rarity, 1 - RARE)),
        floors=[doubtful * FLOOR * np.median(errors) for errors in diffuse],
    )


def _standard(values: np.ndarray) -> np.ndarray:
    centre, spread = robust_scale(values)
    return (values - centre) / (spread + 1e-12)


def _peak(errors: np.ndarray) -> np.ndarray:
    return _standard(np.sort(errors, 1)[:, -max(1, errors.shape[1] // 100) :].mean(1))


def _local_errors(
    sample: np.ndarray, blocks: np.ndarray, settings: CodebookSettings, random: np.random.Generator
) -> list[np.ndarray]:
    features = sample.reshape(-1, sample.shape[-1])
    everything = np.ones(len(features), bool)
    books = (
        random.permutation(len(features))[:RANDOM_BOOK],
        coreset.select(features, np.zeros(len(features), int), everything, WIDE_BOOK, 0, random)[0],
    )
    found = [_errors(sample, blocks, rows, settings.axes, settings.neighbours, settings.ridge) for rows in books]
    return [errors / (errors.std() + 1e-12) for errors in found]


def _diffuse_errors(
    sample: np.ndarray, blocks: np.ndarray, settings: CodebookSettings, random: np.random.Generator
) -> np.ndarray:
    rows = random.permutation(len(sample))[:RANDOM_BOOK]
    return _errors(sample, blocks, rows, sample.shape[-1], settings.diffuse_neighbours, settings.diffuse_ridge)[:, 0]


def _errors(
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
