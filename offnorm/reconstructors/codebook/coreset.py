"""Choosing a codebook's entries: farthest-point selection on a random projection, many points at a time."""

import contextlib
from collections.abc import Iterator

import numpy as np
import threadpoolctl

PROJECTED = 64
AT_ONCE = 32
AMONG = 16 * AT_ONCE
SPAN = 4096  # points whose distances to a few entries stay in the processor's cache
COPIES_SHARE = 0.25  # of a book
GAP_CANDIDATES = 24  # for each entry that a fold's book lacks


def on_one_core() -> contextlib.AbstractContextManager[object]:
    """Select in this block. BLAS's own threads would spin between the small products, and starve all other work."""
    return threadpoolctl.threadpool_limits(1, "blas")


def projected(features: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """[count, width] -> [count, PROJECTED], at much the same distances from each other."""
    projection = random.standard_normal((features.shape[1], PROJECTED), np.float32)
    points = np.concatenate([features[at : at + SPAN] @ projection for at in range(0, len(features), SPAN)])
    return points - points.mean(0)


class Selector:
    def __init__(self, points: np.ndarray, random: np.random.Generator) -> None:
        self.points, self.random = points, random
        self._lengths = np.einsum("ij,ij->i", points, points)
        # The last row meets an entry's length, so one product gives all of a distance that depends on the entry.
        self._columns = np.vstack([points.T, np.ones(len(points), points.dtype)])

    def distances(self, chosen: np.ndarray) -> np.ndarray:
        """Each point's squared distance to the nearest chosen one."""
        entries = np.column_stack([-2 * self.points[chosen], self._lengths[chosen]])
        nearest = np.full(len(self.points), np.inf, np.float32)
        for start in range(0, len(nearest), SPAN):
            own, columns = nearest[start : start + SPAN], self._columns[:, start : start + SPAN]
            for at in range(0, len(entries), 4 * AT_ONCE):
                np.minimum(own, (entries[at : at + 4 * AT_ONCE] @ columns).min(0), out=own)
        return nearest + self._lengths

    def extend(self, chosen: np.ndarray, distances: np.ndarray, allowed: np.ndarray, size: int) -> np.ndarray:
        """Add allowed points until there are `size`, or no more. `distances` is kept up to date."""
        if allowed.sum() <= size:
            np.minimum(distances, self.distances(np.flatnonzero(allowed)), out=distances)
            return np.flatnonzero(allowed)
        is_free = allowed.copy()
        is_free[chosen] = False
        while len(chosen) < size:
            # The very farthest are often each other's neighbours, so a random few of many are taken.
            among = min(AMONG, int(is_free.sum()))
            farthest = np.argpartition(np.where(is_free, distances, -np.inf), -among)[-among:]
            added = self.random.choice(farthest, min(AT_ONCE, size - len(chosen)), replace=False)
            np.minimum(distances, self.distances(added), out=distances)
            is_free[added] = False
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
    selector = Selector(projected(features, random), random)
    full, distances = np.zeros(0, int), 1e9 * (1 + random.random(len(features), np.float32))
    if is_copy is not None:
        # Changed copies have many rare features, which would crowd out those of the images as they are.
        full = selector.extend(full, distances, allowed & ~is_copy, round(size * (1 - COPIES_SHARE)))
        with_copies = allowed & is_copy
        with_copies[full] = True
        full = selector.extend(full, distances, with_copies, size)
    if len(full) < size:
        full = selector.extend(full, distances, allowed, size)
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
        kept, others = full[fold_of[full] != fold], np.min(by_fold[:fold] + by_fold[fold + 1 :], 0)
        available = allowed & (fold_of != fold)
        # If screening has left no other fold, its suspects are better than nothing.
        free = np.setdiff1d(np.flatnonzero(available if available.any() else fold_of != fold), kept)
        # Only points that lie far from every kept entry can be chosen, so the others are not looked at again.
        lacking = size - len(kept)
        in_gaps = free[np.argsort(-others[free])[: GAP_CANDIDATES * lacking]]
        among = Selector(selector.points[in_gaps], selector.random)
        added = among.extend(np.zeros(0, int), others[in_gaps], np.ones(len(in_gaps), bool), lacking)
        yield np.concatenate([kept, in_gaps[added]])
