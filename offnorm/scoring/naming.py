"""Naming the kind of defect at each place of an image, by the looks of a few judged defects of each kind.

A look is the mean of the features around a place, as far as they are abnormal.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from offnorm.images.filters import blur
from offnorm.runtime.datasets.entries import UNKNOWN_KIND
from offnorm.scoring.usual import Usual

LOOK_CELLS = 3.5  # the deviation of the Gaussian over which a look is taken
FAINT_HEAT = 0.5  # a cell counts from here on, and in full from 1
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
class Namer:
    """A ridge regression from a look to how well it fits each kind."""

    kinds: Sequence[str]
    directions: np.ndarray  # [width, kinds]
    least_fit: np.ndarray  # []

    @classmethod
    def fit(cls, looks: Mapping[str, np.ndarray], usual: Usual) -> tuple["Namer", int]:
        """From each kind's [defects, width]. It also says how many of them it names rightly, each taken as new."""
        labels = np.repeat(np.arange(len(looks)), [len(own) for own in looks.values()])
        table, targets = (
            np.asarray(usual.evened(np.vstack(list(looks.values()))), np.float64),
            np.eye(len(looks))[labels],
        )
        inverse = np.linalg.inv(table @ table.T + PENALTY * np.eye(len(table)))
        duals = inverse @ targets
        held_out = targets - duals / np.diag(inverse)[:, None]
        least_fit = LEAST_FIT * max(np.median(held_out.max(1)), 0.1)
        is_right = (held_out.argmax(1) == labels) & (held_out.max(1) > least_fit)
        directions = np.array(table.T @ duals, np.float32, order="C")
        return cls(list(looks), directions, np.array(least_fit, np.float32)), int(is_right.sum())

    @property
    def words(self) -> list[str]:
        """For the numbers that `named` gives."""
        return [UNKNOWN_KIND, *self.kinds]

    def fits(self, features: tf.Tensor, errors: tf.Tensor, usual: Usual) -> tf.Tensor:
        """Both [tiles, rows, columns, ...] -> [tiles, rows, columns, kinds]"""
        weights, cells = weights_of(usual.heat(errors))[..., None], tf.shape(errors)
        looks = blur(weights * features, LOOK_CELLS) / blur(weights, LOOK_CELLS)
        fits = usual.evened(tf.reshape(looks, [-1, features.shape[-1]])) @ self.directions
        return tf.reshape(fits, [cells[0], cells[1], cells[2], len(self.kinds)])

    def named(self, fits: tf.Tensor) -> tf.Tensor:
        """[rows, columns, kinds] -> [rows, columns]"""
        with_unknown = tf.concat([tf.zeros_like(fits[..., :1]) + self.least_fit, fits], -1)
        return tf.cast(tf.argmax(with_unknown, -1, tf.int32), tf.float32)
