"""Reading judged images, and taking a close look at them with more or less of what is harmless forgiven."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TypeVar

import numpy as np
import tensorflow as tf

from offnorm.base import digests, progress, text
from offnorm.base.errors import OffnormError, UnreadableError
from offnorm.base.machine import side_by_side
from offnorm.calibration import passes
from offnorm.export.saved_model.parts import Parts
from offnorm.images import geometry
from offnorm.reconstructors import descriptors
from offnorm.reconstructors.descriptors import ADDED, FEATURES, Named
from offnorm.runtime.datasets.entries import Entry
from offnorm.runtime.images import masks
from offnorm.runtime.images.picture import Picture
from offnorm.runtime.model import card, prediction
from offnorm.runtime.model.frame import Frame
from offnorm.scoring import image_graph, naming
from offnorm.scoring.harmless import Harmless
from offnorm.scoring.lesson import Lesson
from offnorm.scoring.usual import Usual
from offnorm.updating import normals
from offnorm.updating.inspecting import Inspector

Result = TypeVar("Result")


@dataclasses.dataclass(frozen=True)
class Given:
    """A verdict on an image that the model can inspect."""

    entry: Entry
    digest: str
    size: tuple[int, int]
    encoded: Callable[[], bytes]


@dataclasses.dataclass(frozen=True)
class Examined:
    """An image's errors, and its worst spot."""

    found: passes.Arrays
    score: float  # the plain one
    heat: np.ndarray  # [rows, columns]
    spot: tuple[int, int]
    look: np.ndarray


def owner_of(digest: str) -> int:
    """An image's number in a `Bank`."""
    return int(digests.key_of(digest, length=15), 16)


class _WithFeatures(Lesson):
    @property
    def maps(self) -> list[str]:
        return [*super().maps, FEATURES]

    def on_tiles(self, outputs: Named) -> Named:
        return super().on_tiles(outputs) | {FEATURES: descriptors.by_cell(outputs)}


class Examiner:
    """A model's reconstructor, with that forgiven which `harmless` holds."""

    def __init__(self, parts: Parts, usual: Usual, plain: passes.Judge, harmless: Harmless) -> None:
        def examine(image: tf.Tensor, without: tf.Tensor) -> Named:
            lesson = _WithFeatures(harmless=dataclasses.replace(harmless, without=without), usual=usual)
            return image_graph.reconstruct(parts.trained, image, None, lesson)

        specs = [tf.TensorSpec([None, None, 3]), tf.TensorSpec([None], tf.int64)]
        self._examine = tf.function(examine, specs, autograph=False)
        self.parts, self.usual, self.plain, self.harmless = parts, usual, plain, harmless

    @classmethod
    def of(cls, parts: Parts) -> "Examiner":
        """It forgives nothing."""
        assert parts.record is not None
        books = descriptors.grids(parts.trained.graph.reconstruct.structured_outputs)
        views = [parts.trained.adaptable[f"{book}.entries"].numpy() for book in books]
        usual = Usual.of(parts.record[descriptors.PROFILE], parts.distribution.mean.shape[-1], views)
        plain = passes.Judge(dataclasses.replace(parts.distribution, lesson=Lesson()), parts.trained.frame)
        return cls(parts, usual, plain, Harmless())

    def forgiving(self, harmless: Harmless, usual: Usual | None = None) -> "Examiner":
        is_empty = not (harmless.marks or harmless.conditions)
        return self if is_empty else Examiner(self.parts, usual or self.usual, self.plain, harmless)

    def inspector(self, parts: Parts) -> Inspector:
        """For parts whose lesson forgives what this does."""
        return Inspector.of_parts(parts, lambda image, _: self.errors_of(image))

    def decode(self, given: Given) -> np.ndarray:
        return np.asarray(geometry.decode(tf.constant(given.encoded()), self.parts.trained.frame))

    def errors_of(self, image: np.ndarray, without: Collection[int] = ()) -> passes.Arrays:
        """Of decoded RGB, with its features. `without` has the owners in `harmless` that must not count."""
        found = self._examine(image, np.array(list(without), np.int64))
        return {name: value.numpy() for name, value in found.items()}

    def heat_of(self, found: passes.Arrays) -> np.ndarray:
        return np.asarray(self.usual.heat(found["errors"]))

    def __call__(self, given: Given, without: Collection[int] = ()) -> Examined:
        found = self.errors_of(self.decode(given), without)
        heat = self.heat_of(found)
        where_marked = heat + 1e3 * _marked(given, heat.shape, self.parts.trained.frame)
        spot = divmod(int(where_marked.argmax()), heat.shape[1])
        kept = {name: value for name, value in found.items() if name not in ADDED}
        return Examined(kept, self.plain(kept)[0], heat, spot, naming.look_at(found[FEATURES], heat, spot))


def _marked(given: Given, cells: tuple[int, ...], frame: Frame) -> np.ndarray:
    """The cells that a bad verdict's mask touches. A mask only helps to find the defect, so none is needed."""
    marked = np.zeros(cells, bool)
    if given.entry.anomalous and given.entry.mask and not given.entry.marks:
        try:
            mask = geometry.mask_as_seen(masks.read(given.entry.mask), given.encoded(), frame)
        except UnreadableError as error:
            raise OffnormError(f"Cannot use the mask {given.entry.mask}: {error}. Mend it, or remove it.") from error
        rows, columns = (np.argwhere(mask) * cells // mask.shape).T
        marked[rows, columns] = True
    return marked


def for_each(what: str, work: Callable[[Given], Result], images: Sequence[Given]) -> dict[str, Result]:
    """By digest. `what` is for the progress bar."""
    results = {}
    for given, result in zip(images, side_by_side(work, images), strict=True):
        results[given.digest] = result
        progress.advance(what, len(results), len(images))
    return results


def read(entries: Sequence[Entry], model_card: card.Card) -> tuple[list[Given], set[str]]:
    """Each different image that can be used, and the digests of those that are judged both good and bad."""

    def one(entry: Entry) -> Given | str:
        found, picture, _ = prediction.prepare(entry.path, model_card)
        if picture is None or found.error:  # which the model rejects, whatever it learns
            return f"{text.printable(entry.path)} ({found.error})"
        if model_card.frame.part and (reason := geometry.why_unseen(picture.encoded(), model_card.frame)):
            return f"{text.printable(entry.path)} ({reason})"
        if not entry.anomalous and _is_empty(picture, found.properties, model_card):
            return f"{text.printable(entry.path)} (judged good, but empty: every empty frame would then pass)"
        return Given(entry, picture.digest(), picture.size, functools.partial(normals.encoded, entry.path, model_card))

    by_digest: dict[str, list[Given]] = {}
    skipped = []
    for done, given in enumerate(side_by_side(one, entries), 1):
        progress.advance("reading", done, len(entries))
        if isinstance(given, str):
            skipped.append(given)
        else:
            by_digest.setdefault(given.digest, []).append(given)
    usable = []
    for copies in by_digest.values():
        if len({given.entry.anomalous for given in copies}) == 1:
            usable.append(copies[0])
        else:
            skipped.append(f"{' and '.join(_names(copies))} (one image, judged both good and bad)")
    if not usable:
        reason = f" Cannot use {text.some(skipped)}." if skipped else ""
        raise OffnormError(f"There is no verdict to learn from.{reason} Judge some images as good or bad.")
    if skipped:
        progress.warn(f"Skipped {text.some(skipped, 10)}.")
    return usable, by_digest.keys() - {given.digest for given in usable}


def _names(images: Iterable[Given]) -> list[str]:
    return [text.printable(given.entry.name) for given in images]


def _is_empty(picture: Picture, measured: dict[str, float], model_card: card.Card) -> bool:
    """As a whole, or within the model's region, whatever lies around that."""
    looks = [measured]
    if (region := model_card.frame.roi) and not model_card.frame.part:
        inside = picture.opaque()[masks.resize(region.mask, picture.size)].mean(-1) / picture.white
        if inside.size and inside.mean() > 0:
            looks.append({"brightness": float(inside.mean()), "contrast": float(inside.std() / inside.mean())})
    return any(normals.is_empty(look, model_card.properties) for look in looks)
