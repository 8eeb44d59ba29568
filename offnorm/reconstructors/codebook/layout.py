"""The layout error: a normal thing in the wrong place, which the local error accepts anywhere.

It keeps a Gaussian of a small CNN's features for each position, after PaDiM (Defard et al. 2021).
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from offnorm.backbones.resnet import ResNet
from offnorm.config.backbones import BackboneSettings
from offnorm.config.reconstructors import ReconstructorSettings
from offnorm.images import poses
from offnorm.reconstructors.base import Context, Term
from offnorm.reconstructors.codebook import mixing
from offnorm.reconstructors.codebook.books import zeros
from offnorm.reconstructors.codebook.kind import Described, ErrorKind, Errors, Look, Material, Variables
from offnorm.reconstructors.codebook.plan import Plan

REASON = "something is missing or out of place"  # a place that differs does not tell which
STRIDE = 16  # the third stage's
STAGES = (2, 3)
AXES = 64
SHRINKAGE = 0.2  # of each position's covariance toward the mean of all
TOP_SHARE = 0.02  # the error is the mean of this share of the positions
OLD_COVARIANCE = 0.7  # its share after adapting, since a few images cannot fill a new one


class LayoutError(ErrorKind):
    """One book, and one number with its map. Its table is [images, positions, width]."""

    kind = "layout"
    most_images = 256

    @classmethod
    def is_wanted(cls, settings: ReconstructorSettings) -> bool:
        return settings.layout_backbone is not None

    def __init__(self, context: Context, widths: Sequence[int]) -> None:
        super().__init__(context, widths)
        assert context.settings.layout_backbone
        self.features = LayoutFeatures(context.settings.layout_backbone, context.settings.codebook.layout_size)
        self.books = {self.kind: Layout(self.features.positions, self.features.width)}
        self.terms = [Term(REASON, is_coarse=True)]

    def row_specs(self, plan: Plan) -> tf.TensorSpec:
        return tf.TensorSpec([self.features.positions, self.features.width])

    def sample(self, by_pose: Mapping[str, Described], plan: Plan, seed: tf.Tensor) -> tf.Tensor:
        return by_pose[poses.UPRIGHT][self.kind][0]

    def fit(self, material: Material, random: np.random.Generator) -> None:
        features, images = material.with_copies(material.trusted)
        self.books[self.kind].fit(features, material.left_out(images))

    def describe(self, look: Look) -> dict[str, tf.Tensor]:
        return {self.kind: self.features(look.tiles)}

    def errors(self, features: Described, fold: tf.Tensor | None) -> Errors:
        distances, side = self.books[self.kind](features[self.kind], fold), math.isqrt(self.features.positions)
        worst = tf.math.top_k(distances, max(1, round(TOP_SHARE * side**2))).values
        return Errors(numbers=[tf.reduce_mean(worst, 1)], term_maps=[tf.reshape(distances, [-1, side, side])])

    @classmethod
    def extend(cls, variables: Variables, images: Sequence[np.ndarray], folds: np.ndarray) -> "_Moved":
        return _Moved(variables, images, folds)


class LayoutFeatures(tf.Module):
    """Tiles [batch, height, width, 3] -> [batch, positions, width], on one grid whatever their shape."""

    def __init__(self, settings: BackboneSettings, side: int) -> None:
        self._side, self.positions = side, (side // STRIDE) ** 2
        self.backbone = ResNet(settings, max(STAGES))
        self.width = sum(self.backbone.width(stage) for stage in STAGES)

    def __call__(self, tiles: tf.Tensor) -> tf.Tensor:
        fine, coarse = self.backbone(tf.image.resize(tiles, [self._side, self._side]), STAGES)
        fine, coarse = (tf.nn.avg_pool2d(stage, 3, 1, "SAME") for stage in (fine, coarse))
        joined = tf.concat([tf.nn.avg_pool2d(fine, 2, 2, "VALID"), coarse], -1)
        return tf.reshape(joined, [-1, self.positions, self.width])


class Layout(tf.Module):
    """The Gaussians of all images, and one more set without each fold."""

    def __init__(self, positions: int, width: int) -> None:
        axes = min(AXES, width)
        self.axes = zeros(width, axes)
        self.means, self.whiteners = zeros(positions, axes), zeros(positions, axes, axes)

    def adaptable(self) -> dict[str, tf.Variable]:
        return {"axes": self.axes, "means": self.means, "whiteners": self.whiteners}

    def fit(self, features: np.ndarray, left_out: np.ndarray) -> None:
        """`features` is [images, positions, width], and `left_out` is as `Material.left_out` gives it."""
        features = features.astype(np.float32)
        axes = mixing.main_axes(features.reshape(-1, features.shape[-1]), self.axes.shape[1])
        projected = features @ axes
        self.axes.assign(axes)
        means, whiteners = gaussians(projected)
        self.means.assign(means)
        self.whiteners.assign(whiteners)
        self.fold_means = zeros(len(left_out), *means.shape)
        self.fold_whiteners = zeros(len(left_out), *whiteners.shape)
        for fold, is_left_out in enumerate(left_out):
            others = projected[~is_left_out]
            means, whiteners = gaussians(others if len(others) else projected)
            self.fold_means[fold].assign(means)
            self.fold_whiteners[fold].assign(whiteners)

    def __call__(self, features: tf.Tensor, fold: tf.Tensor | None = None) -> tf.Tensor:
        """[batch, positions, width] -> [batch, positions]: the Mahalanobis distances."""
        means = self.means if fold is None else tf.gather(self.fold_means, fold)
        whiteners = self.whiteners if fold is None else tf.gather(self.fold_whiteners, fold)
        offsets = tf.transpose(features @ self.axes - means, [1, 0, 2])  # [positions, batch, axes]
        return tf.transpose(tf.sqrt(tf.reduce_sum(tf.square(offsets @ whiteners), -1)))


class _Moved:
    """Things may lie elsewhere in a new condition, so the means are the new images' alone."""

    def __init__(self, variables: Variables, images: Sequence[np.ndarray], folds: np.ndarray) -> None:
        self._variables, self._folds = variables, folds
        self._projected = np.stack([tiles[0] for tiles in images]) @ variables["axes"].numpy()
        whiteners = variables["whiteners"].numpy().astype(np.float64)
        self._old_covariances = np.linalg.inv(whiteners @ whiteners.transpose(0, 2, 1))

    def leave_out(self, fold: int | None) -> None:
        means, covariances = moments(self._projected[self._folds != fold])
        mixed = OLD_COVARIANCE * self._old_covariances + (1 - OLD_COVARIANCE) * covariances
        self._variables["means"].assign(means)
        self._variables["whiteners"].assign(whiteners_of(mixed))


def gaussians(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[images, positions, axes] -> each position's mean, and a matrix W for which |offset @ W| is its distance."""
    means, covariances = moments(features)
    return means, whiteners_of(covariances)


def moments(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[images, positions, axes] -> each position's mean, and its covariance shrunk toward that of all."""
    by_position = features.transpose(1, 0, 2).astype(np.float64)
    means = by_position.mean(1)
    centred = by_position - means[:, None]
    own = centred.transpose(0, 2, 1) @ centred / len(features)
    pooled = own.mean(0)
    floor = (1e-4 * np.trace(pooled) / len(pooled) + 1e-6) * np.eye(len(pooled))  # for images that hardly differ
    return means.astype(np.float32), (1 - SHRINKAGE) * own + SHRINKAGE * pooled + floor


def whiteners_of(covariances: np.ndarray) -> np.ndarray:
    return np.linalg.inv(np.linalg.cholesky(covariances)).transpose(0, 2, 1).astype(np.float32)
