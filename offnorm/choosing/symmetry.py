"""Choosing the poses: those in which a good image still looks like the other good images."""

from collections.abc import Sequence

import numpy as np

from offnorm.base import progress
from offnorm.choosing import trial
from offnorm.images import poses

PROBES = 6
TILES = 3  # of a large probe
TOP_SHARE = 0.1
TOLERANCE = 0.12  # the share by which a normal pose may raise the errors


def rises(model: trial.TrialModel, probes: Sequence[trial.Image]) -> dict[str, float]:
    """For each pose, the share by which it raises a typical probe's highest errors."""
    levels = {}
    for number, pose in enumerate(poses.POSES):
        progress.advance("trying poses", number, len(poses.POSES))
        levels[pose] = np.array([_level(errors) for errors in model.errors(probes[:PROBES], pose, TILES)])
    upright = levels.pop(poses.UPRIGHT)
    return {pose: float(np.median(level / upright)) - 1 for pose, level in levels.items()}


def normal_poses(found: dict[str, float]) -> list[str]:
    """Of `rises`, the most normal first."""
    return [pose for pose in sorted(found, key=found.__getitem__) if found[pose] <= TOLERANCE]


def _level(errors: np.ndarray) -> float:
    """The highest errors alone, since a plain background looks the same in every pose."""
    return float(errors[errors >= np.quantile(errors, 1 - TOP_SHARE)].mean()) + 1e-9
