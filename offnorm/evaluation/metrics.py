"""Detection metrics. All figures are shares from 0 to 1."""

import numpy as np
import pydantic
from scipy import ndimage, stats

MAX_FPR = 0.3
CURVE_POINTS = 200


class Curve(pydantic.BaseModel):
    x: list[float]
    y: list[float]

    @classmethod
    def thinned(cls, x: np.ndarray, y: np.ndarray) -> "Curve":
        """Points at even distances along the curve."""
        length = np.append(0, np.cumsum(np.hypot(np.diff(x), np.diff(y))))
        keep = np.unique(np.searchsorted(length, np.linspace(0, length[-1], CURVE_POINTS)))
        return cls(x=x[keep].round(5).tolist(), y=y[keep].round(5).tolist())


class Ranking:
    """Positives and negatives at each distinct value, from the highest down."""

    def __init__(self, positives: np.ndarray, negatives: np.ndarray) -> None:
        self.recall = np.append(0, np.cumsum(positives)) / positives.sum()
        self.fpr = np.append(0, np.cumsum(negatives)) / negatives.sum()
        self.precision = np.cumsum(positives) / np.maximum(np.cumsum(positives + negatives), 1)

    @classmethod
    def of(cls, labels: np.ndarray, scores: np.ndarray) -> "Ranking":
        values, index = np.unique(-scores, return_inverse=True)
        return cls(*(np.bincount(index[side], minlength=len(values)) for side in (labels, ~labels)))

    @property
    def auroc(self) -> float:
        return float(np.sum(np.diff(self.fpr) * (self.recall[1:] + self.recall[:-1]) / 2))

    @property
    def average_precision(self) -> float:
        return float(np.sum(np.diff(self.recall) * self.precision))


class PixelHistogram:
    """Counts of pixels by value, so that memory does not grow with the test set.

    A bin is the leading 21 bits of a float32, so its values agree to 1 part in 4,000 at any scale.
    """

    BITS = 21

    def __init__(self) -> None:
        self.normal, self.defect, self.overlap = np.zeros((3, 1 << self.BITS))
        self.regions = 0

    def add(self, anomaly_map: np.ndarray, mask: np.ndarray) -> None:
        bits = np.ascontiguousarray(anomaly_map, np.float32).view(np.uint32)
        descending = np.where(bits >> 31, bits, ~bits & 0x7FFFFFFF) >> (32 - self.BITS)
        labels, count = ndimage.label(mask, np.ones((3, 3)))
        np.add.at(self.normal, descending[~mask], 1.0)
        np.add.at(self.defect, descending[mask], 1.0)
        np.add.at(self.overlap, descending[mask], 1 / np.bincount(labels.ravel())[labels[mask]])
        self.regions += count

    def ranking(self, by_region: bool = False) -> Ranking:
        """With `by_region`, every defect weighs the same whatever its area, and recall is the per-region overlap."""
        used = self.normal + self.defect > 0
        return Ranking((self.overlap if by_region else self.defect)[used], self.normal[used])

    @property
    def aupro(self) -> float:
        overlap = self.ranking(by_region=True)
        return float(np.interp(np.linspace(0, MAX_FPR, 3001), overlap.fpr, overlap.recall).mean())


class Confusion(pydantic.BaseModel):
    true_positives: float = 0
    false_positives: float = 0
    false_negatives: float = 0
    true_negatives: float = 0

    @classmethod
    def of(cls, truth: np.ndarray, flagged: np.ndarray) -> "Confusion":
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
