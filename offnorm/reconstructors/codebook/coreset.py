"""Choosing a codebook's entries: farthest-point selection on a random projection, many points at a time."""

from collections.abc import Iterator

import numpy as np

PROJECTED = 64
AT_ONCE = 32
AMONG = 16 * AT_ONCE
COPIES_SHARE = 0.25  # of a book


class Selector:
    def __init__(self, features: np.ndarray, random: np.random.Generator) -> None:
        projection = random.standard_normal((features.shape[1], PROJECTED), np.float32)
        self._points = np.concatenate([features[at : at + 8192] @ projection for at in range(0, len(features), 8192)])
        self._lengths = np.einsum("ij,ij->i", self._points, self._points)
        self.random = random

    def distances(self, chosen: np.ndarray) -> np.ndarray:
        """Each point's squared distance to the nearest chosen one."""
        nearest = np.full(len(self._points), np.inf, np.float32)
        for at in range(0, len(chosen), AT_ONCE):
            part = chosen[at : at + AT_ONCE]
            products = (-2 * self._points[part]) @ self._points.T
            products += self._lengths[part, None]
            np.minimum(nearest, products.min(0), out=nearest)
        return nearest + self._lengths

    def extend(self, chosen: np.ndarray, distances: np.ndarray, allowed: np.ndarray, size: int) -> np.ndarray:
        """Add allowed points until there are `size`, or no more."""
        if allowed.sum() <= size:
            return np.flatnonzero(allowed)
        distances = np.where(allowed, distances, -np.inf)
        distances[chosen] = -np.inf
        while len(chosen) < size:
            # The very farthest are often each other's neighbours, so a random few of many are taken.
            among = min(AMONG, int(allowed.sum()) - len(chosen))
            farthest = np.argpartition(distances, -among)[-among:]
            added = self.random.choice(farthest, min(AT_ONCE, size - len(chosen)), replace=False)
            np.minimum(distances, self.distances(added), out=distances)
            distances[added] = -np.inf
            chosen = np.concatenate([chosen, added])
        return chosen


def select(
    features: np.ndarray,
    fold_of: np.ndarray,
    allowed: np.ndarray,
    size: int,
    folds: int,
    random: np.random.Generator,
    is_copy: np.ndarray | None = None,
) -> list[np.ndarray]:
    """The rows of the full codebook, then those of one codebook without each fold.

    `fold_of` has each feature's fold, or one such row for each way of dividing the images into folds.
    """
    selector = Selector(features, random)
    full, unreached = np.zeros(0, int), 1e9 * (1 + random.random(len(features), np.float32))
    if is_copy is not None:
        # Changed copies have many rare features, which would crowd out those of the images as they are.
        full = selector.extend(full, unreached, allowed & ~is_copy, round(size * (1 - COPIES_SHARE)))
        with_copies = allowed & is_copy
        with_copies[full] = True
        full = selector.extend(full, selector.distances(full), with_copies, size)
    if len(full) < size:
        full = selector.extend(full, selector.distances(full) if len(full) else unreached, allowed, size)
    books = [full]
    for division in np.atleast_2d(fold_of):
        books += _without_folds(selector, full, division, allowed, size, folds)
        selector.random = np.random.default_rng(0)  # so that a further division changes no later choice
    return books


def _without_folds(
    selector: Selector, full: np.ndarray, fold_of: np.ndarray, allowed: np.ndarray, size: int, folds: int
) -> Iterator[np.ndarray]:
    """A fold's codebook keeps the other folds' entries and fills the gaps, which is far cheaper than a fresh one."""
    by_fold = [selector.distances(full[fold_of[full] == fold]) for fold in range(folds)]
    for fold in range(folds):
        others = np.min([by_fold[other] for other in range(folds) if other != fold], 0)
        available = allowed & (fold_of != fold)
        # If screening has left no other fold, its suspects are better than nothing.
        candidates = available if available.any() else fold_of != fold
        yield selector.extend(full[fold_of[full] != fold], others, candidates, size)
