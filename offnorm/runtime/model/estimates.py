"""Thresholds from so few parts that the highest score is mostly luck. They go by the bulk of the scores instead."""

import math

import numpy as np

BULK = (0.16, 0.5, 0.84)
ALLOWANCE = 1.5  # over the number of independent scores: the share that is added for the error in the bulk's width


def from_the_bulk(scores: np.ndarray, weights: np.ndarray, independent: float, rate: float) -> float:
    """The score that the share `rate` exceeds, on a Gumbel curve through the middle two thirds of the scores.

    That is the curve of a maximum, which an image's score is. One odd part in eight does not move it.
    """
    order = np.argsort(scores)
    shares = (np.cumsum(weights[order]) - weights[order] / 2) / weights.sum()
    low, middle, high = np.interp(BULK, shares, scores[order])
    at_low, at_middle, at_high, at_rate = (-math.log(-math.log(share)) for share in (*BULK, 1 - rate))
    reach = (high - low) * (at_rate - at_middle) / (at_high - at_low)
    return float(middle + reach + abs(reach) * ALLOWANCE / independent)


def independent_scores(scores: np.ndarray, blocks: np.ndarray) -> float:
    """How many independent scores these are worth: one for a block of like scores, and all of one that is no different.

    It is Kish's design effect, with the correlation of the ranks within blocks. One block cannot show that.
    """
    _, block_of, sizes = np.unique(blocks, return_inverse=True, return_counts=True)
    if len(sizes) in (1, len(scores)):
        return float(len(scores))
    ranks = np.argsort(np.argsort(scores, kind="stable")).astype(np.float64)
    means = np.bincount(block_of, ranks) / sizes
    within = np.square(ranks - means[block_of]).sum() / (len(scores) - len(sizes))
    between = max(0.0, means.var(ddof=1) - within * np.mean(1 / sizes))
    correlation = between / (between + within)
    return float(len(sizes) / (correlation + (1 - correlation) * np.mean(1 / sizes)))
