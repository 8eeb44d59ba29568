"""The errors that good images usually have, by which a lesson measures those of any image."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

TOP = 0.95  # of the good images, so many have no error with a heat above 1


@dataclasses.dataclass(frozen=True)
class Usual:
    """It is taken from the calibration images' profiles, so it knows no kind of error and no rule for the score."""

    level: np.ndarray  # [channels]
    top: np.ndarray  # [channels]
    numbers: np.ndarray  # [parts]: the whole-image errors

    @classmethod
    def of(cls, profiles: np.ndarray, channels: int) -> "Usual":
        highest, _, means, numbers = np.split(profiles.astype(np.float32), channels * np.arange(1, 4), 1)
        level = np.median(means, 0)
        top = np.maximum(np.quantile(highest, TOP, 0), level + 1e-6)
        return cls(level, top.astype(np.float32), np.median(numbers, 0))

    def heat(self, errors: Any) -> tf.Tensor:
        """[..., channels] -> [...]: 0 for a usual cell, and 1 for one that only just rejects an image."""
        return tf.reduce_mean((errors - self.level) / (self.top - self.level), -1)
