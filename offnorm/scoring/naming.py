"""Naming the kind of defect at each place of an image, by the looks of a few judged defects of each kind.

A look is the mean of the features around a place, as far as they are abnormal.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import linalg

from offnorm.images.filters import blur
from offnorm.runtime.datasets.entries import UNKNOWN_KIND

LOOK_CELLS = 3.5  # the deviation of the Gaussian over which a look is taken
FAINT_HEAT = 0.5  # a cell counts from here on, and in full from 1
EVENED_AXES, EVENING = 64, 0.5  # of each view; and the share of the mean variance that is added to each axis's
PENALTY = 0.3
LEAST_FIT = 0.7  # of the median fit of a judged defect that is taken as new; below that, the kind is unknown


def weights_of(heat: Any) -> tf.Tensor:
    return tf.clip_by_value(heat - FAINT_HEAT, 1e-4, 1 - FAINT_HEAT)


def look_at(features: np.ndarray, heat: np.ndarray, place: tuple[int, int]) -> np.ndarray:
    """[rows, columns, width] and [rows, columns] -> [width]"""
    distances = np.sum(np.square(np.indices(heat.shape) - np.reshape(place, (2, 1, 1))), 0)
    weights = np.asarray(weights_of(heat)) * np.exp(-distances / (2 * LOOK_CELLS**2))
    return np.tensordot(weights / weights.sum(), features, 2).astype(np.float32)


@dataclasses.dataclass(frozen=True)
class Evening:
    """Shrinks the directions in which good parts vary most, so that a look tells of the defect and not of its place."""

    centre: np.ndarray  # [width]
    axes: np.ndarray  # [width, axes]
    shrinkage: np.ndarray  # [axes]: the share that is taken off along each

    @classmethod
    def of(cls, views: Sequence[np.ndarray]) -> "Evening":
        """Each view has some good images' features, as [count, its width]."""
        axes, shrinkage = [], []
        for features in views:
            variances, directions = np.linalg.eigh(np.cov(features, rowvar=False))
            widths = np.sqrt(variances[-EVENED_AXES:] + EVENING * variances.mean() + 1e-12)
            axes.append(directions[:, -EVENED_AXES:])
            shrinkage.append(1 - widths[0] / widths)
        fields = np.concatenate([own.mean(0) for own in views]), linalg.block_diag(*axes), np.concatenate(shrinkage)
        return cls(*(np.array(values, np.float32, order="C") for values in fields))

    def __call__(self, looks: Any) -> tf.Tensor:
        """[count, width], to unit length. The product of two results tells how alike they are."""
        offsets = tf.convert_to_tensor(looks, tf.float32) - self.centre
        evened = offsets - (offsets @ self.axes * self.shrinkage) @ self.axes.T
        return evened / tf.sqrt(tf.reduce_sum(tf.square(evened), 1, keepdims=True) + 1e-12)


@dataclasses.dataclass(frozen=True)
class Namer:
    """A ridge regression from a look to how well it fits each kind."""

    kinds: Sequence[str]
    evening: Evening
    directions: np.ndarray  # [width, kinds]
    least_fit: np.ndarray  # []

    @classmethod
    def fit(cls, looks: Mapping[str, np.ndarray], evening: Evening) -> tuple["Namer", int]:
        """From each kind's [defects, width]. It also says how many of them it names rightly, each taken as new."""
        labels = np.repeat(np.arange(len(looks)), [len(own) for own in looks.values()])
        table, targets = np.asarray(evening(np.vstack(list(looks.values()))), np.float64), np.eye(len(looks))[labels]
        inverse = np.linalg.inv(table @ table.T + PENALTY * np.eye(len(table)))
        duals = inverse @ targets
        held_out = targets - duals / np.diag(inverse)[:, None]
        least_fit = LEAST_FIT * max(np.median(held_out.max(1)), 0.1)
        is_right = (held_out.argmax(1) == labels) & (held_out.max(1) > least_fit)
        directions = np.array(table.T @ duals, np.float32, order="C")
        return cls(list(looks), evening, directions, np.array(least_fit, np.float32)), int(is_right.sum())

    @property
    def words(self) -> list[str]:
        """For the numbers that `named` gives."""
        return [UNKNOWN_KIND, *self.kinds]

    def fits(self, features: tf.Tensor, heat: tf.Tensor) -> tf.Tensor:
        """[tiles, rows, columns, width] and [tiles, rows, columns] -> [tiles, rows, columns, kinds]"""
        weights, cells = weights_of(heat)[..., None], tf.shape(heat)
        looks = blur(weights * features, LOOK_CELLS) / blur(weights, LOOK_CELLS)
        fits = self.evening(tf.reshape(looks, [-1, features.shape[-1]])) @ self.directions
        return tf.reshape(fits, [cells[0], cells[1], cells[2], len(self.kinds)])

    def named(self, fits: tf.Tensor) -> tf.Tensor:
        """[rows, columns, kinds] -> [rows, columns]"""
        with_unknown = tf.concat([tf.zeros_like(fits[..., :1]) + self.least_fit, fits], -1)
        return tf.cast(tf.argmax(with_unknown, -1, tf.int32), tf.float32)
