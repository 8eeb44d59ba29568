"""Where a part lies in an image, and reading the image's pixels there.

A pose is a row of x, y, angle, zoom, stretch and shear. It takes a point of the upright part into the image: it strains
the point by the last three, turns it clockwise as seen, and moves it. A pixel's middle lies at a half.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

PLACE, ANGLE, STRAIN = slice(0, 2), slice(2, 3), slice(3, 6)


class View(NamedTuple):
    """Some of an image at some resolution."""

    planes: tf.Tensor  # [channels, pixels], row by row
    size: tf.Tensor  # height and width
    corner: tuple[tf.Tensor, tf.Tensor]  # x and y of its top left, in the units of poses
    density: tuple[tf.Tensor, tf.Tensor]  # its pixels along one such unit, across and down

    @classmethod
    def of(cls, image: tf.Tensor, top_left: tf.Tensor, extent: tf.Tensor) -> "View":
        """`image` [height, width, channels] shows the `extent` [2] from `top_left` [2]; both give rows first."""
        size = tf.shape(image)[:2]
        down, across = tf.unstack(tf.cast(size, tf.float32) / extent, 2)
        top, left = tf.unstack(top_left, 2)
        return cls(tf.transpose(tf.reshape(image, [-1, image.shape[2]])), size, (left, top), (across, down))

    def at(self, poses: tf.Tensor, points: np.ndarray) -> tuple[tf.Tensor, tf.Tensor]:
        """Bilinear values [channels, poses * points], with the edge repeated; and how far inside each point lies."""
        firsts, shares, depths = [], [], []
        sides = self.size[1], self.size[0]
        for row, corner, density, side in zip(matrix_of(poses), self.corner, self.density, sides, strict=True):
            shift = (corner * density + 0.5) * np.array([0, 0, 1], np.float32)
            wanted = tf.reshape((row * density - shift) @ points, [1, -1])
            last = tf.cast(side - 1, tf.float32)
            nearest = tf.clip_by_value(wanted, 0.0, last)
            firsts.append(tf.floor(tf.minimum(nearest, last - 1)))
            shares.append(nearest - firsts[-1])
            depths.append(1 - tf.abs(wanted - nearest))
        column, row = (tf.cast(first, tf.int32) for first in firsts)
        places = tf.broadcast_to(row * sides[0] + column, [self.planes.shape[0], poses.shape[0] * points.shape[1]])

        def along_row(starts: tf.Tensor) -> tf.Tensor:
            left, right = (tf.gather(self.planes, at, axis=1, batch_dims=1) for at in (starts, starts + 1))
            return left + shares[0] * (right - left)

        upper, lower = along_row(places), along_row(places + sides[0])
        return upper + shares[1] * (lower - upper), tf.nn.relu(tf.minimum(*depths))


def matrix_of(poses: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """[poses, 6] -> two rows [poses, 3], whose products with `grid`'s points are x and y in the image."""
    cos, sin = tf.cos(poses[:, ANGLE]), tf.sin(poses[:, ANGLE])
    along_x, along_y, shift = np.eye(3, dtype=np.float32)
    strained_x = poses[:, STRAIN] @ np.array([[1, 0, 0], [1, 0, 0], [0, 1, 0]], np.float32) + along_x
    strained_y = poses[:, STRAIN] @ np.array([[0, 1, 0], [0, -1, 0], [1, 0, 0]], np.float32) + along_y
    x, y = (poses[:, at : at + 1] * shift for at in (0, 1))
    return cos * strained_x - sin * strained_y + x, sin * strained_x + cos * strained_y + y


def on_the_part(pose: tf.Tensor, x: tf.Tensor, y: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Undoes one pose [1, 6], for points of the image whose `x` and `y` have two axes and broadcast."""
    (a, b, left), (c, d, top) = ([row[:, at : at + 1] for at in range(3)] for row in matrix_of(pose))
    x, y = (x - left) / (a * d - b * c), (y - top) / (a * d - b * c)
    return d * x - b * y, a * y - c * x


def grid(size: tuple[int, ...], extent: tuple[float, ...]) -> np.ndarray:
    """[3, rows * columns]: x, y and 1 of the middles of the cells that divide an `extent` about the origin."""
    middles = [((np.arange(count) + 0.5) / count - 0.5) * length for count, length in zip(size, extent, strict=True)]
    y, x = np.meshgrid(*middles, indexing="ij")
    return np.stack([x.ravel(), y.ravel(), np.ones(x.size)]).astype(np.float32)
