"""The good images that a user brings to a trained model, to recalibrate or adapt it."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from offnorm.base import progress, text
from offnorm.base.errors import OffnormError
from offnorm.base.machine import side_by_side
from offnorm.calibration import passes, threshold_methods
from offnorm.calibration.observed import Observed
from offnorm.config.scoring import ThresholdSettings
from offnorm.data.splitting import MIN_IMAGES, stable_order
from offnorm.images import geometry
from offnorm.runtime.datasets.entries import Entry
from offnorm.runtime.model import prediction
from offnorm.runtime.model.card import DRIFT_IMAGES, Card
from offnorm.runtime.model.thresholds import Thresholds

MOST_LEFT_OUT = 1 / 3  # with more, the rest cannot be trusted to be good either
# An empty frame has less than these shares of the lowest that a training image had.
EMPTY_CONTRAST, EMPTY_DEVIATION = 0.25, 0.1
# Why an image is left out. A person's word overrules only the doubts.
EMPTY = "empty"
UNKNOWN_PRODUCT = "of no product that the model knows"
STANDS_OUT = "far above the others in score"
SPOTTED = "with a spot that no change of condition explains"
MARKED = "with a new mark at one place"
FOREIGN = "unlike anything that the model was trained on"
DOUBTS = {FOREIGN, STANDS_OUT, SPOTTED, MARKED}


@dataclasses.dataclass(frozen=True)
class NewImage:
    """A readable image that the model was not made from."""

    entry: Entry
    digest: str
    properties: dict[str, float]
    encoded: Callable[[], bytes]
    problem: str = ""  # why the model, as it is, cannot judge it


class Sieve:
    """The images of one update, and those that it leaves out because they do not look good."""

    def __init__(self, images: Sequence[NewImage], reference: Mapping[str, Sequence[float]], remedy: str = "") -> None:
        """`reference` has the card's properties. `remedy` is a further one, for when the update stops."""
        self._images, self._remedy, self._reasons = images, remedy, dict[str, str]()
        self.leave_out(images, [is_empty(image.properties, reference) for image in images], EMPTY)

    @property
    def kept(self) -> list[NewImage]:
        return [image for image in self._images if self.keeps(image)]

    def keeps(self, image: NewImage) -> bool:
        return image.digest not in self._reasons

    @property
    def left_out(self) -> int:
        return len(self._reasons)

    def leave_out(self, images: Sequence[NewImage], are_suspect: Sequence[bool] | np.ndarray, reason: str) -> None:
        """It stops the update if too many are left out by now."""
        for image, is_suspect in zip(images, are_suspect, strict=True):
            if is_suspect and not (image.entry.confirmed and reason in DOUBTS):
                self._reasons.setdefault(image.digest, reason)
        of_these = sum(image.digest in self._reasons for image in images)
        if self.left_out > MOST_LEFT_OUT * len(self._images) or len(self.kept) < MIN_IMAGES:
            raise self._stop(len(self._images))
        if of_these > MOST_LEFT_OUT * len(images):  # of a sample
            raise self._stop(len(images) + self.left_out - of_these)

    def leave_out_each(self, images: Sequence[NewImage], problems: Sequence[str]) -> None:
        """Those that have a problem, each for its own."""
        for problem in set(problems) - {""}:
            self.leave_out(images, [own == problem for own in problems], problem)

    def update(self, images: Sequence[NewImage]) -> None:
        """These take the places of those with the same pixels."""
        self._images = list({image.digest: image for image in [*self._images, *images]}.values())

    def tell(self) -> None:
        if self._reasons:
            progress.warn(f"Left out {text.count(self.left_out, 'image')} as not good: {self._named(self.left_out)}.")

    def _stop(self, among: int) -> OffnormError:
        can_confirm = DOUBTS & set(self._reasons.values())
        remedy = "Give good images alone" + (" or, if you have checked these, add --confirmed." if can_confirm else ".")
        return OffnormError(
            f"{self.left_out:,} of {among:,} images do not look good, so nothing was written: {self._named(10)}. "
            f"{remedy} {self._remedy}".strip()
        )

    def _named(self, most: int) -> str:
        """Such as `a.png, b.png (empty); c.png (far above the others in score)`."""
        names: dict[str, list[str]] = {}
        for image in sorted(self._images, key=lambda image: image.entry.name):
            if reason := self._reasons.get(image.digest):
                names.setdefault(reason, []).append(text.printable(image.entry.name))
        return "; ".join(f"{text.some(own, most)} ({reason})" for reason, own in names.items())


def is_empty(measured: Mapping[str, float], reference: Mapping[str, Sequence[float]]) -> bool:
    """Whether an image is far plainer than any training image. A black frame has contrast, if only in its noise."""
    if not reference.get("contrast"):
        return False
    deviations = np.abs(np.multiply(reference["contrast"], reference["brightness"]))
    is_flat = measured["contrast"] < EMPTY_CONTRAST * min(reference["contrast"])
    return bool(is_flat or abs(measured["contrast"] * measured["brightness"]) < EMPTY_DEVIATION * deviations.min())


def read(entries: Sequence[Entry], card: Card, seen: Collection[str], work: str) -> list[NewImage]:
    """The different ones that are not among the digests `seen`, shuffled. `work` is as in "Recalibration"."""
    known, found = set(seen), list(side_by_side(lambda entry: _read(entry, card), entries))
    images = [image for image in found if isinstance(image, NewImage)]
    if skipped := [problem for problem in found if isinstance(problem, str)]:
        progress.warn(f"Skipped {text.some(skipped, 10)}.")
    repeated = [text.printable(image.entry.name) for image in images if image.digest in known]
    fresh = {image.digest: image for image in images if image.digest not in known}
    if len(fresh) < MIN_IMAGES:
        reason = f" The model was trained on {len(repeated):,} others, which do not count." if repeated else ""
        raise OffnormError(
            f"{work} needs {MIN_IMAGES} different normal images, and found {len(fresh)}.{reason} Add more."
        )
    if repeated:
        progress.warn(
            f"Left out {text.count(len(repeated), 'image')} that the model was trained on, since such images score "
            f"too low: {text.some(repeated)}."
        )
    return sorted(fresh.values(), key=lambda image: stable_order(image.digest, 0))


def errors_of_each(
    images: Sequence[NewImage], reconstructing: passes.Reconstructing, done: int = 0, total: int = 0
) -> list[passes.Arrays]:
    """By the books as they are. `done` and `total` are for the progress bar."""
    found = []
    for one in side_by_side(lambda one: reconstructing.errors_of(reconstructing.decode(one.encoded()), None), images):
        found.append(one)
        progress.advance("scoring", done + len(found), total or len(images))
    return found


def thresholds_from(normal: Observed, settings: ThresholdSettings, before: Thresholds) -> Thresholds:
    """A product with too few of these images for any threshold keeps its old calibration."""
    chosen = threshold_methods.choose(settings, normal, products=list(before.products))
    scarce = scarce_products([image.product for image in normal.images], before)
    for name, own in before.products.items():
        if name in scarce:
            chosen.products[name] = own.at_rate(settings.false_alarm_rate, settings.confidence)
            progress.say(f"Too few images show the product {name}, so it keeps its old calibration images.")
    return chosen


def scarce_products(shown: Sequence[str], known: Thresholds) -> list[str]:
    """Those of which too few images are `shown` for any threshold."""
    return [name for name in known.products if shown.count(name) < MIN_IMAGES]


def drift_reference(images: Sequence[NewImage]) -> dict[str, list[float]]:
    """Their properties, as a card holds them."""
    return {name: [image.properties[name] for image in images[:DRIFT_IMAGES]] for name in images[0].properties}


def encoded(path: str, card: Card) -> bytes:
    """A readable image as that model takes it."""
    picture = prediction.prepare(path, card).picture
    if picture is None:
        raise OffnormError(f"{path} has changed, and can no longer be read. Run the command again.")
    return picture.encoded()


def _read(entry: Entry, card: Card) -> NewImage | str:
    """The image, or why there is none."""
    found, picture, _ = prediction.prepare(entry.path, card)
    if picture is None or picture.unread:
        return f"{entry.path} ({found.error})"
    if card.frame.part and (reason := geometry.why_unseen(picture.encoded(), card.frame)):
        return f"{entry.path} ({reason})"
    as_bytes = functools.partial(encoded, entry.path, card)
    return NewImage(entry, picture.digest(), found.properties, as_bytes, found.error or "")
