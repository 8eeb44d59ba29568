"""Disjoint splits by a stable hash, which keep each group on one side."""

import dataclasses
from collections.abc import Mapping

from offnorm.base import digests

MIN_IMAGES = 5
RECONSTRUCTION = "reconstruction"
ERROR_DISTRIBUTION = "error_distribution"
THRESHOLD = "threshold"
HOLDOUT = "holdout"
EVAL = "eval"
LABELLED = "labelled"


@dataclasses.dataclass(frozen=True)
class Quota:
    """A split that takes a `share` of the images, but no more than `most`. The `seed` decides which."""

    split: str
    share: float
    most: int
    seed: int


def stable_order(key: str, seed: int) -> bytes:
    """A sort key that shuffles, and is the same on every machine."""
    return bytes.fromhex(digests.key_of(f"{seed}:{key}", length=64))


def assign(sizes: Mapping[str, int], quotas: list[Quota], rest: str) -> dict[str, str]:
    """The split of each block (a group, or one image), given the blocks' sizes.

    Every split gets a block, so there must be more blocks than quotas.
    """
    total = sum(sizes.values())
    splits: dict[str, str] = {}
    for index, quota in enumerate(quotas):
        free = sorted((key for key in sizes if key not in splits), key=lambda key: stable_order(key, quota.seed))
        spare = len(free) - (len(quotas) - index)
        wanted, taken = min(quota.share * total, quota.most), 0
        for key in free[:spare]:
            if taken and taken + sizes[key] / 2 > wanted:
                break
            splits[key] = quota.split
            taken += sizes[key]
    return {key: splits.get(key, rest) for key in sizes}
