"""A whole-image error that is measured against the errors which are usual for that kind of image.

Some kinds of normal tissue vary much more than others. Dividing by the neighbours' own errors, much as the local
outlier factor does (Breunig et al. 2000), lets one threshold suit them all.
"""

import itertools
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from offnorm.reconstructors.codebook import mixing
from offnorm.reconstructors.codebook.books import PADDING_PENALTY, WholeBook

NEARBY = 4  # times the neighbours that rebuild an image. Fewer give a noisy divisor, which lifts the threshold
POWER = 1.4  # a mean over so many blurs the kinds' differences, and this makes up for it
POWER_WITH_GROUPS = 2.0  # so the errors from other images and from other groups each divide once
AT_ONCE = 256
MIXED = 32  # a stored book does not say how many entries it mixes, and this is the default
LEAST_USUAL = 0.25  # of the median entry's, or among near twins such as blank tiles any noise would stand out


def select(
    fold_of: np.ndarray, allowed: np.ndarray, size: int, folds: int, random: np.random.Generator
) -> list[np.ndarray]:
    """As `coreset.select`, but at random: spreading the entries evenly would hide how closely each kind lies."""
    order = random.permutation(len(allowed))
    wanted = [allowed]
    for division, fold in itertools.product(np.atleast_2d(fold_of), range(folds)):
        available = allowed & (division != fold)
        wanted.append(available if available.any() else division != fold)
    return [order[among[order]][:size] for among in wanted]


class RelativeBook(WholeBook):
    """Each entry also has its usual error: the one that it gets from the entries of other images."""

    def adaptable(self) -> dict[str, tf.Variable]:
        return super().adaptable() | {"usual": self.usual}

    def measure_usual(
        self, features: np.ndarray, images: np.ndarray, chosen: Sequence[np.ndarray], groups: np.ndarray | None = None
    ) -> None:
        """`images` tells which image each row of `features` is from, and `chosen` is as for `fill`.

        With each row's group, the usual error is midway between that and the one from other groups' entries. So more is
        forgiven of a kind that differs from slide to slide, or that few slides have shown.
        """
        specs = [tf.TensorSpec([None, features.shape[1]]), tf.TensorSpec([None, self._neighbours, features.shape[1]])]
        residuals = tf.function(
            lambda entries, nearest: mixing.residual_length(entries, nearest, self._ridge), specs, autograph=False
        )

        def errors_among_others(entries: np.ndarray, owners: np.ndarray) -> np.ndarray:
            found = _nearest_of_others(entries, owners, self._neighbours)
            spans = [slice(start, start + AT_ONCE) for start in range(0, len(entries), AT_ONCE)]
            errors = np.concatenate([residuals(entries[span], entries[found[span]]) for span in spans])
            return np.asarray(np.maximum(errors, LEAST_USUAL * np.median(errors) or 1.0))

        self._power = POWER if groups is None else POWER_WITH_GROUPS
        self.usual = tf.Variable(tf.ones([len(chosen), self.size]), trainable=False)
        for number, rows in enumerate(chosen):
            entries = features[rows].astype(np.float32)
            usual = errors_among_others(entries, images[rows])
            if groups is not None and len(set(groups[rows])) > 1:
                usual = np.sqrt(usual * errors_among_others(entries, groups[rows]))
            self.usual[number].assign(np.resize(usual, self.size).astype(np.float32))

    def __call__(self, features: tf.Tensor, fold: tf.Tensor | None = None) -> tf.Tensor:
        """[batch, width] -> [batch]: the error, over the usual one of the entries nearby."""
        nearby, presence = self._nearest(features, fold, NEARBY * self._neighbours)
        of_each = tf.gather(tf.gather(self.usual, 0 if fold is None else fold + 1), nearby)
        usual = tf.reduce_sum(presence * of_each, 1) / tf.reduce_sum(presence, 1)
        return super().__call__(features, fold) / usual**self._power


def plain_error(entries: np.ndarray, closeness: np.ndarray, feature: np.ndarray) -> float:
    """By a stored book, and before it is divided, so in the feature's own units."""
    real = entries[closeness > -PADDING_PENALTY / 2]
    nearest = real[np.argsort(np.linalg.norm(real - feature, axis=1))[:MIXED]]
    return float(mixing.residual_length(tf.constant(feature[None]), tf.constant(nearest[None]), mixing.WHOLE_RIDGE)[0])


def _nearest_of_others(entries: np.ndarray, owners: np.ndarray, count: int) -> np.ndarray:
    """[entries, count] rows, none with the entry's own image or group. If those are too few, they repeat."""
    products = entries @ entries.T
    is_own = owners[:, None] == owners
    distances = np.where(is_own, np.inf, np.diag(products) - 2 * products)
    others = max(1, len(entries) - is_own.sum(1).max())
    nearest = np.argpartition(distances, min(count, others) - 1, axis=1)
    return nearest[:, np.arange(count) % others]
