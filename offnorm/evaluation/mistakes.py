"""Good parts rejected and bad parts missed, as counts: by threshold, by group, and against chance."""

import collections
import dataclasses
import functools
from collections.abc import Iterable, Sequence

import numpy as np
from scipy import stats

from offnorm.runtime.model.judge import is_rejected
from offnorm.runtime.model.thresholds import Thresholds

RATES = (0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3)
UNLIKELY = 0.05


@dataclasses.dataclass(frozen=True)
class Tested:
    """A test image's truth and result. `product` is as in a `Prediction`."""

    anomalous: bool
    kind: str
    score: float
    flagged: bool
    product: str | None = None

    def judged_by(self, thresholds: Thresholds) -> "Tested":
        return dataclasses.replace(self, flagged=is_rejected(thresholds, self.score, self.product))


@dataclasses.dataclass(frozen=True)
class Mistakes:
    """Of `good` parts, `rejected` were flagged. Of `bad` ones, `missed` were not."""

    good: int
    rejected: int
    bad: int
    missed: int

    @classmethod
    def of(cls, images: Iterable[Tested]) -> "Mistakes":
        counts = collections.Counter((image.anomalous, image.flagged) for image in images)
        rejected, missed = counts[False, True], counts[True, False]
        return cls(rejected + counts[False, False], rejected, missed + counts[True, True], missed)


@dataclasses.dataclass(frozen=True)
class Setting:
    """A row of the table by threshold."""

    thresholds: Thresholds
    mistakes: Mistakes
    is_own: bool = False

    @property
    def rate(self) -> float | None:
        """None for a threshold that was not set by a rate."""
        rule = self.thresholds.settings
        return rule.false_alarm_rate if rule.method == "conformal" else None

    @property
    def is_estimate(self) -> bool:
        """Whether there are too few calibration images to promise the rate."""
        each = self.thresholds.products.values() or [self.thresholds]
        return self.rate is not None and any(own.rank is None for own in each)


def by_threshold(images: Sequence[Tested], own: Thresholds) -> list[Setting]:
    """The model's own threshold among those of other false-alarm rates, the highest first."""
    rows = [Setting(own, Mistakes.of(images), is_own=True)]
    for rate in (rate for rate in RATES if rate != rows[0].rate):
        other = own.at_rate(rate, own.settings.confidence)
        rows.append(Setting(other, Mistakes.of(image.judged_by(other) for image in images)))
    return sorted(rows, key=lambda row: (-row.thresholds.image, row.rate or 0))


def by_field(images: Sequence[Tested], field: str) -> dict[str, Mistakes]:
    """For each `kind`, or each `product`."""
    names = sorted({getattr(image, field) for image in images} - {None})
    return {name: Mistakes.of(image for image in images if getattr(image, field) == name) for name in names}


def chance_of_as_many(images: Sequence[Tested], thresholds: Thresholds) -> float:
    """That so many good images or more are flagged, if they are like the calibration images.

    A conformal threshold is itself drawn by chance, which makes each product's count beta-binomial.
    """
    each = []
    for product, counted in collections.Counter(image.product for image in images if not image.anomalous).items():
        own, outcomes = thresholds.of(product), np.arange(counted + 1)
        if own.rank is None:
            each.append(stats.binom.pmf(outcomes, counted, own.settings.false_alarm_rate))
        else:
            each.append(stats.betabinom.pmf(outcomes, counted, own.independent + 1 - own.rank, own.rank))
    return float(functools.reduce(np.convolve, each)[Mistakes.of(images).rejected :].sum())


def excess_explained(images: Sequence[Tested], thresholds: Thresholds) -> tuple[bool, str] | None:
    """If more good parts were rejected than the chosen rate: whether chance explains it, and that in words."""
    found, rule = Mistakes.of(images), thresholds.settings
    if rule.method != "conformal" or found.rejected <= rule.false_alarm_rate * found.good:
        return None
    chance = chance_of_as_many(images, thresholds)
    times = "fewer than 1" if chance < 0.01 else f"about {100 * chance:.0f}"
    how_often = f"a sound model rejects as many or more in {times} of 100 such tests."
    excess = f"More good parts were rejected than the {100 * rule.false_alarm_rate:g}% that was chosen"
    if chance >= UNLIKELY:
        return True, f"{excess}, but chance can explain it: {how_often}"
    if thresholds.grouped:
        remedy = "That takes the images as independent, and one unusual group can do it; train on more groups."
    else:
        remedy = (
            "The good test images probably differ from the training images, or some are not good. Look at the false "
            "alarms below; if they are good, say so in `offnorm review`, and let the model learn."
        )
    return False, f"{excess}, and chance hardly explains it: {how_often} {remedy}"
