"""What is usual for good images, as a lesson needs it to measure the errors and features of any image."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import linalg

TOP = 0.95  # of the good images, so many have no error with a heat above 1
EVENED_AXES = 64  # of each view
EVENING = 0.5  # the share of the mean variance that is added to each axis's


@dataclasses.dataclass(frozen=True)
class Usual:
    """It knows no kind of error, and no rule for the score."""

    level: np.ndarray  # [channels]: of a cell's errors
    top: np.ndarray  # [channels]
    numbers: np.ndarray  # [terms]: the whole-image errors
    centre: np.ndarray  # [width]: of the features
    axes: np.ndarray  # [width, axes]: along which they vary most
    shrinkage: np.ndarray  # [axes]: the share that `evened` takes off along each

    @classmethod
    def of(cls, profiles: np.ndarray, channels: int, views: Sequence[np.ndarray]) -> "Usual":
        """From the calibration images' profiles, and some good features [count, its width] of each view."""
        highest, _, means, numbers = np.split(profiles.astype(np.float32), channels * np.arange(1, 4), 1)
        level, axes, shrinkage = np.median(means, 0), [], []
        for features in views:
            variances, directions = np.linalg.eigh(np.cov(features, rowvar=False))
            widths = np.sqrt(variances[-EVENED_AXES:] + EVENING * variances.mean() + 1e-12)
            axes.append(directions[:, -EVENED_AXES:])
            shrinkage.append(1 - widths[0] / widths)
        fields = (
            level,
            np.maximum(np.quantile(highest, TOP, 0), level + 1e-6),
            np.median(numbers, 0),
            np.concatenate([features.mean(0) for features in views]),
            linalg.block_diag(*axes),
            np.concatenate(shrinkage),
        )
        return cls(*(np.array(values, np.float32, order="C") for values in fields))

    def heat(self, errors: Any) -> tf.Tensor:
        """[..., channels] -> [...]: 0 for a usual cell, and about 1 for one that only just rejects an image."""
        return tf.reduce_mean((errors - self.level) / (self.top - self.level), -1)

    def evened(self, features: Any) -> tf.Tensor:
        """[count, width], at unit length, and with less of what varies among good parts.

        So they tell more of a mark or a defect, and less of the place that it lies on.
        """
        offsets = tf.convert_to_tensor(features, tf.float32) - self.centre
        shrunk = offsets - (offsets @ self.axes * self.shrinkage) @ self.axes.T
        return shrunk / tf.sqrt(tf.reduce_sum(tf.square(shrunk), 1, keepdims=True) + 1e-12)
