"""Fitting a head to each descriptor, and deciding by cross-validation how much each may count, if at all."""

import dataclasses

import numpy as np
from scipy import optimize

from offnorm.base import text
from offnorm.reconstructors.descriptors import PROFILE
from offnorm.scoring.lesson import Head
from offnorm.updating.verdicts import LEAST_BAD

LEAST_NORMAL = 10
PENALTY = 0.3  # of the ridge, as a share of a descriptor's total variance
# An effect is how far bad images lie above good ones, in deviations of the calibration images.
COUNTED = (-3.0, 6.0)  # no single image, such as one with a wrong verdict, counts for more
LEAST_EFFECT = 0.5
LEAST_PLAIN_EFFECT = 2.5  # even where the plain score misses the judged defects, it must still find others
KNEE = 0.25  # a head adds nothing below this share of its effect, so that it seldom lifts a good image
CORRELATION = 0.5  # how far the heads' measured correlation is believed


@dataclasses.dataclass(frozen=True)
class Cases:
    """Calibration images and judged ones together. Each array has a row for each."""

    descriptors: dict[str, np.ndarray]
    scores: np.ndarray  # plain ones
    blocks: np.ndarray  # images that must not vouch for each other have the same number
    is_judged: np.ndarray
    is_bad: np.ndarray

    def scaling(self, values: np.ndarray) -> tuple[float, float]:
        """The centre and the deviation of the calibration images' values."""
        normal = values[~self.is_judged]
        return float(np.median(normal)), max(float(normal.std()), 1e-9)


@dataclasses.dataclass(frozen=True)
class Fitted:
    """The heads that proved themselves."""

    heads: dict[str, Head]
    held_out: np.ndarray  # each case's score, by heads that were fitted without its block
    declined: str = ""  # why there are no heads


@dataclasses.dataclass(frozen=True)
class Regression:
    """Of `is_bad` on one descriptor."""

    direction: np.ndarray
    offset: float
    held_out: np.ndarray  # each case's value, had its block been left out

    @classmethod
    def ridge(cls, table: np.ndarray, cases: Cases) -> "Regression":
        """The values without each block follow from the one inverse (Allen's PRESS), so nothing is fitted twice."""
        normal, targets = table[~cases.is_judged], cases.is_bad.astype(float)
        mean, variance = normal.mean(0), max(normal.var(0).sum(), 1e-12)
        centred = table - mean
        gram = centred @ centred.T + variance  # the constant stands for an intercept
        inverse = np.linalg.inv(gram + PENALTY * variance * np.eye(len(gram)))
        duals, held_out = inverse @ targets, targets.copy()
        for block in np.unique(cases.blocks):
            rows = np.flatnonzero(cases.blocks == block)
            held_out[rows] -= np.linalg.solve(inverse[np.ix_(rows, rows)], duals[rows])
        direction = duals @ centred
        return cls(direction, variance * duals.sum() - direction @ mean, held_out)

    def scaled(self, centre: float, spread: float) -> "Regression":
        return Regression(self.direction / spread, (self.offset - centre) / spread, (self.held_out - centre) / spread)


def fit(cases: Cases) -> Fitted:
    """It declines unless the bad images, each taken as new, rank higher with the heads than without."""

    def declined(reason: str) -> Fitted:
        return Fitted({}, cases.scores, reason)

    if (bad := int(cases.is_bad.sum())) < LEAST_BAD:
        return declined(f"that takes {LEAST_BAD} bad verdicts, and it has {bad}")
    if (normal := int(np.sum(~cases.is_judged))) < LEAST_NORMAL:
        return declined(f"the model has only {text.count(normal, 'calibration image')}, and that takes {LEAST_NORMAL}")
    misordered = _misordered(cases.scores, cases)
    if not misordered:
        return declined("every bad image already scores above every good one")

    regressions = [_regress(name, cases) for name in cases.descriptors]
    values = np.array([regression.held_out for regression in regressions])
    effects = _effects(values, cases)
    heads, scores = {}, cases.scores
    for name, own, effect, weight in zip(
        cases.descriptors, regressions, effects, _weights(values, effects, cases), strict=True
    ):
        if weight:
            weighted = own.scaled(KNEE * effect, 1 / weight)
            heads[name] = Head(np.array(weighted.direction, np.float32), np.array(weighted.offset, np.float32))
            scores = scores + np.maximum(weighted.held_out, 0)
    if _misordered(scores, cases) >= misordered:
        return declined("a trial shows no gain. The bad images may have too little in common; judge more")
    return Fitted(heads, scores)


def _regress(name: str, cases: Cases) -> Regression:
    """In deviations of the calibration images."""
    table = cases.descriptors[name].astype(np.float64)
    # Features share one unit, but a profile's errors do not.
    units = np.maximum(table[~cases.is_judged].std(0), 1e-6) if name == PROFILE else 1.0
    found = Regression.ridge(table / units, cases)
    return dataclasses.replace(found, direction=found.direction / units).scaled(*cases.scaling(found.held_out))


def _effects(values: np.ndarray, cases: Cases) -> np.ndarray:
    """Of each head [heads, cases], less one standard error.

    Good verdicts raise the bar: what lifts them too, such as a new lot or slide, is no sign of a defect.
    """
    counted = np.clip(values, *COUNTED)
    bad, good = counted[:, cases.is_bad], counted[:, cases.is_judged & ~cases.is_bad]
    bar = np.maximum(good.mean(1), 0) if good.size else 0.0
    effects = bad.mean(1) - bar - np.maximum(bad.std(1, ddof=1), 1) / np.sqrt(bad.shape[1])
    return np.where(effects >= LEAST_EFFECT, effects, 0.0)


def _weights(values: np.ndarray, effects: np.ndarray, cases: Cases) -> np.ndarray:
    """Fisher's discriminant without negative weights, scaled so that the plain score has the weight 1."""
    normal = values[:, ~cases.is_judged]
    correlation = CORRELATION * np.cov(normal, bias=True) + (1 - CORRELATION) * np.eye(len(values))
    root = np.linalg.cholesky(correlation)
    weights, _ = optimize.nnls(root.T, np.linalg.solve(root, effects))
    centre, spread = cases.scaling(cases.scores)
    plain_effect = np.clip((cases.scores[cases.is_bad] - centre) / spread, *COUNTED).mean()
    return np.where(effects > 0, weights * spread / max(plain_effect, LEAST_PLAIN_EFFECT), 0.0)


def _misordered(scores: np.ndarray, cases: Cases) -> int:
    """In how many pairs of a bad image and another the bad one does not score higher."""
    return int(np.sum(scores[cases.is_bad, None] <= scores[~cases.is_bad]))
