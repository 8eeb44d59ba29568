"""Finding defects among the training images, which farthest-point selection would otherwise seek out."""

import numpy as np
import tensorflow as tf

from offnorm.calibration.moments import robust_scale
from offnorm.reconstructors.mixing import nearest, residual_length

BOOK = 1024
FOLDS = 5
LEAST_IMAGES = 20
SUSPECT_Z = 3.0


def suspects(samples: list[np.ndarray], blocks: np.ndarray, most: float, random: np.random.Generator) -> np.ndarray:
    """The positions of the images that others explain worst. `samples` has [images, features, width] for each view.

    The codebooks here are drawn at random, so a defect seldom finds its like in them even if it is repeated.
    """
    images = len(blocks)
    fold_of = blocks % FOLDS
    if images < LEAST_IMAGES or len(set(fold_of)) < 2 or not most:
        return np.zeros(0, int)
    errors = sum(_standardised_errors(sample, fold_of, random) for sample in samples)
    scores = np.sort(errors, 1)[:, -max(1, samples[0].shape[1] // 100) :].mean(1)
    centre, spread = robust_scale(scores)
    worst = np.argsort(-scores)[: int(most * images)]
    return worst[scores[worst] > centre + SUSPECT_Z * spread]


@tf.function(input_signature=[tf.TensorSpec([None, None]), tf.TensorSpec([BOOK, None])], autograph=False)
def _errors(rows: tf.Tensor, entries: tf.Tensor) -> tf.Tensor:
    return residual_length(rows, tf.gather(entries, nearest(rows, entries, -tf.reduce_sum(entries**2, 1) / 2, 8)), 0.01)


def _standardised_errors(sample: np.ndarray, fold_of: np.ndarray, random: np.random.Generator) -> np.ndarray:
    _, count, width = sample.shape
    errors = np.zeros(sample.shape[:2], np.float32)
    for fold in set(fold_of):
        others, own = np.flatnonzero(fold_of != fold), np.flatnonzero(fold_of == fold)
        entries = tf.constant(sample[random.choice(others, BOOK), random.integers(count, size=BOOK)], tf.float32)
        for part in np.array_split(own, min(len(own), -(-len(own) * count // 2048))):
            rows = sample[part].reshape(-1, width).astype(np.float32)
            errors[part] = _errors(rows, entries).numpy().reshape(-1, count)
    return (errors - errors.mean()) / (errors.std() + 1e-12)
