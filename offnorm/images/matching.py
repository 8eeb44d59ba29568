"""Comparing a part's usual look with an image at one resolution: everywhere, or near given poses.

A match is a normalised correlation over the part and a ring of belt around it, so the lamp's strength does not count.
"""

import math

import numpy as np
import tensorflow as tf
from PIL import Image
from scipy import ndimage

from offnorm.images import posing
from offnorm.runtime.images import masks
from offnorm.runtime.model.frame import Part

RING, LEAST_RING = 0.05, 1.5  # of the span, and in cells
FAINT = 0.2  # of the look's contrast. It is added to an image's, so that an empty belt's faint grain matches nothing
MOST_POINTS = 3000
OUTLIER = 0.7  # in the look's contrast: a larger difference, as from dirt or a break, pulls no harder
DAMPING = 0.003  # keeps a step short in a direction that the look says little about
STIFFNESS = 0.02  # pulls the strain to none, which counts where the look says little of it, as across a thin part
STEPS = 3


def telling_colour(part: Part) -> np.ndarray:
    """[1, 3]: the mix of red, green and blue in which the part and its belt show most contrast."""
    colours = part.picture[_compared(part, len(part.picture))]
    _, axes = np.linalg.eigh(np.cov(colours, rowvar=False))
    return (axes[:, -1:].T * np.sign(axes[:, -1].sum() or 1)).astype(np.float32)


class Template:
    """The look in one channel and `cells` a side, with a mean of 0 and a deviation of 1."""

    def __init__(self, part: Part, colour: np.ndarray, cells: int) -> None:
        self.pitch, self._cells, self._compared = part.span / cells, cells, _compared(part, cells)
        look = np.asarray(Image.fromarray(part.picture @ colour[0]).resize((cells, cells), Image.Resampling.BICUBIC))
        self._level, self._contrast = float(look[self._compared].mean()), max(float(look[self._compared].std()), 1e-4)
        self._look = (look - self._level) / self._contrast
        used = np.flatnonzero(self._compared)
        used = np.sort(np.random.default_rng(0).permutation(used)[:MOST_POINTS])
        self._points = posing.grid((cells, cells), (part.span, part.span))[:, used]
        self._values = self._look.reshape(1, -1)[:, used]
        self._steps, self._pull = self._solved(used, part)

    def kernels(self, angles: np.ndarray) -> np.ndarray:
        """[2, cells, cells, 1, angles], for `everywhere`. `cells` must be odd."""
        return np.stack([self._turned(angle) for angle in angles], -1)[..., None, :].astype(np.float32)

    def everywhere(self, view: posing.View, kernels: np.ndarray) -> tf.Tensor:
        """[angles, pixels]: the match with the part's middle on each pixel."""
        looks, weights = kernels
        image, rim = tf.reshape(self._scaled(view.planes), [view.size[0], view.size[1]]), self._cells // 2
        for axis in (0, 1):  # what the edge cuts off goes on beyond it
            places = tf.range(-rim, view.size[axis] + rim)
            image = tf.gather(image, tf.clip_by_value(places, 0, view.size[axis] - 1), axis=axis)

        def summed(values: tf.Tensor, kernel: np.ndarray) -> tf.Tensor:
            sums = tf.nn.conv2d(values[None, :, :, None], kernel, 1, "VALID")
            return tf.reshape(tf.transpose(sums, [0, 3, 1, 2]), [kernel.shape[-1], -1])

        variances = summed(image * image, weights) - tf.square(summed(image, weights))
        return summed(image, looks) / tf.sqrt(tf.nn.relu(variances) + FAINT**2)

    def refined(self, view: posing.View, poses: tf.Tensor, limits: np.ndarray) -> tf.Tensor:
        """Poses [count, 6] after a few Gauss-Newton steps. `limits` [2, 6] bounds them."""

        def step(done: tf.Tensor, poses: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            seen, expected, weights = self._standardised(view, poses)
            change = (weights * tf.clip_by_value(seen - expected, -OUTLIER, OUTLIER)) @ self._steps
            change += poses @ self._pull
            # The shift is along the part's own axes.
            shift, angle = change * np.array([1, 1, 0, 0, 0, 0], np.float32), poses[:, posing.ANGLE]
            change += (tf.cos(angle) - 1) * shift + tf.sin(angle) * (shift @ _QUARTER_TURN)
            return done + 1, tf.minimum(tf.maximum(poses - change, limits[:1]), limits[1:])

        return tf.while_loop(lambda done, _: done < STEPS, step, (0, poses))[1]

    def match(self, view: posing.View, poses: tf.Tensor) -> tf.Tensor:
        """[count, 1], up to 1. It is of what is in view, and a little lower the less that is."""
        seen, expected, weights = self._standardised(view, poses, FAINT)
        share = tf.reduce_mean(weights, 1, keepdims=True) + 1e-6
        return tf.reduce_mean(weights * seen * expected, 1, keepdims=True) / share**0.75

    def correlation(self, angle: float) -> float:
        """Of the look with itself at another angle."""
        look, _ = self._turned(angle)
        return float((look * self._look).sum())

    def _scaled(self, values: tf.Tensor) -> tf.Tensor:
        return (values - self._level) * (1 / self._contrast)

    def _standardised(self, view: posing.View, poses: tf.Tensor, faint: float = 0.01) -> tuple[tf.Tensor, ...]:
        """The image's values and the look's, over the points in view, and those points' weights: [poses, points]."""
        values, weights = (tf.reshape(one, [poses.shape[0], -1]) for one in view.at(poses, self._points))
        shares = weights / (tf.reduce_sum(weights, 1, keepdims=True) + 1e-3)

        def standardised(values: tf.Tensor) -> tf.Tensor:
            offsets = values - tf.reduce_sum(shares * values, 1, keepdims=True)
            return offsets / tf.sqrt(tf.reduce_sum(shares * offsets * offsets, 1, keepdims=True) + faint**2)

        return standardised(self._scaled(values)), standardised(self._values), weights

    def _turned(self, angle: float) -> tuple[np.ndarray, np.ndarray]:
        """The kernels that give an image's covariance with the turned look, and its mean there."""
        look, weights = (
            ndimage.rotate(values, -math.degrees(angle), reshape=False, order=order, mode="nearest")
            for values, order in ((self._look, 3), (self._compared.astype(np.float32), 1))
        )
        weights = weights / weights.sum()
        look = look - (weights * look).sum()
        return weights * look / math.sqrt((weights * look**2).sum() + 1e-9), weights

    def _solved(self, used: np.ndarray, part: Part) -> tuple[np.ndarray, np.ndarray]:
        """[points, 6] and [6, 6]: to the best change of a pose, from its differences and from the pose itself."""
        down, across = (slopes.ravel()[used] for slopes in np.gradient(self._look))
        x, y = self._points[:2] / (part.span / 2)
        turning = (x * down - y * across) * (not part.is_round)
        slopes = np.stack([across, down, turning, x * across + y * down, x * across - y * down, y * across + x * down])
        lamp = np.stack([np.ones(len(used)), self._values[0]])  # whose effects standardising takes out
        slopes -= slopes @ np.linalg.pinv(lamp) @ lamp
        products = slopes @ slopes.T
        firmness = np.trace(products[:2, :2]) + 1e-6
        prior = STIFFNESS * firmness * np.diag([0, 0, 0, 0, 1, 1])
        inverse = np.linalg.inv(products + prior + DAMPING * firmness * np.eye(6))
        units = self.pitch * np.array([1, 1] + [2 / part.span] * 4)
        return (slopes.T @ inverse * units).astype(np.float32), (prior @ inverse * units / units[:, None]).astype(
            np.float32
        )


_QUARTER_TURN = np.pad(np.array([[0, 1], [-1, 0]], np.float32), (0, 4))


def _compared(part: Part, cells: int) -> np.ndarray:
    """[cells, cells]: the part and its ring."""
    shares = masks.resize_map(part.shape.mask, (cells, cells))
    return np.asarray(ndimage.distance_transform_edt(shares < shares.max() / 4) <= max(RING * cells, LEAST_RING))
