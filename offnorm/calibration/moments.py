"""Means and covariances that merge exactly, whatever the batches."""

import dataclasses

import numpy as np


@dataclasses.dataclass(frozen=True)
class Moments:
    """Of vectors, separately at each position: `mean` is [..., channels], `scatter` [..., channels, channels]."""

    count: int
    mean: np.ndarray
    scatter: np.ndarray

    @classmethod
    def of(cls, samples: np.ndarray) -> "Moments":
        """`samples` is [count, ..., channels]."""
        values = samples.astype(np.float64)
        mean = values.mean(0)
        return cls(len(values), mean, np.einsum("n...i,n...j->...ij", values - mean, values - mean))

    def __add__(self, other: "Moments") -> "Moments":
        count, shift = self.count + other.count, other.mean - self.mean
        between = shift[..., :, None] * shift[..., None, :] * (self.count * other.count / count)
        return Moments(count, self.mean + shift * (other.count / count), self.scatter + other.scatter + between)

    @property
    def covariance(self) -> np.ndarray:
        return self.scatter / max(1, self.count - 1)

    def pooled(self) -> "Moments":
        """Over all positions."""
        channels = self.mean.shape[-1]
        means = Moments.of(self.mean.reshape(-1, channels))
        within = self.scatter.reshape(-1, channels, channels).sum(0)
        return Moments(self.count * means.count, means.mean, within + self.count * means.scatter)
