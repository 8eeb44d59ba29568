"""Fitting heads to verdicts, and deciding by cross-validation how much each may count."""

import dataclasses

import numpy as np

from offnorm.calibration.lesson import Head


@dataclasses.dataclass(frozen=True)
class Cases:
    """Calibration images and judged ones together. Each array has a row for each."""

    descriptors: dict[str, np.ndarray]
    scores: np.ndarray  # plain ones
    blocks: np.ndarray  # images that must not vouch for each other have the same number
    is_judged: np.ndarray
    is_bad: np.ndarray


@dataclasses.dataclass(frozen=True)
class Fitted:
    """The heads that proved themselves."""

    heads: dict[str, Head]
    held_out: np.ndarray  # each case's score, by heads that were fitted without its block
    declined: str = ""  # why there are no heads


PENALTY = 0.3  # as a share of a descriptor's total variance
LEAST_BAD = 3


def fit(cases: Cases) -> Fitted:
    if cases.is_bad.sum() < LEAST_BAD:
        return Fitted({}, cases.scores, f"it takes at least {LEAST_BAD} bad verdicts")
    heads, scores = {}, cases.scores
    for name, table in cases.descriptors.items():
        direction, offset, values = _ridge(table, cases)
        centre, spread = np.median(values[~cases.is_judged]), values[~cases.is_judged].std()
        lifted = scores + 0.5 * np.maximum(values - centre, 0) / spread
        if _misordered(lifted, cases) < 0.8 * _misordered(scores, cases):
            scores, scale = lifted, 0.5 / spread
            heads[name] = Head(
                np.asarray(direction * scale, np.float32), np.asarray((offset - centre) * scale, np.float32)
            )
    return Fitted(heads, scores, "" if heads else "cross-validation shows no clear gain")


def _misordered(scores: np.ndarray, cases: Cases) -> float:
    return float(np.mean(scores[cases.is_bad, None] <= scores[~cases.is_bad]))


def _ridge(table: np.ndarray, cases: Cases) -> tuple[np.ndarray, float, np.ndarray]:
    mean, targets = table.mean(0), cases.is_bad.astype(float)
    centred = table - mean
    gram = centred @ centred.T
    inverse = np.linalg.inv(gram + 1 + PENALTY * np.mean(np.diag(gram)) * np.eye(len(gram)))
    duals, held_out = inverse @ targets, targets.copy()
    for block in np.unique(cases.blocks):
        rows = np.flatnonzero(cases.blocks == block)
        held_out[rows] -= np.linalg.solve(inverse[np.ix_(rows, rows)], duals[rows])
    direction = duals @ centred
    return direction, float(duals.sum() - direction @ mean), held_out
