"""Watching a stream of images for drift: a running test on their p-values and properties."""

import dataclasses
import math
from collections.abc import Mapping

import numpy as np

from . import properties
from .card import Card

# Each sign is a yes or no for an image. A cumulative sum (Page 1954) tests its usual share against a drifted one.
USUAL, DRIFTED = 0.2, 0.6
IMAGES_BETWEEN_FALSE_WARNINGS = 100_000  # at least, on average, while images are independent and like the old ones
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


class DriftWatch:
    """Give it each image's result in order. It needs about 15 images to notice a change, and as many to forget it."""

    def __init__(self, card: Card) -> None:
        known = {name: values for name, values in card.properties.items() if name in properties.ALL_WORDS and values}
        self._ranges = {name: _usual_range(name, values) for name, values in known.items()}
        self._small = max(SMALL_P_VALUE, card.thresholds.p_value(math.inf) * (1 + 1e-6))
        signs = [HIGH_SCORES, *(word for name in known for word in properties.ALL_WORDS[name])]
        self._evidence = dict.fromkeys(signs, 0.0)
        self._raised: set[str] = set()
        # Lorden's bound: a sum of log likelihood ratios takes e^limit images on average to reach the limit by chance.
        self._limit = math.log(IMAGES_BETWEEN_FALSE_WARNINGS * len(signs))

    @property
    def drift(self) -> Drift | None:
        """What is wrong now, if anything."""
        changes = tuple(sign for sign in self._evidence if sign in self._raised and sign != HIGH_SCORES)
        return Drift(changes, HIGH_SCORES in self._raised) if self._raised else None

    def add(self, p_value: float, measured: Mapping[str, float]) -> Drift | None:
        """Takes an image's p-value and properties. Returns the drift if this image showed a new sign of it."""
        shown = {HIGH_SCORES: p_value <= self._small}
        for name, (low, high) in self._ranges.items():
            if name in measured:
                lower, higher = properties.ALL_WORDS[name]
                shown |= {lower: measured[name] < low, higher: measured[name] > high}
        before = set(self._raised)
        for sign, is_shown in shown.items():
            step = math.log(DRIFTED / USUAL if is_shown else (1 - DRIFTED) / (1 - USUAL))
            self._evidence[sign] = min(max(self._evidence[sign] + step, 0.0), self._limit)
            if self._evidence[sign] == self._limit:
                self._raised.add(sign)
            elif not self._evidence[sign]:
                self._raised.discard(sign)
        return self.drift if self._raised - before else None


def _usual_range(name: str, values: list[float]) -> tuple[float, float]:
    low, middle, high = np.quantile(values, [TAIL, 0.5, 1 - TAIL]).tolist()
    if len(values) < 1 / TAIL:  # so few do not show their tails
        low, high = middle - 2 * (middle - low), middle + 2 * (high - middle)
    least = properties.least_change(name, middle)
    return min(low, middle - least), max(high, middle + least)
