"""Recognising which product an image shows, by the nearest of some good images of each."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import safetensors.numpy
import tensorflow as tf
from scipy.spatial import distance

from offnorm.base import files
from offnorm.calibration.observed import NormalImage
from offnorm.reconstructors.descriptors import SUMMARY

FILE = "products.safetensors"
EXAMPLES = 100  # of each product
MARGIN = 1.25  # on the distance of a product's most unusual good image
UNKNOWN = -1


@dataclasses.dataclass(frozen=True)
class Recogniser:
    """Products are numbered in the order of `Thresholds.products`."""

    examples: np.ndarray  # [examples, width]: summaries of good images
    owners: np.ndarray  # [examples]: each one's product
    reach: np.ndarray  # [products]: how far from its nearest example an image of the product may lie

    @classmethod
    def fit(cls, by_product: Sequence[Sequence[NormalImage]]) -> "Recogniser":
        examples = [_summaries(images[:EXAMPLES]) for images in by_product]
        owners = np.repeat(np.arange(len(examples)), [len(own) for own in examples])
        reach = np.array([_reach(images) for images in by_product], np.float32)
        return cls(np.concatenate(examples), owners, reach)

    def nearest(self, summary: np.ndarray) -> int:
        """The product that is most like this image, however far it is."""
        return int(self.owners[np.linalg.norm(self.examples - summary, axis=1).argmin()])

    def extended(self, images: Sequence[NormalImage], products: Sequence[int]) -> "Recogniser":
        """With these images as further examples of those products."""
        examples = np.concatenate([self.examples, _summaries(images)])
        return Recogniser(examples, np.concatenate([self.owners, products]), self.reach)

    def __call__(self, summary: tf.Tensor) -> tf.Tensor:
        """[width] -> the product's number, or UNKNOWN. It is a float, as all that a batch may have to void."""
        distances = tf.sqrt(tf.reduce_sum(tf.square(self.examples - summary), 1))
        nearest = tf.argmin(distances)
        is_known = tf.reduce_min(distances) <= tf.gather(self.reach[self.owners], nearest)
        return tf.where(is_known, tf.gather(self.owners.astype(np.float32), nearest), float(UNKNOWN))

    def save(self, folder: str) -> None:
        files.write(files.join(folder, FILE), safetensors.numpy.save(dataclasses.asdict(self)))

    @classmethod
    def load(cls, folder: str) -> "Recogniser | None":
        """None for a model of one product."""
        path = files.join(folder, FILE)
        return cls(**safetensors.numpy.load(files.read(path))) if files.exists(path) else None


def _summaries(images: Sequence[NormalImage]) -> np.ndarray:
    return np.stack([image.descriptors[SUMMARY] for image in images])


def _reach(images: Sequence[NormalImage]) -> float:
    """Each image is measured from other groups' examples or, if the product has one group, from other images'."""
    owners = np.array([image.block for image in images])
    if len(set(owners[:EXAMPLES])) < 2:
        owners = np.array([image.name for image in images])
    distances = distance.cdist(_summaries(images), _summaries(images[:EXAMPLES]))
    distances[owners[:, None] == owners[:EXAMPLES]] = np.inf
    return float(MARGIN * distances.min(1).max())
