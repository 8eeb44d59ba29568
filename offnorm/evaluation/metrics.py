"""Detection metrics. All figures are shares from 0 to 1."""

from typing import Any

import numpy as np
import pydantic
from scipy import ndimage, stats

MAX_FPR = 0.3
CURVE_POINTS = 200


class Curve(pydantic.BaseModel):
    """A line for a chart."""

    x: list[float]
    y: list[float]

    @classmethod
    def thinned(cls, x: np.ndarray, y: np.ndarray) -> "Curve":
        """Points at even distances along the curve."""
        length = np.append(0, np.cumsum(np.hypot(np.diff(x), np.diff(y))))
        keep = np.unique(np.searchsorted(length, np.linspace(0, length[-1], CURVE_POINTS)))
        return cls(x=x[keep].round(5).tolist(), y=y[keep].round(5).tolist())


class Ranking:
    """How well values tell positives from negatives.

    Both arguments are [values]: the count at each distinct value, from the highest down. `recall` and `fpr` are
    [values + 1] and start at 0, and `precision` is [values].
    """

    def __init__(self, positives: np.ndarray, negatives: np.ndarray) -> None:
        self._positives, self._negatives = positives, negatives
        self.recall = np.append(0, np.cumsum(positives)) / positives.sum()
        self.fpr = np.append(0, np.cumsum(negatives)) / negatives.sum()
        self.precision = np.cumsum(positives) / np.maximum(np.cumsum(positives + negatives), 1)

    @classmethod
    def of(cls, labels: np.ndarray, scores: np.ndarray) -> "Ranking":
        """From bool [images], true for the positives, and their scores."""
        values, ranks = np.unique(-scores, return_inverse=True)
        positives = np.bincount(ranks[labels], minlength=len(values))
        negatives = np.bincount(ranks[~labels], minlength=len(values))
        return cls(positives, negatives)

    @property
    def auroc(self) -> float:
        from sklearn import metrics  # slow to import, and most readers of this module only load figures

        return float(metrics.roc_auc_score(**self._weighted_samples()))

    @property
    def average_precision(self) -> float:
        from sklearn import metrics

        return float(metrics.average_precision_score(**self._weighted_samples()))

    def _weighted_samples(self) -> dict[str, Any]:
        """One positive and one negative sample at each value, weighted by their counts."""
        descending = -np.arange(len(self._positives))
        return {
            "y_true": np.repeat([True, False], len(descending)),
            "y_score": np.tile(descending, 2),
            "sample_weight": np.concatenate([self._positives, self._negatives]),
        }


class PixelHistogram:
    """Counts of pixels by value, so that memory does not grow with the test set.

    A bin is the leading 21 bits of a float32, so its values agree to 1 part in 4,000 at any scale.
    """

    BITS = 21

    def __init__(self) -> None:
        self.normal, self.defect, self.overlap = np.zeros((3, 1 << self.BITS))
        self.regions = 0

    def add(self, anomaly_map: np.ndarray, mask: np.ndarray) -> None:
        """One image's map and its bool mask of defects, both [height, width]."""
        bits = np.ascontiguousarray(anomaly_map, np.float32).view(np.uint32)
        # As whole numbers, a float's bits grow with its size. Flipping the positive ones puts the highest first.
        is_negative = bits >> 31
        descending = np.where(is_negative, bits, ~bits & 0x7FFFFFFF) >> (32 - self.BITS)
        labels, count = ndimage.label(mask, np.ones((3, 3)))
        region_areas = np.bincount(labels.ravel())
        np.add.at(self.normal, descending[~mask], 1.0)
        np.add.at(self.defect, descending[mask], 1.0)
        np.add.at(self.overlap, descending[mask], 1 / region_areas[labels[mask]])
        self.regions += count

    def ranking(self, by_region: bool = False) -> Ranking:
        """With `by_region`, every defect weighs the same whatever its area, and recall is the per-region overlap."""
        used = self.normal + self.defect > 0
        return Ranking((self.overlap if by_region else self.defect)[used], self.normal[used])

    @property
    def aupro(self) -> float:
        """The mean per-region overlap over false-positive rates up to MAX_FPR."""
        overlap = self.ranking(by_region=True)
        return float(np.interp(np.linspace(0, MAX_FPR, 3001), overlap.fpr, overlap.recall).mean())


class Confusion(pydantic.BaseModel):
    """Counts or areas. A ratio of them is None where it would divide by zero."""

    true_positives: float = 0
    false_positives: float = 0
    false_negatives: float = 0
    true_negatives: float = 0

    @classmethod
    def of(cls, truth: np.ndarray, flagged: np.ndarray) -> "Confusion":
        """From two bool arrays of one shape."""
        return cls(
            true_positives=int(np.sum(truth & flagged)),
            false_positives=int(np.sum(~truth & flagged)),
            false_negatives=int(np.sum(truth & ~flagged)),
            true_negatives=int(np.sum(~truth & ~flagged)),
        )

    def __add__(self, other: "Confusion") -> "Confusion":
        return Confusion(**{name: value + getattr(other, name) for name, value in self})

    @property
    def recall(self) -> float | None:
        return _ratio(self.true_positives, self.false_negatives)

    @property
    def specificity(self) -> float | None:
        return _ratio(self.true_negatives, self.false_positives)

    @property
    def false_alarm_rate(self) -> float | None:
        return _ratio(self.false_positives, self.true_negatives)

    @property
    def f1(self) -> float | None:
        if self.recall is None:
            return None
        return _ratio(2 * self.true_positives, self.false_positives + self.false_negatives)


def _ratio(part: float, rest: float) -> float | None:
    return part / (part + rest) if part + rest else None


def rate_interval(events: int, trials: int) -> tuple[float, float]:
    """The exact (Clopper-Pearson) 95% interval."""
    low, high = stats.binomtest(events, trials).proportion_ci(0.95)
    return float(low), float(high)
