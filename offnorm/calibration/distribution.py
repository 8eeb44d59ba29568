"""The distribution of errors on normal images, and the map and score that follow from it."""

import dataclasses
from collections.abc import Iterable
from typing import ClassVar

import numpy as np
import safetensors.numpy
import tensorflow as tf

from offnorm.base import files
from offnorm.base.stored import Stored
from offnorm.calibration.moments import Moments
from offnorm.config.scoring import DistributionSettings
from offnorm.images.filters import blur
from offnorm.reconstructors.base import Distance
from offnorm.reconstructors.robust import robust_scale
from offnorm.runtime.frame import Frame

ARRAYS = "distribution.safetensors"
KEPT_BYTES = 256 << 20  # of errors, on which the score's scale is fitted
ALIGNED = 0.2  # the share of variance that position must explain
ALIGNED_IMAGES = 8
SCORE_CELL = 4  # pixels between the map's samples that the score is taken from


class Fit(Stored):
    FILE: ClassVar[str] = "distribution.json"

    settings: DistributionSettings
    distance: Distance
    images: int
    alignment: float
    per_position: bool
    local: tuple[float, float] = (0.0, 1.0)  # centre and deviation of the local score
    diffuse: list[tuple[float, float]] = []


@dataclasses.dataclass(frozen=True)
class Distribution:
    fit: Fit
    mean: np.ndarray  # [rows, columns, channels], with one row and column if pooled
    weights: np.ndarray  # like `mean` for a sum; with one more axis, the precision matrices
    roi: np.ndarray | None = None

    def save(self, folder: str) -> None:
        arrays = {"mean": self.mean, "weights": self.weights} | ({} if self.roi is None else {"roi": self.roi})
        files.write(
            files.join(folder, ARRAYS), safetensors.numpy.save({k: np.ascontiguousarray(v) for k, v in arrays.items()})
        )
        self.fit.save(folder)

    @classmethod
    def load(cls, folder: str) -> "Distribution":
        return cls(Fit.load(folder), **safetensors.numpy.load(files.read(files.join(folder, ARRAYS))))

    def distances(self, errors: tf.Tensor) -> tf.Tensor:
        """[rows, columns, channels] -> [rows, columns]"""
        cells, channels = tf.shape(errors)[:2], self.mean.shape[-1]

        def at_cells(table: np.ndarray) -> tf.Tensor:
            flat = table.reshape(*table.shape[:2], -1)
            return tf.image.resize(flat, cells) if self.fit.per_position else tf.constant(flat)

        offsets, weights = errors - at_cells(self.mean), at_cells(self.weights)
        if self.fit.distance == "sum":
            distances = tf.reduce_mean(offsets * weights, -1)
        else:
            products = tf.reshape(offsets[..., None] * offsets[..., None, :], [cells[0], cells[1], channels**2])
            distances = tf.sqrt(tf.maximum(tf.reduce_sum(products * weights, -1), 0.0))
        return blur(distances[None, ..., None], self.fit.settings.blur)[0, ..., 0]

    def map_at(self, distances: tf.Tensor, size: tf.Tensor | tuple[int, int]) -> tf.Tensor:
        """Resized, with everything outside the region of interest at the lowest value inside it."""
        resized = tf.image.resize(distances[..., None], size)[..., 0]
        if self.roi is None:
            return resized
        inside = tf.image.resize(self.roi[..., None].astype(np.float32), size, "area")[..., 0]
        inside = inside >= tf.minimum(0.5, tf.reduce_max(inside))
        return tf.where(inside, resized, tf.reduce_min(tf.where(inside, resized, np.inf)))

    def local_score(self, distances: tf.Tensor, frame: Frame) -> tf.Tensor:
        """The top share is of one tile's area, so that a small defect is not diluted in a large frame."""
        zoom = max(1, frame.stride // SCORE_CELL)
        values = tf.reshape(self.map_at(distances, tf.shape(distances) * zoom), [-1])
        top = max(1, round(self.fit.settings.top_share * (frame.tile // frame.stride * zoom) ** 2))
        return tf.reduce_mean(tf.math.top_k(values, tf.minimum(top, tf.size(values))).values)

    def score(self, distances: tf.Tensor, diffuse: tf.Tensor | None, frame: Frame) -> tf.Tensor:
        """In deviations of normal images' scores, which lie about 0."""
        centre, spread = self.fit.local
        local = (self.local_score(distances, frame) - centre) / spread
        if diffuse is None or not self.fit.diffuse:
            return local
        centres, spreads = np.array(self.fit.diffuse, np.float32).T
        weight = self.fit.settings.diffuse_weight
        return (local + weight * tf.reduce_mean((diffuse - centres) / spreads)) / (1 + weight)


def alignment(moments: Moments) -> float:
    """The share of the errors' variance that position explains, beyond what chance gives."""
    if moments.count < 2:
        return 0.0
    within = np.einsum("...ii->...i", moments.covariance).mean((0, 1))
    between = np.maximum(moments.mean.var((0, 1)) - within / moments.count, 0)
    return float(np.mean(between / (between + within + 1e-30)))


def fit(
    batches: Iterable[tuple[np.ndarray, np.ndarray | None]],
    settings: DistributionSettings,
    distance: Distance,
    frame: Frame,
    roi: np.ndarray | None = None,
) -> Distribution:
    """One pass over batches of (errors on one grid, whole-image errors or None)."""
    moments: Moments | None = None
    kept: list[np.ndarray] = []
    diffuse: list[np.ndarray] = []
    for errors, whole in batches:
        moments = Moments.of(errors) if moments is None else moments + Moments.of(errors)
        if len(kept) * errors[0].nbytes < KEPT_BYTES:
            kept.extend(errors)
        if whole is not None:
            diffuse.extend(whole)
    assert moments is not None
    aligned = alignment(moments)
    auto = aligned >= ALIGNED and moments.count >= ALIGNED_IMAGES
    per_position = auto if settings.per_position == "auto" else settings.per_position
    mean, covariance = _statistics(moments, settings, aligned, per_position)
    if distance == "sum":
        # A list that is too short counts the remaining channels once.
        shares = np.array([*settings.channel_weights, *[1.0] * mean.shape[-1]][: mean.shape[-1]])
        weights = np.einsum("...ii->...i", covariance) ** -0.5 * shares / shares.mean()
    else:
        weights = np.linalg.inv(covariance)
    found = Fit(
        settings=settings, distance=distance, images=moments.count, alignment=aligned, per_position=per_position
    )
    result = Distribution(found, mean.astype(np.float32), weights.astype(np.float32), roi)
    local = tf.function(lambda errors: result.local_score(result.distances(errors), frame), autograph=False)
    found.local = _scale(np.array([local(errors) for errors in kept]))
    # Whole-image errors cannot be confined to a region.
    if diffuse and roi is None and settings.diffuse_weight:
        found.diffuse = [_scale(part) for part in np.transpose(diffuse)]
    return result


def _statistics(
    moments: Moments, settings: DistributionSettings, aligned: float, per_position: bool
) -> tuple[np.ndarray, np.ndarray]:
    pooled = moments.pooled()
    variances = np.diag(pooled.covariance)
    floor = np.diag(settings.ridge * variances + 1e-12)
    if not per_position:
        return pooled.mean[None, None], (pooled.covariance + floor)[None, None]
    count = moments.count
    trust = count * aligned / (count * aligned + 1 - aligned + 1e-12)
    typical = moments.covariance.mean((0, 1)) if count > 1 else pooled.covariance
    prior = settings.shrinkage if count > 1 else 1.0
    covariance = (moments.scatter + prior * typical) / (count - 1 + prior)
    return pooled.mean + trust * (moments.mean - pooled.mean), covariance + floor


def _scale(values: np.ndarray) -> tuple[float, float]:
    centre, spread = robust_scale(values)
    # A handful of images can agree by chance, so the floor is higher the fewer they are.
    return centre, max(spread, abs(centre) * max(0.02, 0.5 / len(values)), 1e-6)
