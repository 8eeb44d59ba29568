"""Thresholds as a model stores them, and the conformal arithmetic behind them and the p-values."""

import math
from fractions import Fraction
from typing import Any, ClassVar

import numpy as np
import pydantic
from scipy import special

from ..base.stored import Stored


class ThresholdRule(pydantic.BaseModel):
    """How the thresholds were set: the record of `threshold.*` at that time."""

    method: str = "conformal"
    false_alarm_rate: float = 0.05
    confidence: float | None = None
    sigmas: float = 3.0
    beta: float = 1.0


class Sensitivity(pydantic.BaseModel):
    """The narrowest painted defects that are flagged nine times in ten or, if none are, the widest that were tried."""

    width: int  # in the image's pixels
    found: bool

    def describe(self) -> str:
        if self.found:
            return f"Painted defects are found nine times in ten from a width of {self.width} px."
        return f"Even painted defects {self.width} px wide are found less than nine times in ten."


class Thresholds(Stored):
    """A model's two thresholds, and the scores that its p-values come from."""

    FILE: ClassVar[str] = "thresholds.json"

    settings: ThresholdRule
    image: float
    pixel: float
    scores: list[float]  # of the normal calibration images, ascending
    cross_fitted: int = 0  # how many of those were training images, scored by a codebook without them
    rank: int | None = None  # set where the threshold is one of the scores, and so carries the guarantee
    sensitivity: Sensitivity | None = None

    @property
    def expected_range(self) -> tuple[float, float] | None:
        """Where the true false-alarm rate lies for nine calibration sets in ten."""
        if self.rank is None:
            return None
        low, high = special.betaincinv(len(self.scores) + 1 - self.rank, self.rank, [0.05, 0.95])
        return float(low), float(high)

    def describe(self) -> str:
        settings, count = self.settings, len(self.scores)
        rate = f"{100 * settings.false_alarm_rate:g}%"
        if settings.method == "sigma":
            return f"The threshold is {settings.sigmas:g} deviations above the normal mean; it promises no rate."
        if settings.method == "supervised":
            return f"The threshold has the best F{settings.beta:g} on the labelled images; it promises no rate."
        if self.expected_range is None:
            needed = images_needed(settings.false_alarm_rate, settings.confidence)
            return (
                f"The false-alarm rate of {rate} is only an estimate: {count:,} calibration images are too few. "
                f"{needed:,} would guarantee it."
            )
        low, high = self.expected_range
        held = f"with {100 * settings.confidence:g}% confidence" if settings.confidence else "on average"
        source = f"{count:,} calibration images" + (
            f", {self.cross_fitted:,} cross-fitted" if self.cross_fitted else ""
        )
        return (
            f"False alarms are at most {rate} {held} ({source}); expect {low:.1%} to {high:.1%} on images like these."
        )


def conformal_rank(count: int, rate: float, confidence: float | None = None) -> int:
    """Which smallest score is the threshold, from 1. Above `count`, there are too few scores."""
    rank = math.ceil((count + 1) * (1 - Fraction(str(rate))))
    if confidence is None:
        return rank
    return max(rank, int(np.searchsorted(special.bdtr(np.arange(count + 1), count, 1 - rate), confidence)) + 1)


def images_needed(rate: float, confidence: float | None = None) -> int:
    on_average = math.ceil(1 / Fraction(str(rate))) - 1
    return max(on_average, math.ceil(math.log1p(-confidence) / math.log1p(-rate)) if confidence else 0)


def conformal(scores: np.ndarray, rate: float, confidence: float | None = None) -> float:
    """Flag scores strictly above the result."""
    ordered = np.sort(scores).astype(np.float64)
    rank = conformal_rank(len(ordered), rate, confidence)
    if rank <= len(ordered):
        return float(ordered[rank - 1])
    return _tail_estimate(ordered, 1 / (images_needed(rate, confidence) + 1))


def _tail_estimate(ordered: np.ndarray, rate: float) -> float:
    """Treats the upper half as an exponential tail, and allows for the error in its scale."""
    tail = len(ordered) // 2
    if tail == 0:
        return float(ordered[-1] + max(abs(ordered[-1]), 3.0))
    start = ordered[-tail - 1]
    growth = ((tail + 1) / ((len(ordered) + 1) * rate)) ** (1 / tail) - 1
    return float(max(ordered[-1], start + (ordered[-tail:] - start).sum() * growth))


def p_value(as_large: Any, count: Any) -> Any:
    """Given how many of `count` normal scores are at least as large as a new one. Takes numbers or tensors."""
    return (1 + as_large) / (1 + count)
