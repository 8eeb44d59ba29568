"""Thresholds from the scores of normal images: conformal, sigma, or the best F-beta on labelled ones."""

import dataclasses
import math
from fractions import Fraction
from typing import ClassVar

import numpy as np
from scipy import special

from offnorm.config.scoring import ThresholdSettings
from offnorm.stored import Stored


class Thresholds(Stored):
    FILE: ClassVar[str] = "thresholds.json"

    settings: ThresholdSettings
    image: float
    pixel: float
    scores: list[float]  # of the normal calibration images, ascending
    cross_fitted: int = 0  # how many of those were training images, scored by a codebook without them
    rank: int | None = None  # set where the threshold is one of the scores, and so carries the guarantee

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


def best_f_beta(normal: np.ndarray, anomalous: np.ndarray, beta: float, normal_weight: float = 1.0) -> float:
    """Midway between the best cut's neighbours. Each normal value stands for `normal_weight` of them."""
    values = np.unique(np.concatenate([normal, anomalous])).astype(np.float64)
    found = len(anomalous) - np.searchsorted(np.sort(anomalous), values)
    alarms = (len(normal) - np.searchsorted(np.sort(normal), values)) * normal_weight
    best = int(np.argmax(found / (beta**2 * len(anomalous) + found + alarms)))
    return float((values[best] + (values[best - 1] if best else values[0] - 1)) / 2)


@dataclasses.dataclass
class Observed:
    """What scoring a set of images has shown."""

    normal: list[float] = dataclasses.field(default_factory=list)
    anomalous: list[float] = dataclasses.field(default_factory=list)
    peaks: list[float] = dataclasses.field(default_factory=list)  # of the normal images' maps
    normal_pixels: list[np.ndarray] = dataclasses.field(default_factory=list)  # one in PIXEL_STEP
    defect_pixels: list[np.ndarray] = dataclasses.field(default_factory=list)

    PIXEL_STEP: ClassVar[int] = 13

    def add(
        self, score: float, anomaly_map: np.ndarray, anomalous: bool = False, mask: np.ndarray | None = None
    ) -> None:
        (self.anomalous if anomalous else self.normal).append(float(score))
        if not anomalous:
            self.peaks.append(float(anomaly_map.max()))
            self.normal_pixels.append(anomaly_map.ravel()[:: self.PIXEL_STEP].copy())
        elif mask is not None:
            self.normal_pixels.append(anomaly_map[~mask][:: self.PIXEL_STEP].copy())
            self.defect_pixels.append(anomaly_map[mask])


def choose(
    settings: ThresholdSettings, normal: Observed, labelled: Observed | None = None, cross_fitted: int = 0
) -> Thresholds:
    scores, rate = np.array(normal.normal), (settings.false_alarm_rate, settings.confidence)
    image, pixel = conformal(scores, *rate), conformal(np.array(normal.peaks), *rate)
    if settings.method == "sigma":
        pixels = np.concatenate(normal.normal_pixels).astype(np.float64)
        image, pixel = (float(v.mean() + settings.sigmas * v.std(ddof=len(v) > 1)) for v in (scores, pixels))
    elif settings.method == "supervised":
        assert labelled is not None
        image = best_f_beta(np.array(labelled.normal or normal.normal), np.array(labelled.anomalous), settings.beta)
        if sum(map(len, labelled.defect_pixels)):
            sides = (np.concatenate(part) for part in (labelled.normal_pixels, labelled.defect_pixels))
            pixel = best_f_beta(next(sides), next(sides), settings.beta, Observed.PIXEL_STEP)
    rank = conformal_rank(len(scores), *rate)
    return Thresholds(
        settings=settings,
        image=float(np.float32(image)),
        pixel=float(np.float32(pixel)),
        scores=sorted(normal.normal),
        cross_fitted=cross_fitted,
        rank=rank if settings.method == "conformal" and rank <= len(scores) else None,
    )
