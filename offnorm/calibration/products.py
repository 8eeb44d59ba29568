"""Recognising which product an image shows, by the nearest of some good images of each."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import safetensors.numpy
import tensorflow as tf
from scipy.spatial import distance

from offnorm.base import files
from offnorm.calibration.observed import NormalImage
from offnorm.migrations import arrays
from offnorm.reconstructors.descriptors import SUMMARY

FILE = "products.safetensors"
EXAMPLES = 100  # of each product
MARGIN = 1.25  # on the distance of a product's most unusual good image
STRANGERS, STRANGER_MARGIN = 3, 1.5  # so many show how far apart images like them lie, as a median
UNKNOWN = -1


@dataclasses.dataclass(frozen=True)
class Recogniser:
    """Products are numbered in the order of `Thresholds.products`."""

    examples: np.ndarray  # [examples, width]: summaries of good images
    owners: np.ndarray  # [examples]: each one's product
    reach: np.ndarray  # [products]: how far from its nearest example an image of the product may lie
    further: np.ndarray  # [examples]: the same for one that a verdict has added, if that is more; else 0

    @classmethod
    def fit(cls, by_product: Sequence[Sequence[NormalImage]]) -> "Recogniser":
        examples = [_summaries(images[:EXAMPLES]) for images in by_product]
        owners = np.repeat(np.arange(len(examples)), [len(own) for own in examples])
        reach = np.array([_reach(images) for images in by_product], np.float32)
        return cls(np.concatenate(examples), owners, reach, np.zeros(len(owners), np.float32))

    def nearest(self, summary: np.ndarray) -> int:
        """The product that is most like this image, however far it is."""
        return int(self.owners[np.linalg.norm(self.examples - summary, axis=1).argmin()])

    def extended(self, images: Sequence[NormalImage], products: Sequence[int]) -> "Recogniser":
        """With these images as further examples of those products."""
        return self._with(_summaries(images), products, np.zeros(len(images)))

    def with_strangers(self, summaries: np.ndarray) -> "Recogniser":
        """Good images of no known product become examples of the nearest. A mark spreads them, so they reach far."""
        products, further = np.array([self.nearest(one) for one in summaries]), np.zeros(len(summaries))
        apart = distance.cdist(summaries, summaries) + np.diag(np.full(len(summaries), np.inf))
        for is_own in products == np.unique(products)[:, None]:
            if is_own.sum() >= STRANGERS:
                further[is_own] = STRANGER_MARGIN * np.median(apart[is_own][:, is_own].min(1))
        return self._with(summaries, products, further)

    def only(self, kept: np.ndarray) -> "Recogniser":
        return Recogniser(self.examples[kept], self.owners[kept], self.reach, self.further[kept])

    def _with(self, summaries: np.ndarray, products: Sequence[int] | np.ndarray, further: np.ndarray) -> "Recogniser":
        examples, owners = np.concatenate([self.examples, summaries]), np.concatenate([self.owners, products])
        return Recogniser(examples, owners, self.reach, np.concatenate([self.further, further], dtype=np.float32))

    def __call__(self, summary: tf.Tensor) -> tf.Tensor:
        """[width] -> the product's number, or UNKNOWN. It is a float, as all that a batch may have to void."""
        distances = tf.sqrt(tf.reduce_sum(tf.square(self.examples - summary), 1))
        nearest = tf.argmin(distances)
        is_known = tf.reduce_min(distances) <= tf.gather(self.reach[self.owners], nearest)
        is_known |= tf.reduce_min(distances - self.further) < 0
        return tf.where(is_known, tf.gather(self.owners.astype(np.float32), nearest), float(UNKNOWN))

    def save(self, folder: str) -> None:
        files.write(files.join(folder, FILE), safetensors.numpy.save(dataclasses.asdict(self)))

    @classmethod
    def load(cls, folder: str) -> "Recogniser | None":
        """None for a model of one product."""
        path = files.join(folder, FILE)
        if not files.exists(path):
            return None
        return cls(**arrays.of_recogniser(safetensors.numpy.load(files.read(path))))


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
