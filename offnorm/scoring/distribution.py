"""The distribution of errors on normal images, and the map and score that follow from it."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar, Literal

import numpy as np
import pydantic
import safetensors.numpy
import tensorflow as tf

from offnorm.base import files
from offnorm.images.filters import blur
from offnorm.migrations.stored import Stored
from offnorm.reconstructors.base import TERM_MAPS, ChannelRule, Term
from offnorm.runtime.model.frame import Frame
from offnorm.scoring.evidence import SURFACE, Evidence, soft_maximum
from offnorm.scoring.lesson import Lesson, peaks_of
from offnorm.scoring.scaling import Scaling

ARRAYS = "distribution.safetensors"
KNEE = 1.0  # in deviations: how much of the map's top is bent toward the score
NEARBY = 3  # cells to each side
NEVER = 1e3  # taken off the surprise of an error whose weight is 0
SCORE_CELL = 4  # pixels between the map's samples that the score is taken from
Named = dict[str, tf.Tensor]


class ScoreRule(pydantic.BaseModel):
    """How distances become a score: the record of those `distribution.*` settings that scoring needs."""

    blur: float = 0.0
    top_share: float = 0.01
    map_gains: list[float] = []  # on each channel, for the map alone. A stored rule may have them; fitting sets none
    background: float = 0.0
    surround: float = 0.0
    combine: Literal["mean", "soft_maximum"] = "mean"
    diffuse_weights: list[float] = []  # one for each whole-image error
    terms: list[Term] = []  # what each of them is, where the reconstructor has said so


class Fit(Stored):
    """All of a distribution but its arrays."""

    FILE: ClassVar[str] = "distribution.json"

    rule: ScoreRule
    distance: ChannelRule
    images: int
    alignment: float
    per_position: bool
    local: Scaling = (0.0, 1.0)
    diffuse: list[Scaling] = []  # empty where whole-image errors do not count
    overall: Scaling = (0.0, 1.0)  # of the soft maximum
    highest_median: float = 0.0  # of the normal images' maps
    lowest_median: float | None = None
    term_maps: list[Scaling] = []  # of the values in each of the whole-image errors' maps
    map_peak: Scaling = (0.0, 1.0)  # likewise used with the soft maximum alone


@dataclasses.dataclass(frozen=True)
class Distribution:
    """What errors look like on normal images. Its methods take one image at a time."""

    fit: Fit
    mean: np.ndarray  # [rows, columns, channels], with one row and column if pooled
    weights: np.ndarray  # like `mean` for a sum; with one more axis, the precision matrices
    roi: np.ndarray | None = None
    lesson: Lesson = dataclasses.field(default_factory=Lesson)  # what verdicts make of the score

    def save(self, folder: str) -> None:
        arrays = {"mean": self.mean, "weights": self.weights} | ({} if self.roi is None else {"roi": self.roi})
        files.write(
            files.join(folder, ARRAYS), safetensors.numpy.save({k: np.ascontiguousarray(v) for k, v in arrays.items()})
        )
        self.fit.save(folder)
        self.lesson.save(folder)

    @classmethod
    def load(cls, folder: str) -> "Distribution":
        fit, arrays = Fit.load(folder), safetensors.numpy.load(files.read(files.join(folder, ARRAYS)))
        return cls(fit, **arrays, lesson=Lesson.load(folder))

    @property
    def reasons(self) -> list[str]:
        """What each error that has a map says of a place."""
        return [SURFACE, *(term.reason for term in self.fit.rule.terms if term.reason)]

    def distances(self, errors: tf.Tensor) -> tf.Tensor:
        """[rows, columns, channels] -> [rows, columns], as the score takes them."""
        distances, rule = self.plain_distances(errors), self.fit.rule
        if not rule.background:
            return distances
        background = self._background(distances)
        if rule.surround:
            is_inside = True if self.roi is None else self._inside(tf.shape(distances))
            nearby = _mean_nearby(tf.where(is_inside, distances, background))
            background += rule.surround * (self._floored(nearby) - background)
        return distances - rule.background * background

    def map_distances(self, errors: tf.Tensor) -> tf.Tensor:
        """The same for the map. An image that is abnormal all over keeps that, so that all of it is outlined."""
        distances, background = self.plain_distances(errors, self.fit.rule.map_gains), self.fit.rule.background
        if not background:
            return distances
        return distances - background * tf.minimum(self._background(distances), self.fit.highest_median)

    def plain_distances(self, errors: tf.Tensor, gains: Sequence[float] = ()) -> tf.Tensor:
        """With their background. `gains` has a factor for each channel of a sum."""
        cells, channels = tf.shape(errors)[:2], self.mean.shape[-1]

        def at_cells(table: np.ndarray) -> tf.Tensor:
            flat = table.reshape(*table.shape[:2], -1)
            return tf.image.resize(flat, cells) if self.fit.per_position else tf.constant(flat)

        offsets, weights = errors - at_cells(self.mean), at_cells(self.weights)
        if self.fit.distance == "sum":
            distances = tf.reduce_mean(offsets * (weights * list(gains) if gains else weights), -1)
        else:
            products = tf.reshape(offsets[..., None] * offsets[..., None, :], [cells[0], cells[1], channels**2])
            distances = tf.sqrt(tf.maximum(tf.reduce_sum(products * weights, -1), 0.0))
        return blur(distances[None, ..., None], self.fit.rule.blur)[0, ..., 0]

    def map_at(self, distances: tf.Tensor, size: tf.Tensor | tuple[int, int]) -> tf.Tensor:
        """Resized, with everything outside the region of interest at the lowest value inside it."""
        resized = tf.image.resize(distances[..., None], size)[..., 0]
        if self.roi is None:
            return resized
        inside = self._inside(size)
        return tf.where(inside, resized, tf.reduce_min(tf.where(inside, resized, np.inf)))

    def local_score(self, distances: tf.Tensor, frame: Frame) -> tf.Tensor:
        """The mean of the map's top. That is a share of one tile, so that a large frame dilutes no small defect."""
        zoom = max(1, frame.stride // SCORE_CELL)
        values = tf.reshape(self.map_at(distances, tf.shape(distances) * zoom), [-1])
        top = max(1, round(self.fit.rule.top_share * (frame.tile // frame.stride * zoom) ** 2))
        return tf.reduce_mean(tf.math.top_k(values, tf.minimum(top, tf.size(values))).values)

    def score(self, distances: tf.Tensor, diffuse: tf.Tensor | None, frame: Frame) -> tf.Tensor:
        """In deviations of normal images' scores, which lie about 0."""
        return self.overall(self.local_score(distances, frame), diffuse)

    def overall(self, local: tf.Tensor, diffuse: tf.Tensor | None) -> tf.Tensor:
        """The same, from the local score."""
        return _scaled(self.combined(local, diffuse), self.fit.overall)

    def combined(self, local: tf.Tensor, diffuse: tf.Tensor | None) -> tf.Tensor:
        """One number from the local score and the whole-image errors [terms]."""
        local = _scaled(local, self.fit.local)
        if diffuse is None or not self.fit.diffuse:
            return local
        weights, weighted = np.array(self.fit.rule.diffuse_weights, np.float32), self._weighted(diffuse)
        if self.fit.rule.combine == "mean":
            return (local + tf.reduce_mean(weighted)) / (1 + weights.mean())
        return soft_maximum(tf.concat([local[None], tf.gather(weighted, np.flatnonzero(weights))], 0))

    def explained(self, found: Named, local: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """For one image with this local score: the distances to draw, each one's reason, and the peak's shortfall."""
        distances, rule = self.map_distances(found["errors"]), self.fit.rule
        if rule.combine == "mean" or not (rule.terms and self.fit.diffuse):
            return distances, tf.zeros_like(distances), tf.constant(0.0)
        has_map = np.array([bool(term.reason) for term in rule.terms])
        weighted = self._weighted(found["diffuse"]) - np.float32(NEVER) * np.equal(rule.diffuse_weights, 0)
        maps, surprises = distances[..., None], _scaled(local, self.fit.local)[None]
        if has_map.any():
            centres, spreads = np.array(self.fit.term_maps, np.float32).T
            maps = tf.concat([maps, (found[TERM_MAPS] - centres) / spreads], -1)
            surprises = tf.concat([surprises, tf.gather(weighted, np.flatnonzero(has_map))], 0)
        is_coarse = [False, *(term.is_coarse for term in rule.terms if term.reason)]
        evidence, shortfall = Evidence(maps, surprises, is_coarse), tf.constant(0.0)
        if not has_map.all():
            shortfall = evidence.shortfall(tf.gather(weighted, np.flatnonzero(~has_map))) / self.fit.overall[1]
        return evidence.joined(), evidence.reasons(), shortfall

    def anomaly_map(self, distances: tf.Tensor, peak: tf.Tensor, frame: Frame) -> tf.Tensor:
        """[map height, map width]. Under the soft maximum it ends at `peak`, so the score's threshold serves it too."""
        values = self.map_at(distances, frame.map_size)
        if self.fit.rule.combine == "mean":
            return values
        values = _scaled(values, self.fit.map_peak)
        # Only the top of the map is stretched or squeezed, so its order and its background stay.
        highest = tf.reduce_max(values)
        knee = tf.minimum(highest, peak) - KNEE
        slope = (peak - knee) / tf.maximum(highest - knee, KNEE)
        return tf.where(values > knee, peak - slope * (highest - values), values)

    def _weighted(self, diffuse: tf.Tensor) -> tf.Tensor:
        centres, spreads = np.array(self.fit.diffuse, np.float32).T
        return np.array(self.fit.rule.diffuse_weights, np.float32) * (diffuse - centres) / spreads

    def peaks(self, errors: tf.Tensor, frame: Frame) -> tf.Tensor:
        """A coarse map, by which the lesson tells a confirmed image from the same with a further defect."""
        return peaks_of(self.map_at(self.distances(errors), frame.map_size), frame.map_size)

    def _background(self, distances: tf.Tensor) -> tf.Tensor:
        return self._floored(self.median(distances))

    def _floored(self, background: tf.Tensor) -> tf.Tensor:
        """No lower than a normal image's, or whatever a codebook lacks of an image that it nearly holds stands out."""
        return background if self.fit.lowest_median is None else tf.maximum(background, self.fit.lowest_median)

    def _inside(self, size: tf.Tensor | tuple[int, int]) -> tf.Tensor:
        assert self.roi is not None
        share = tf.image.resize(self.roi[..., None].astype(np.float32), size, "area")[..., 0]
        return share >= tf.minimum(0.5, tf.reduce_max(share))

    def median(self, distances: tf.Tensor) -> tf.Tensor:
        """Within the region of interest."""
        count = tf.size(distances)
        if self.roi is not None:
            inside = self._inside(tf.shape(distances))
            distances, count = tf.where(inside, distances, -np.inf), tf.reduce_sum(tf.cast(inside, tf.int32))
        return tf.reduce_min(tf.math.top_k(tf.reshape(distances, [-1]), (count + 1) // 2).values)


def _mean_nearby(distances: tf.Tensor) -> tf.Tensor:
    """[rows, columns] -> the same. The edge is repeated, which forgives a little of what enters the frame there."""
    for axis in (0, 1):
        last = tf.shape(distances)[axis] - 1
        distances = tf.gather(distances, tf.clip_by_value(tf.range(-NEARBY, last + NEARBY + 1), 0, last), axis=axis)
    return tf.nn.avg_pool2d(distances[None, ..., None], 2 * NEARBY + 1, 1, "VALID")[0, ..., 0]


def _scaled(values: tf.Tensor, by: Scaling) -> tf.Tensor:
    centre, spread = by
    return (values - centre) / spread
