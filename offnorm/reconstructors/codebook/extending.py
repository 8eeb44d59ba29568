"""Teaching a book a new condition, by changing the variables that its exported model keeps."""

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf
from scipy import spatial

from offnorm.reconstructors.codebook import coreset, mixing
from offnorm.reconstructors.codebook.books import PADDING_PENALTY

LEFT_OUT_PENALTY = 1e3 * PADDING_PENALTY


class BookExtension:
    """Up to half of the book gives way to the new images' features: the half that was chosen last, and adds least."""

    def __init__(self, variables: Mapping[str, tf.Variable], images: Sequence[np.ndarray], folds: np.ndarray) -> None:
        entries, closeness = variables["entries"].numpy(), variables["closeness"].numpy()
        tables = [image.reshape(-1, entries.shape[1]) for image in images]
        features, fold_of = np.concatenate(tables), np.repeat(folds, [len(table) for table in tables])
        filled = int(np.sum(closeness > -PADDING_PENALTY / 2))
        kept = min(filled, max(len(entries) // 2, len(entries) - len(features)))

        random = np.random.default_rng(0)
        selector = coreset.Selector(coreset.projected(np.concatenate([entries[:kept], features]), random), random)
        old, everything = np.arange(kept), np.ones(kept + len(features), bool)
        added = selector.extend(old, selector.distances(old), everything, len(entries))[kept:] - kept
        self._rows, self._fold_of = kept + np.arange(len(added)), fold_of[added]

        if "usual" in variables:  # a few images cannot show their own usual errors, so each takes its nearest entry's
            usual = variables["usual"].numpy()
            nearest = spatial.distance.cdist(features[added], entries[:filled], "sqeuclidean").argmin(1)
            usual[0, self._rows] = usual[0, nearest]
            variables["usual"].assign(usual)
        axes, keys = variables["axes"].numpy(), variables["keys"].numpy()
        index = mixing.Index.of(features[added], axes, origin=entries[0] @ axes - keys[0])
        entries[self._rows], keys[self._rows], closeness[self._rows] = features[added], index.keys, index.closeness
        variables["entries"].assign(entries)
        variables["keys"].assign(keys)
        self._closeness, self._variable = closeness, variables["closeness"]

    def leave_out(self, fold: int | None) -> None:
        closeness = self._closeness.copy()
        closeness[self._rows[self._fold_of == fold]] -= LEFT_OUT_PENALTY
        self._variable.assign(closeness)
