"""The guard that every update passes: what it does to thresholds and painted defects, and whether it blinds."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from offnorm.base.errors import OffnormError
from offnorm.calibration import sensitivity
from offnorm.calibration.sensitivity import PAINTED
from offnorm.runtime.images import masks
from offnorm.runtime.model.thresholds import Sensitivity, Thresholds
from offnorm.updating import suspects
from offnorm.updating.inspecting import Inspector

WIDER = 2  # times the width from which the old model found defects: those are the ones that must still be found
STRONGEST = 2.0  # times the usual contrast, which makes up for a width that the image has no room for
MODEST = 1.5  # times the reach of good images' scores: a threshold that is estimated from a few lies beyond them
LEAST_KEPT, LEAST_KEPT_IF_MODEST = 0.5, 0.2  # of all of them, and of those that the old model finds
CANVASES = 8  # of each product
EMPTY_FRAMES = {"black": 0.0, "white": 1.0}


@dataclasses.dataclass(frozen=True)
class Effect:
    """What an update does to a model."""

    old: Thresholds
    new: Thresholds
    before: Sensitivity | None  # None if the old model has none on record, and rejects these images as they are
    after: Sensitivity

    def describe(self) -> str:
        lines = [
            f"The threshold{_of(name)} was {self.old.of(name).image:.2f}, and is now {self.new.of(name).image:.2f}."
            for name in self.new.products or [""]
        ]
        earlier = ""
        if self.before:
            found = "found from" if self.before.found else "not found even at"
            earlier = f" Before, they were {found} {self.before.width} px."
        return "\n".join([*lines, self.after.describe() + earlier])


class Canvas(NamedTuple):
    """A good image to paint on."""

    encoded: Callable[[], bytes]
    product: str = ""
    fold: int | None = None  # that the new model must do without, since it has learned this image


class _Trial:
    """One model before painted defects."""

    def __init__(self, model: Inspector, lamp: float) -> None:
        self.model, self._lamp = model, lamp
        self.decode = functools.lru_cache(CANVASES)(lambda canvas: model.decode(canvas.encoded()))
        self.passes = functools.cache(lambda canvas: not model(self.decode(canvas), canvas.fold).rejected)

    def finds(self, painted: np.ndarray, canvas: Canvas, strength: float = 1.0) -> bool:
        """On an image that is rejected anyway, the defect itself must be outlined."""
        plain = self.decode(canvas)
        verdict = self.model(np.clip(plain + strength * self._lamp * (painted - plain), 0, 1), canvas.fold)
        if not verdict.rejected or self.passes(canvas):
            return verdict.rejected
        defect = (np.abs(painted - plain) > 0).any(-1)
        return bool((masks.resize(verdict.outlined, defect.shape) & defect).any())

    def smallest(self, canvases: Sequence[Canvas]) -> Sensitivity:
        return sensitivity.measure(canvases, self.decode, self.finds, self.model.frame, self.model.region)

    def count(self, canvases: Sequence[Canvas], width: int, strength: float) -> int:
        """How many it finds of `PAINTED` defects of that width."""
        finds = functools.partial(self.finds, strength=strength)
        return sum(
            sensitivity.tried(canvases, self.decode, finds, width, self.model.region, self.model.frame.cut_scale)
        )


def check(old: Inspector, new: Inspector, images: Sequence[Canvas], remedy: str, picked: bool = False) -> Effect:
    """Paints defects on `images`, and raises if the new model misses most of those that it should find.

    Images that were `picked` for their scores do not compare with those of the old model's record.
    """
    # A defect is as much dimmer as its lamp, and would otherwise gain contrast when the model undoes that.
    lamp = min(1.0, float(np.exp(-np.mean(new.frame.light.centre)))) if new.frame.light else 1.0
    then, now = _Trial(old, lamp), _Trial(new, lamp)
    by_product = _canvases(images, now)
    canvases = [own[turn] for turn in range(CANVASES) for own in by_product.values() if turn < len(own)]
    before = None if picked else old.thresholds.sensitivity
    if not before and (picked or np.mean([then.passes(canvas) for canvas in canvases]) >= 0.5):
        before = then.smallest(canvases)
    effect = Effect(old.thresholds, new.thresholds, before, now.smallest(canvases))

    def refusal(product: str, loss: str) -> OffnormError:
        was, would_be = old.thresholds.of(product).image, new.thresholds.of(product).image
        return OffnormError(
            f"This update would blind the model, so nothing was written: the threshold{_of(product)} would go from "
            f"{was:.2f} to {would_be:.2f}, and {loss}. {remedy}"
        )

    widest = sensitivity.widths(new.frame.typical)[-1]
    wanted = WIDER * (before.width if before else widest)
    width = min(wanted, widest)
    # A model that was not made to find such defects, as for tissue, rejects them only on images that are near its
    # threshold. Verdicts pardon just those, and then nothing is lost.
    is_telling = not picked or old.thresholds.sensitivity or (before and before.found)
    if is_telling and (len(by_product) > 1 or not effect.after.found or effect.after.width > width):
        for product, own in by_product.items():
            # A modest threshold may cost faint defects, as any calibration on few images does.
            usual = old.thresholds.of(product).scores
            is_modest = new.thresholds.of(product).image <= np.median(usual) + MODEST * suspects.reach(usual)
            strength = STRONGEST if is_modest else min(wanted / width, STRONGEST)
            least, kept = LEAST_KEPT_IF_MODEST if is_modest else LEAST_KEPT, now.count(own, width, strength)
            if kept < least * PAINTED and kept < least * then.count(own, width, strength):
                raise refusal(product, f"only {kept} of {PAINTED} painted defects {width} px wide would be found")
    for colour, level in EMPTY_FRAMES.items():
        frame = np.full((*new.frame.typical, 3), level, np.float32)
        if not new(frame).rejected and old(frame).rejected:
            raise refusal("", f"an empty {colour} frame would pass")
    return effect


def _canvases(images: Sequence[Canvas], trial: _Trial) -> dict[str, list[Canvas]]:
    """The first few of each product: those of them that the model passes, if there are any."""
    products = sorted({image.product for image in images})
    first = {name: [image for image in images if image.product == name][:CANVASES] for name in products}
    return {name: list(filter(trial.passes, own)) or own for name, own in first.items()}


def _of(product: str) -> str:
    return f" of {product}" if product else ""
