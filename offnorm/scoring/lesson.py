"""All that verdicts have taught a model: what is harmless, which defects to look for, and what they are called."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import safetensors.numpy
import tensorflow as tf
from scipy.spatial import distance

from offnorm.base import files
from offnorm.base.robust import robust_scale
from offnorm.migrations.stored import Stored
from offnorm.reconstructors import descriptors
from offnorm.reconstructors.descriptors import ALLOWED, FITS, SUMMARY, Named
from offnorm.runtime.model.regions import names_output
from offnorm.scoring.harmless import Bank, Harmless
from offnorm.scoring.naming import Namer
from offnorm.scoring.usual import Usual

ARRAYS = "lesson.safetensors"
PEAKS = "peaks"  # the name of `peaks_of`'s result among an image's descriptors
KINDS = names_output("kind")
BANKS = ("marks", "conditions", "ordinary")
GRID = 16
REACH = 0.5  # of the way to the nearest other image
SAME_IMAGE = 0.1  # in usual distances between neighbouring normal images
LEAST_REACH = 1e-4  # rounding must not put an image out of its own reach
# A confirmed image may lie so many deviations higher, and a share more, as after another decoder or in lower precision.
SCORE_SLACK, PEAK_SLACK, SLACK_SHARE = 1.0, 1.5, 0.1
Arrays = dict[str, np.ndarray]
Described = Mapping[str, Any]  # each descriptor by its name, as [width] or [images, width]


def peaks_of(distances: tf.Tensor, size: tuple[int, int]) -> tf.Tensor:
    """A map of that size -> the highest value in each cell of a coarse grid, as [cells]."""
    cell = [math.ceil(side / GRID) for side in size]
    return tf.reshape(tf.nn.max_pool2d(tf.reshape(distances, [1, *size, 1]), cell, cell, "SAME"), [-1])


@dataclasses.dataclass(frozen=True)
class Head:
    """Linear in one descriptor. It adds to the score what it has above 0."""

    direction: np.ndarray  # [width]
    offset: np.ndarray  # []

    def __call__(self, descriptor: Any) -> tf.Tensor:
        # No matrix product, which a converter might quantise.
        return tf.maximum(tf.reduce_sum(tf.cast(descriptor, tf.float32) * self.direction, -1) + self.offset, 0.0)

    def recentred(self, new: np.ndarray, old: np.ndarray | None) -> "Head":
        """So that good images with the descriptors `new` lie where the `old` ones lay or, lacking those, below 0."""
        centre, spread = robust_scale(new @ self.direction + self.offset)
        wanted = min(centre, -spread) if old is None else np.median(old @ self.direction + self.offset)
        return Head(self.direction, np.array(self.offset + wanted - centre, np.float32))


@dataclasses.dataclass(frozen=True)
class Confirmed:
    """Good images that pass. A small defect hardly moves a summary, so an image must be no worse anywhere, too."""

    summaries: np.ndarray  # [images, width]
    reaches: np.ndarray  # [images]: how far from the summary an image still counts as this one
    highest_scores: np.ndarray  # [images], plain ones
    highest_peaks: np.ndarray  # [images, cells]
    passing: np.ndarray  # []: the highest score that such an image gets

    @classmethod
    def of(cls, good: Arrays, scores: np.ndarray, normal: np.ndarray, bad: np.ndarray, passing: float) -> "Confirmed":
        """From descriptors and plain scores. The summaries `normal` and `bad` stay out of reach."""
        between = distance.cdist(normal, normal)
        np.fill_diagonal(between, np.inf)
        usual = np.median(between.min(1)) if len(normal) > 1 else 0.0
        to_normal = distance.cdist(good[SUMMARY], normal)
        to_normal[to_normal < SAME_IMAGE * usual] = usual
        to_nearest = np.hstack([to_normal, distance.cdist(good[SUMMARY], bad)]).min(1, initial=usual)
        fields = (
            good[SUMMARY],
            np.maximum(REACH * to_nearest, LEAST_REACH),
            scores + SCORE_SLACK + SLACK_SHARE * np.abs(scores),
            good[PEAKS] + PEAK_SLACK + SLACK_SHARE * np.abs(good[PEAKS]),
            passing,
        )
        return cls(*(np.array(values, np.float32, order="C") for values in fields))

    def includes(self, score: Any, described: Described) -> tf.Tensor:
        """Whether an image with this plain score is one of them."""
        return tf.reduce_max(tf.cast(self.matches(score, described), tf.float32), -1) > 0

    def matches(self, score: Any, described: Described) -> tf.Tensor:
        """The same for each of them."""
        summary, peaks = (tf.expand_dims(described[name], -2) for name in (SUMMARY, PEAKS))
        is_near = tf.reduce_sum(tf.square(summary - self.summaries), -1) <= self.reaches**2
        excess = tf.maximum(
            tf.reduce_max(peaks - self.highest_peaks, -1), tf.expand_dims(score, -1) - self.highest_scores
        )
        return is_near & (excess <= 0)


class _Contents(Stored):
    FILE: ClassVar[str] = "lesson.json"

    parts: list[str]
    kinds: list[str] = []


@dataclasses.dataclass(frozen=True)
class Lesson:
    """It forgives errors, and then turns the plain score that they give into the model's. An empty one does neither."""

    heads: dict[str, Head] = dataclasses.field(default_factory=dict)  # by the descriptor that each reads
    confirmed: Confirmed | None = None
    harmless: Harmless = dataclasses.field(default_factory=Harmless)
    namer: Namer | None = None
    usual: Usual | None = None  # which those two need

    @property
    def maps(self) -> list[str]:
        """The names of those that `on_tiles` adds."""
        allows = self.harmless.marks and self.harmless.marks.allowances.size
        return [name for name, is_added in ((ALLOWED, allows), (FITS, self.namer)) if is_added]

    @property
    def names(self) -> dict[str, list[str]]:
        """As on a card."""
        return {"kind": self.namer.words} if self.namer else {}

    def on_tiles(self, outputs: Named) -> Named:
        """A reconstructor's outputs, as the lesson changes them."""
        if not self.usual:
            return outputs
        found = self.harmless.on_tiles(outputs, self.usual)
        if self.namer:
            return found | {FITS: self.namer.fits(descriptors.by_cell(outputs), found["errors"], self.usual)}
        return found

    def on_image(self, found: Named, cells: list[int]) -> Named:
        """The same once the tiles are joined. It adds the map of kinds, with those rows and columns."""
        if not self.usual:
            return found
        kinds = {KINDS: self.namer.named(tf.image.resize(found[FITS], cells))} if self.namer else {}
        return self.harmless.on_image(found, self.usual) | kinds

    @property
    def reads(self) -> set[str]:
        """The descriptors that it needs of the reconstructor."""
        return {*self.heads, SUMMARY} if self.confirmed else set(self.heads)

    def __call__(self, score: Any, described: Described) -> tf.Tensor:
        """For one image in a graph, or for many."""
        lifted = sum((head(described[name]) for name, head in self.heads.items()), score)
        if not self.confirmed:
            return lifted
        is_confirmed = self.confirmed.includes(score, described)
        return tf.where(is_confirmed, tf.minimum(lifted, self.confirmed.passing), lifted)

    def lift(self, described: Described) -> np.ndarray:
        """What the heads add to each image's score."""
        return np.asarray(Lesson(self.heads)(np.zeros(len(described[SUMMARY]), np.float32), described))

    def recentred(self, new: Described, old: Described | None) -> "Lesson":
        """For a new condition, which moves all descriptors, and so would lift every image or deafen a head."""
        heads = {name: head.recentred(new[name], old[name] if old else None) for name, head in self.heads.items()}
        return dataclasses.replace(self, heads=heads)

    def without_conditions(self) -> "Lesson":
        """For a model that is given another condition in their place."""
        return dataclasses.replace(self, harmless=Harmless(self.harmless.marks))

    def save(self, folder: str) -> None:
        named = {"confirmed": self.confirmed, "usual": self.usual, "namer": self.namer}
        named |= {name: getattr(self.harmless, name) for name in BANKS}
        if parts := self.heads | {part: own for part, own in named.items() if own}:
            fields = ((f"{part}/{name}", value) for part, own in parts.items() for name, value in vars(own).items())
            arrays = {key: value for key, value in fields if isinstance(value, np.ndarray)}
            files.write(files.join(folder, ARRAYS), safetensors.numpy.save(arrays))
            _Contents(parts=list(parts), kinds=list(self.namer.kinds) if self.namer else []).save(folder)

    @classmethod
    def load(cls, folder: str) -> "Lesson":
        """An empty one, if the folder has none."""
        if not _Contents.is_in(folder):
            return cls()
        contents = _Contents.load(folder)
        parts: dict[str, Arrays] = {part: {} for part in contents.parts}
        for key, array in safetensors.numpy.load(files.read(files.join(folder, ARRAYS))).items():
            part, name = key.split("/")
            parts[part][name] = array
        return cls(
            {name: Head(**arrays) for name, arrays in parts.items() if name in descriptors.DESCRIPTORS},
            Confirmed(**parts["confirmed"]) if "confirmed" in parts else None,
            Harmless(**{name: Bank(**parts[name]) for name in BANKS if name in parts}),
            Namer(contents.kinds, **parts["namer"]) if contents.kinds else None,
            Usual(**parts["usual"]) if "usual" in parts else None,
        )
