"""Hiding all that lies outside the region of interest, so that no error can depend on it."""

import math
from collections.abc import Iterable

import numpy as np
import tensorflow as tf

from offnorm.runtime.images import masks
from offnorm.runtime.model.frame import Frame, Roi

FINENESS = 2  # the mask's pixels along one pixel of the resized image


def fit(mask: np.ndarray, images: Iterable[np.ndarray], frame: Frame) -> Roi:
    """From a mask of the typical image's size. The outside gets the inside's usual colour, for a faint edge."""
    scale = min(1.0, FINENESS * math.sqrt(frame.area / mask.size))
    colours = [image[_at_least_a_pixel(mask, (image.shape[0], image.shape[1]))].mean(0, np.float64) for image in images]
    size = max(1, round(mask.shape[0] * scale)), max(1, round(mask.shape[1] * scale))
    return Roi.of(_at_least_a_pixel(mask, size), np.median(colours, 0).tolist())


def confine(image: tf.Tensor, roi: Roi | None, top: int | tf.Tensor = 0, height: tf.Tensor | None = None) -> tf.Tensor:
    """[height, width, 1 or 3] of any size, with one flat colour outside the region.

    A strip of an image says at which row it starts, and how high the whole is.
    """
    if roi is None:
        return image
    rows, width = tf.shape(image)[0], tf.shape(image)[1]
    inside = tf.constant(roi.mask[..., None].astype(np.float32))
    for axis, (places, length) in enumerate(
        [(top + tf.range(rows), rows if height is None else height), (tf.range(width), width)]
    ):
        inside = tf.gather(inside, (2 * places + 1) * roi.size[axis] // (2 * length), axis=axis)
    return tf.where(inside > 0.5, image, tf.constant(roi.fill))


def sample(image: tf.Tensor, roi: Roi, count: int) -> tf.Tensor:
    """[count, 3]: pixels of RGB [height, width, 3], from all over the region."""
    places = np.argwhere(roi.mask)
    # At random, since even steps could fall in one column.
    rows, columns = places[np.resize(np.random.default_rng(0).permutation(len(places)), count)].astype(np.int32).T
    height, width = tf.shape(image)[0], tf.shape(image)[1]
    rows, columns = (2 * rows + 1) * height // (2 * roi.size[0]), (2 * columns + 1) * width // (2 * roi.size[1])
    return tf.gather(tf.reshape(image, [-1, 3]), rows * width + columns)


def _at_least_a_pixel(mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resized, so that a thin region does not vanish."""
    shares = masks.resize_map(mask, size)
    return shares >= shares.max() / 2
