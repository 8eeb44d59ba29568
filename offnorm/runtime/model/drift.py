"""The drift test, for streams and for batches: a running test on the images' properties and p-values."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import numpy as np

from ..images import properties
from .card import Card

# Each sign is a yes or no for an image. A cumulative sum (Page 1954) tests its usual share against a drifted one.
USUAL, DRIFTED = 0.2, 0.6
IMAGES_BETWEEN_FALSE_WARNINGS = 100_000  # at least, on average, while images are independent and like the old ones
BATCHES_BETWEEN_FALSE_WARNINGS = 100  # likewise
SMALL_P_VALUE = 0.1
TAIL = 0.05  # of the old images, on either side of a property's usual range
HIGH_SCORES = "high scores"


@dataclasses.dataclass(frozen=True)
class Drift:
    """How a stream differs from the images that the model was made for."""

    changes: tuple[str, ...]  # such as "darker"
    adapt_is_due: bool  # whether scores have risen too

    def describe(self) -> str:
        changes = properties.listed(self.changes)
        if not self.adapt_is_due:
            return f"Recent images are {changes} than the training images. Their scores are as usual, so far."
        seen = f"are {changes} than the training images, and score higher" if changes else "score higher than usual"
        return (
            f"Recent images {seen}. If those parts are good, the false-alarm rate no longer holds: "
            "put the line right, or run `offnorm adapt` on 20 of them."
        )


class _Signs:
    """The evidence for each sign of drift. `raised` holds those that are shown at present, in a fixed order."""

    def __init__(self, training: Mapping[str, Sequence[float]], images_between_false_warnings: int) -> None:
        known = {name: values for name, values in training.items() if name in properties.ALL_WORDS and len(values)}
        self._ranges = {name: _usual_range(name, values) for name, values in known.items()}
        signs = [HIGH_SCORES, *(word for name in known for word in properties.ALL_WORDS[name])]
        self._evidence = dict.fromkeys(signs, 0.0)
        self.raised: list[str] = []
        # Lorden's bound: a sum of log likelihood ratios takes e^limit images on average to reach the limit by chance.
        self._limit = math.log(images_between_false_warnings * len(signs))

    def add(self, measured: Mapping[str, float], scores_high: bool = False) -> list[str]:
        """Takes one image. Returns the signs that it has raised."""
        shown = {HIGH_SCORES: scores_high}
        for name, (low, high) in self._ranges.items():
            if name in measured:
                lower, higher = properties.ALL_WORDS[name]
                shown |= {lower: measured[name] < low, higher: measured[name] > high}
        for sign, is_shown in shown.items():
            step = math.log(DRIFTED / USUAL if is_shown else (1 - DRIFTED) / (1 - USUAL))
            self._evidence[sign] = min(max(self._evidence[sign] + step, 0.0), self._limit)
        before = self.raised
        self.raised = [
            sign for sign, weight in self._evidence.items() if weight == self._limit or (weight and sign in before)
        ]
        return [sign for sign in self.raised if sign not in before]


class DriftWatch:
    """Give it each image's result in order. It needs about 15 images to notice a change, and as many to forget it."""

    def __init__(self, card: Card) -> None:
        self._signs = _Signs(card.properties, IMAGES_BETWEEN_FALSE_WARNINGS)
        self._small = max(SMALL_P_VALUE, card.thresholds.p_value(math.inf) * (1 + 1e-6))

    @property
    def drift(self) -> Drift | None:
        """What is wrong now, if anything."""
        raised = self._signs.raised
        return Drift(tuple(sign for sign in raised if sign != HIGH_SCORES), HIGH_SCORES in raised) if raised else None

    def add(self, p_value: float, measured: Mapping[str, float]) -> Drift | None:
        """Takes an image's p-value and properties. Returns the drift if this image showed a new sign of it."""
        return self.drift if self._signs.add(measured, p_value <= self._small) else None


def describe(
    training: Mapping[str, Sequence[float]], batch: Sequence[Mapping[str, float]], subject: str = "These images"
) -> str:
    """A warning if the batch, or a run of images in it, has drifted. It takes ten images to tell.

    High scores are no news here, since a batch is often a folder of defects.
    """
    if not batch:
        return ""
    signs = _Signs(training, BATCHES_BETWEEN_FALSE_WARNINGS * len(batch))
    at_each_alarm = [signs.raised for measured in batch if signs.add(measured)]
    if not at_each_alarm:
        return ""
    changes = properties.listed(max(at_each_alarm, key=len))
    return (
        f"{subject}, or a run of them, are {changes} than the training images, so the false-alarm rate may not hold. "
        "If that is the new normal, run `offnorm adapt` on 20 such images."
    )


def _usual_range(name: str, values: Sequence[float]) -> tuple[float, float]:
    low, middle, high = np.quantile(values, [TAIL, 0.5, 1 - TAIL]).tolist()
    if len(values) < 1 / TAIL:  # so few do not show their tails
        low, high = middle - 2 * (middle - low), middle + 2 * (high - middle)
    least = properties.least_change(name, middle)
    return min(low, middle - least), max(high, middle + least)
