"""Thresholds as a model stores them, and what they promise."""

import math
from typing import ClassVar

import numpy as np
import pydantic

from ...base import text
from ...migrations.stored import Stored
from . import estimates
from .conformal import ROUNDING, block_weights, conformal, conformal_rank, images_needed, p_value, rate_quantile

FEW = 60  # blocks; with fewer, a threshold for the usual rates is one of the two or three highest scores
LEAST_FOR_A_BULK = 10  # scores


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
    wanted: float | None = None  # the width that the user asked for
    depth: float | None = None  # for measured images: how far a defect's values differ from what it covers

    def describe(self, mpp: float | None = None) -> str:
        """`mpp` is the size of a pixel in µm, where it is known."""
        defects = "defects" if self.depth is None else f"defects that differ by {self.depth:.2g} in the images' unit"
        width = f"{self.width} px"
        if mpp:
            width_mm = self.width * mpp / 1000
            width += f" ({width_mm:.3g} mm, or {math.pi / 4 * width_mm**2:.3g} mm² for a spot)"
        if self.found:
            return f"Painted {defects} are found nine times in ten from a width of {width}."
        return f"Even at a width of {width}, painted {defects} are found less than nine times in ten."


class Thresholds(Stored):
    """A model's two thresholds, and the scores that its p-values come from."""

    FILE: ClassVar[str] = "thresholds.json"

    settings: ThresholdRule
    image: float
    pixel: float
    scores: list[float]  # of the normal calibration images, ascending
    peaks: list[float] = []  # of those images' maps, where they are not the scores
    blocks: list[int] = []  # of each score: an image with its changed copy, or a group. Empty if each stands alone
    grouped: bool = False  # whether the blocks are the user's groups
    cross_fitted: int = 0  # how many scores are of training images, from a codebook without them
    copies: int = 0  # how many of those are of changed copies
    left_out: int = 0  # images that were taken for defective, and have no score here
    rank: int | None = None  # set where the threshold is one of the scores, and so carries the guarantee
    sensitivity: Sensitivity | None = None
    shift: float | None = None  # for a copy in lower precision: what was added to the scores and thresholds
    products: dict[str, "Thresholds"] = {}  # in the order of the model's `product_index`

    def of(self, product: str | None) -> "Thresholds":
        """Those that judge an image of this product."""
        return self.products.get(product or "", self)

    @property
    def independent(self) -> int:
        """The number of blocks."""
        return len(set(self.blocks)) or len(self.scores)

    @property
    def has_too_few_groups(self) -> bool:
        rule = self.settings
        return self.grouped and self.independent < images_needed(rule.false_alarm_rate, rule.confidence)

    @property
    def weights(self) -> np.ndarray:
        """Of each score. Too few groups still count equally, but as if their images were independent."""
        weights = block_weights(self.blocks or range(len(self.scores)))
        return weights * len(weights) / self.independent if self.has_too_few_groups else weights

    def p_value(self, score: float) -> float:
        """The share of normal images that score as high. A score that is not a number lies above all."""
        weights = self.weights
        return float(p_value(weights[np.array(self.scores, np.float32) >= np.float32(score)].sum(), weights.sum()))

    def at_rate(self, rate: float, confidence: float | None = None) -> "Thresholds":
        """Conformal thresholds from the same scores. A pixel threshold that follows no score or peak stays."""
        rule = ThresholdRule(false_alarm_rate=rate, confidence=confidence)
        products = {name: own.at_rate(rate, confidence) for name, own in self.products.items()}
        new = self.model_copy(update={"settings": rule, "products": products, "sensitivity": None})

        def cut(values: list[float]) -> float:
            return float(np.float32(new._cut(np.array(values), np.ones(len(values), bool))))

        new.image = cut(self.scores)
        if self.peaks:
            new.pixel = cut(self.peaks)
        elif self.pixel == self.image:
            new.pixel = new.image
        rank = conformal_rank(self.independent, rate, confidence)
        below = math.ceil(new.weights[np.array(self.scores, np.float32) <= new.image].sum() - ROUNDING)
        new.rank = max(1, min(rank, below)) if rank <= self.independent else None
        return new

    def _cut(self, values: np.ndarray, among: np.ndarray) -> float:
        """The threshold that the chosen ones of `values` set. Where it carries no guarantee, no odd part may set it."""
        rule, values, weights = self.settings, values[among], self.weights[among]
        by_rank = conformal(values, rule.false_alarm_rate, rule.confidence, weights)
        is_few = self.has_too_few_groups or (self.cross_fitted and self.independent < FEW)
        if rule.confidence or not is_few or len(values) < LEAST_FOR_A_BULK:
            return by_rank
        blocks = np.array(self.blocks or range(len(self.scores)))[among]
        worth = estimates.independent_scores(values, blocks)
        if self.has_too_few_groups and worth < images_needed(rule.false_alarm_rate):
            # Books that lack one of so few parts give higher scores than the full ones will, which is allowance enough.
            allowed_for = math.inf if self.cross_fitted else worth
            return estimates.from_the_bulk(values, weights, allowed_for, rule.false_alarm_rate)
        # Half the rate leaves room for a longer tail than the curve's.
        return min(by_rank, estimates.from_the_bulk(values, weights, worth, rule.false_alarm_rate / 2))

    @property
    def expected_range(self) -> tuple[float, float] | None:
        """Where the true false-alarm rate lies for nine calibration sets in ten."""
        if self.rank is None:
            return None
        return rate_quantile(self.independent, self.rank, 0.05), rate_quantile(self.independent, self.rank, 0.95)

    def group_rates(self) -> list[float]:
        """Each group's false-alarm rate at the threshold that the other groups would set."""
        scores, blocks = np.array(self.scores), np.array(self.blocks)
        each = [blocks == block for block in np.unique(blocks)] if self.independent > 1 else []
        return [float(np.mean(scores[own] > self._cut(scores, ~own))) for own in each]

    def describe(self) -> str:
        """What the user may expect, in a sentence or two. It says `at most` only where that is a theorem."""
        rule = self.settings
        if self.products:
            lines = [f"  {name}: threshold {own.image:.2f}. {own.describe()}" for name, own in self.products.items()]
            return "\n".join([f"Each of the {len(lines)} products has its own threshold.", *lines])
        if rule.method == "sigma":
            return f"The threshold is {rule.sigmas:g} deviations above the normal mean; it promises no rate."
        if rule.method == "supervised":
            return f"The threshold has the best F{rule.beta:g} on the labelled images; it promises no rate."
        promise = self._promise(*self.expected_range) if self.expected_range else self._estimate()
        if not self.left_out:
            return promise
        share = self.left_out / (self._images + self.left_out)
        return (
            f"{promise} Calibration left out {text.count(self.left_out, 'image')} as defective; "
            f"if they are good, add up to {share:.1%}."
        )

    @property
    def _images(self) -> int:
        return len(self.scores) - self.copies

    def _promise(self, low: float, high: float) -> str:
        rule = self.settings
        is_theorem = not self.cross_fitted and not self.left_out and self.shift is None
        held = f"with {100 * rule.confidence:g}% confidence" if rule.confidence else "on average"
        source = f"{self._images:,} calibration images"
        source += f" in {self.independent:,} groups" if self.grouped else ""
        expected = f"{low:.1%} to {high:.1%} on images like these"
        if self.grouped:
            expected = f"up to {high:.1%} over many new groups, and more on some"
        return (
            f"False alarms are {'at most' if is_theorem else 'about'} {100 * rule.false_alarm_rate:g}% {held} "
            f"({source}); expect {expected}."
        )

    def _estimate(self) -> str:
        rule = self.settings
        source = text.count(self.independent, "calibration group" if self.grouped else "calibration image")
        estimate = (
            f"The false-alarm rate of {100 * rule.false_alarm_rate:g}% is only an estimate: {source} "
            f"{'is' if self.independent == 1 else 'are'} too few. "
            f"{images_needed(rule.false_alarm_rate, rule.confidence):,} would guarantee it."
        )
        if not self.grouped:
            return estimate
        if rates := self.group_rates():
            worth = round(estimates.independent_scores(np.array(self.scores), np.array(self.blocks)))
            rank = min(worth, conformal_rank(worth, rule.false_alarm_rate))
            return (
                f"{estimate} Expect up to {rate_quantile(worth, rank, 0.95):.0%} over many new groups. "
                f"Taken in turn as new, the groups had {min(rates):.0%} to {max(rates):.0%}."
            )
        return f"{estimate} One group cannot show how far others differ, so a new one may have far more."
