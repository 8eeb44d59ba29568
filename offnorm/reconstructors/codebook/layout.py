"""What belongs where: a Gaussian of a small CNN's features for each position, after PaDiM (Defard et al. 2021).

A codebook accepts a normal feature anywhere in the image. This notices one in the wrong place.
"""

import numpy as np
import tensorflow as tf

from offnorm.backbones.resnet import ResNet
from offnorm.config.backbones import BackboneSettings
from offnorm.reconstructors.codebook import mixing

SIDE = 224
GRID = SIDE // 16  # the third stage's
STAGES = (2, 3)
AXES = 64
SHRINKAGE = 0.2  # of each position's covariance toward the mean of all
TOP = 4  # the error is the mean of this many positions


class LayoutFeatures(tf.Module):
    """Tiles [batch, height, width, 3] -> [batch, positions, width], on one grid whatever their shape."""

    def __init__(self, settings: BackboneSettings) -> None:
        self.backbone = ResNet(settings, max(STAGES))
        self.width = sum(self.backbone.width(stage) for stage in STAGES)

    def __call__(self, tiles: tf.Tensor) -> tf.Tensor:
        fine, coarse = self.backbone(tf.image.resize(tiles, [SIDE, SIDE]), STAGES)
        fine, coarse = (tf.nn.avg_pool2d(stage, 3, 1, "SAME") for stage in (fine, coarse))
        joined = tf.concat([tf.nn.avg_pool2d(fine, 2, 2, "VALID"), coarse], -1)
        return tf.reshape(joined, [-1, GRID**2, self.width])


class Layout(tf.Module):
    """The Gaussians of all images, and one more set without each fold."""

    def __init__(self, width: int) -> None:
        axes, positions = min(AXES, width), GRID**2
        self.axes = _zeros(width, axes)
        self.means, self.whiteners = _zeros(positions, axes), _zeros(positions, axes, axes)

    def adaptable(self) -> dict[str, tf.Variable]:
        return {"axes": self.axes, "means": self.means, "whiteners": self.whiteners}

    def fit(self, features: np.ndarray, fold_of: np.ndarray, folds: int) -> None:
        """`features` is [images, positions, width], and `fold_of` has each image's fold, as for `coreset.select`."""
        features = features.astype(np.float32)
        axes = mixing.main_axes(features.reshape(-1, features.shape[-1]), self.axes.shape[1])
        projected = features @ axes
        self.axes.assign(axes)
        means, whiteners = gaussians(projected)
        self.means.assign(means)
        self.whiteners.assign(whiteners)
        left_out = [division == fold for division in np.atleast_2d(fold_of) for fold in range(folds)]
        self.fold_means = _zeros(len(left_out), *means.shape)
        self.fold_whiteners = _zeros(len(left_out), *whiteners.shape)
        for fold, is_left_out in enumerate(left_out):
            others = projected[~is_left_out]
            means, whiteners = gaussians(others if len(others) else projected)
            self.fold_means[fold].assign(means)
            self.fold_whiteners[fold].assign(whiteners)

    def __call__(self, features: tf.Tensor, fold: tf.Tensor | None = None) -> tf.Tensor:
        """[batch, positions, width] -> [batch]: the mean Mahalanobis distance of the worst positions."""
        means = self.means if fold is None else tf.gather(self.fold_means, fold)
        whiteners = self.whiteners if fold is None else tf.gather(self.fold_whiteners, fold)
        offsets = tf.transpose(features @ self.axes - means, [1, 0, 2])  # [positions, batch, axes]
        distances = tf.sqrt(tf.reduce_sum(tf.square(offsets @ whiteners), -1))
        return tf.reduce_mean(tf.math.top_k(tf.transpose(distances), TOP).values, 1)


def _zeros(*shape: int) -> tf.Variable:
    return tf.Variable(tf.zeros(shape), trainable=False)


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
