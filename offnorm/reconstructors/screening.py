"""Finding defects among the training images, which farthest-point selection would otherwise seek out."""

import numpy as np
import tensorflow as tf

from offnorm.calibration.moments import robust_scale
from offnorm.config.reconstructors import CodebookSettings
from offnorm.reconstructors.mixing import nearest, residual_length

BOOK = 2048
FOLDS = 5
LEAST_IMAGES = 20


def suspects(
    local: list[np.ndarray],
    means: list[np.ndarray],
    blocks: np.ndarray,
    settings: CodebookSettings,
    random: np.random.Generator,
) -> np.ndarray:
    """The positions of the images that others explain worst. Each view's sample is [images, features, width].

    The codebooks here are drawn at random, so a defect seldom finds its like in them even if it is repeated.
    """
    fold_of = blocks % FOLDS
    if len(blocks) < LEAST_IMAGES or len(set(fold_of)) < 2 or not settings.screen:
        return np.zeros(0, int)
    errors = np.sum(
        [_standard(_errors(sample, fold_of, settings.neighbours, settings.ridge, random)) for sample in local], 0
    )
    scores = _standard(np.sort(errors, 1)[:, -max(1, errors.shape[1] // 100) :].mean(1))
    for sample in means:
        scores += _standard(
            _errors(sample, fold_of, settings.diffuse_neighbours, settings.diffuse_ridge, random)[:, 0]
        ) / len(means)
    worst = np.argsort(-scores)[: int(settings.screen * len(blocks))]
    return worst[_standard(scores)[worst] > settings.screen_deviations]


def _standard(values: np.ndarray) -> np.ndarray:
    centre, spread = robust_scale(values)
    return (values - centre) / (spread + 1e-12)


def _errors(
    sample: np.ndarray, fold_of: np.ndarray, neighbours: int, ridge: float, random: np.random.Generator
) -> np.ndarray:
    _, count, width = sample.shape
    errors = np.zeros(sample.shape[:2], np.float32)
    for fold in set(fold_of):
        others, own = np.flatnonzero(fold_of != fold), np.flatnonzero(fold_of == fold)
        image, feature = np.divmod(random.permutation(len(others) * count)[:BOOK], count)
        entries = tf.constant(sample[others[image], feature], tf.float32)
        closeness = -tf.reduce_sum(entries**2, 1) / 2
        for part in np.array_split(own, min(len(own), -(-len(own) * count // 2048))):
            rows = tf.constant(sample[part].reshape(-1, width), tf.float32)
            found = tf.gather(entries, nearest(rows, entries, closeness, min(neighbours, len(image))))
            errors[part] = residual_length(rows, found, ridge).numpy().reshape(-1, count)
    return errors
