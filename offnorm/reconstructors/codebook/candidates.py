"""The features from which a book's entries are chosen."""

from typing import NamedTuple

import numpy as np


class Candidates(NamedTuple):
    features: np.ndarray  # [count, width]
    images: np.ndarray  # [count]: the position of the image that each is from
    usable: np.ndarray  # [count]

    @classmethod
    def of(cls, table: np.ndarray, usable: np.ndarray) -> "Candidates":
        """`table` is [images, ..., width], and `usable` has a value for each feature or else for each image."""
        features = table.reshape(-1, table.shape[-1])
        images = np.repeat(np.arange(len(table)), len(features) // len(table))
        return cls(features, images, usable[images] if usable.ndim == 1 else usable.ravel())

    def joined(self, other: "Candidates") -> "Candidates":
        return Candidates(*map(np.concatenate, zip(self, other, strict=True)))
