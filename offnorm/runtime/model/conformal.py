"""The conformal arithmetic behind thresholds and p-values."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

ROUNDING = 1e-9  # forgiven in a sum of weights


def conformal_rank(count: int, rate: float, confidence: float | None = None) -> int:
    """Which smallest score is the threshold, from 1. Above `count`, there are too few scores."""
    return math.ceil(_weight_below(count, rate, confidence))


def images_needed(rate: float, confidence: float | None = None) -> int:
    """The fewest calibration images, or groups of them, that guarantee the rate."""
    on_average = math.ceil(1 / Fraction(str(rate))) - 1
    return max(on_average, math.ceil(math.log1p(-confidence) / math.log1p(-rate)) if confidence else 0)


def block_weights(blocks: Sequence[int]) -> np.ndarray:
    """A weight for each score, such that the scores of one block count as one together.

    This is hierarchical conformal prediction (Lee, Barber and Willett, arXiv 2306.06342).
    """
    _, block_of, sizes = np.unique(blocks, return_inverse=True, return_counts=True)
    return 1 / sizes[block_of]


def conformal(
    scores: np.ndarray, rate: float, confidence: float | None = None, weights: np.ndarray | None = None
) -> float:
    """Flag scores strictly above the result. `weights` add up to the whole number of independent scores."""
    order = np.argsort(scores, kind="stable")
    ordered = np.asarray(scores, np.float64)[order]
    cumulative = np.cumsum(np.ones(len(order)) if weights is None else weights[order])
    count = round(cumulative[-1])
    needed = _weight_below(count, rate, confidence)
    if needed <= count:
        return float(ordered[np.searchsorted(cumulative, float(needed) - ROUNDING)])
    return _tail_estimate(ordered, 1 / (images_needed(rate, confidence) + 1))


def p_value(as_large: Any, count: Any) -> Any:
    """Given how many of `count` normal scores are at least as large as a new one. Takes numbers or tensors."""
    return (1 + as_large) / (1 + count)


def rate_quantile(count: int, rank: int, share: float) -> float:
    """The true false-alarm rate that `share` of calibration sets stay below, at a threshold of this rank."""
    low, high = 0.0, 1.0
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if _binomial_cdf(count, 1 - middle)[rank - 1] < share else (low, middle)
    return low


def _binomial_cdf(count: int, chance: float) -> np.ndarray:
    """The chance of at most 0, 1, ... `count` successes. The light install has no SciPy."""
    chance = min(max(chance, 1e-300), 1 - 1e-16)
    successes = np.arange(count + 1)
    log_ways = np.append(0, np.cumsum(np.log(successes[:0:-1] / successes[1:])))
    return np.cumsum(np.exp(log_ways + successes * math.log(chance) + (count - successes) * math.log1p(-chance)))


def _weight_below(count: int, rate: float, confidence: float | None) -> Fraction:
    """How much of the scores' weight must lie at or below the threshold."""
    on_average = (count + 1) * (1 - Fraction(str(rate)))
    if confidence is None:
        return on_average
    binomial = _binomial_cdf(count, 1 - rate)
    return max(on_average, Fraction(int(np.searchsorted(binomial, confidence - 1e-12)) + 1))


def _tail_estimate(ordered: np.ndarray, rate: float) -> float:
    """Treats the upper half as an exponential tail, and allows for the error in its scale."""
    tail = len(ordered) // 2
    if tail == 0:
        return float(ordered[-1] + max(abs(ordered[-1]), 3.0))
    start = ordered[-tail - 1]
    growth = ((tail + 1) / ((len(ordered) + 1) * rate)) ** (1 / tail) - 1
    return float(max(ordered[-1], start + (ordered[-tail:] - start).sum() * growth))
