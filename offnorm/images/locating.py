"""Finding a part in an image and cutting it out upright, inside the graph, with no branch on what the image shows.

Every place and angle is tried on a tiny copy. The best few are refined, and the winner again on the part's own pixels.
"""

import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from scipy import ndimage

from offnorm.images import decoding, matching, posing, strips
from offnorm.images.posing import ANGLE, PLACE, View
from offnorm.runtime.model import places
from offnorm.runtime.model.frame import Part

SEARCH_CELLS = range(23, 10, -2)  # across the part's span: the most that `SEARCH_PRODUCTS` allows
SEARCH_PRODUCTS = 30_000_000
ANGLES_FOR_A_CELL = 1.5  # so that the part's rim is never more than a cell from where it is expected
FINER = 3  # times the search's cells, for choosing among the candidates
CANDIDATES, RIVALS = 6, 2  # at other angles, as a nearly symmetric part needs; and at other places
AS_THE_EXAMPLE = 0.002  # of a match: settles the angle of a symmetric part, which rounding would otherwise
MOST_OVERHANG = 0.015  # of the span: how far the usual outline may lie beyond the image's edge
OUTLINE_POINTS = 32
SAME_SHAPE = 0.02
LEAST_ZOOM = 0.05  # a smaller image shows no part, and blowing it up would only take memory
MOST_CROPPING = 4  # in area; a larger image than that is taken to be of a finer camera


class Found(NamedTuple):
    """All are numbers but the first three."""

    image: tf.Tensor  # RGB [height, width, 3] of the part's window
    pose: tf.Tensor  # [1, 6]
    extent: tf.Tensor  # the image's height and width in the units of poses
    zoom: tf.Tensor  # the image's pixels along such a unit
    match: tf.Tensor
    rival: tf.Tensor  # the best match of a whole part elsewhere
    overhang: tf.Tensor  # beyond the image's edge, as a share of the span

    def problem(self, part: Part) -> tf.Tensor:
        """One of the numbers in `places`, as a float."""
        if_whole = tf.where(self.rival >= part.least_rival, float(places.SEVERAL), float(places.FOUND))
        if_there = tf.where(self.overhang > MOST_OVERHANG, float(places.CUT_OFF), if_whole)
        return tf.where(self.match >= part.least_match, if_there, float(places.ABSENT))

    def place(self, part: Part) -> tuple[tf.Tensor, ...]:
        """x, y and the angle, as in a `places.Place`."""
        x, y = ((row @ np.array([*part.anchor, 1], np.float32)[:, None])[0, 0] for row in posing.matrix_of(self.pose))
        turns = (part.tilt - self.pose[0, 2]) / (2 * np.pi)
        return x * self.zoom, y * self.zoom, 360 * (turns - tf.floor(turns + 0.5))


class Locator:
    """`zooming` is how much nearer or further than in training the camera may be."""

    def __init__(self, part: Part, zooming: float = 0.0) -> None:
        self._part, self._colour = part, matching.telling_colour(part)
        spans = math.prod(part.scene) / part.span**2
        affordable = (one for one in SEARCH_CELLS if spans * ANGLES_FOR_A_CELL * one**5 <= SEARCH_PRODUCTS)
        cells = next(affordable, SEARCH_CELLS[-1])
        self._coarse, self._middle, self._fine = (
            matching.Template(part, self._colour, count) for count in (cells, FINER * cells, len(part.picture))
        )
        count = 1 if part.is_round else 4 * math.ceil(ANGLES_FOR_A_CELL * cells / 4)
        self._angles = (part.tilt + np.arange(count) * 2 * np.pi / count).astype(np.float32)
        self._kernels = self._coarse.kernels(self._angles)
        strains = np.array(part.strain_limits) + np.outer([-1, 1], [zooming, 0, 0])
        self._limits = np.hstack([np.outer([-1e6, 1e6], np.ones(3)), strains]).astype(np.float32)
        self._outline = _outline(part)

    def find(self, shot: decoding.Shot, scale: float) -> Found:
        """The part's window has `scale` pixels along one of the usual image."""
        size = shot(lambda pixels, _: tf.shape(pixels)[:2])
        zoom = self._zoom(size)
        extent = tf.cast(size, tf.float32) / zoom
        pose, match, rival = self._search(shot, size, extent)
        # An empty belt matches a little in many places, and rounding would pick another on each device.
        middle = tf.concat(
            [extent[None, 1:] / 2, extent[None, :1] / 2, np.array([[self._part.tilt, 0, 0, 0]], np.float32)], 1
        )
        is_there = tf.cast(match >= self._part.least_match, tf.float32)
        pose = middle + is_there * (pose - middle)

        near, corner, covered = self._near(shot, size, zoom, pose, scale)
        fine = View.of(_resized(self._in_one_channel(near), _cells(covered, self._fine.pitch)), corner, covered)
        pose += is_there * (self._fine.refined(fine, pose, self._limits) - pose)
        rows, columns = (max(2, round(side * scale)) for side in self._part.window)
        planes, _ = View.of(near, corner, covered).at(pose, posing.grid((rows, columns), self._part.window))
        image = tf.reshape(tf.transpose(planes), [rows, columns, 3])
        return Found(image, pose, extent, zoom, match, rival, self._overhang(pose, extent)[0, 0])

    def _zoom(self, size: tf.Tensor) -> tf.Tensor:
        """An image of the usual shape shows the usual scene in other pixels. One of another shape is another crop."""
        down, across = tf.unstack(tf.cast(size, tf.float32) / np.array(self._part.scene, np.float32), 2)
        is_resized = (tf.abs(down - across) < SAME_SHAPE * down) | (down * across > MOST_CROPPING)
        return tf.where(is_resized & (down * across > LEAST_ZOOM**2), tf.sqrt(down * across), 1.0)

    def _search(self, shot: decoding.Shot, size: tf.Tensor, extent: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """The best pose [1, 6], its match, and its rival's."""
        cells = _cells(extent, self._middle.pitch)
        shrunk = shot(lambda pixels, shade: strips.resize(pixels, shade, cells))
        overview = self._in_one_channel(decoding.in_colour(shrunk))
        middle = View.of(overview, tf.zeros(2), extent)
        coarse = View.of(_resized(overview, _cells(extent, self._coarse.pitch)), tf.zeros(2), extent)
        poses = self._coarse.refined(coarse, self._candidates(coarse), self._limits)
        poses = self._middle.refined(middle, poses, self._limits)
        matches = self._middle.match(middle, poses)
        merits = matches + AS_THE_EXAMPLE * tf.cos(poses[:, ANGLE] - (self._part.tilt + 0.1))
        best = tf.math.top_k(tf.reshape(merits, [1, -1]), 1).indices[0]
        pose = tf.gather(poses, best)
        across, down = posing.on_the_part(pose, poses[:, :1], poses[:, 1:2])
        height, width = self._part.window
        is_apart = (tf.abs(across) > width / 2) | (tf.abs(down) > height / 2)
        is_rival = is_apart & (self._overhang(poses, extent) <= MOST_OVERHANG)
        return pose, tf.gather(matches, best)[0, 0], tf.reduce_max(matches * tf.cast(is_rival, tf.float32))

    def _candidates(self, view: View) -> tf.Tensor:
        """[count, 6]: the best poses, and the best of those that lie elsewhere."""
        matches = self._coarse.everywhere(view, self._kernels)
        x, y = ((tf.cast(tf.range(view.size[1 - at]), tf.float32) + 0.5) / view.density[at] for at in (0, 1))
        x, y = (tf.reshape(one, [1, -1]) for one in (x[None] + 0 * y[:, None], 0 * x[None] + y[:, None]))
        first = self._peaks(matches, x, y, CANDIDATES)
        is_near = tf.square(x - first[:1, :1]) + tf.square(y - first[:1, 1:2]) < (min(self._part.window) / 2) ** 2
        return tf.concat([first, self._peaks(matches - 2 * tf.cast(is_near, tf.float32), x, y, RIVALS)], 0)

    def _peaks(self, matches: tf.Tensor, x: tf.Tensor, y: tf.Tensor, count: int) -> tf.Tensor:
        """Each angle has a best place. These are the poses of the angles that do better than their neighbours."""
        best, at = tf.math.top_k(matches, 1)
        turns = np.arange(len(self._angles))
        neighbours = tf.maximum(*(tf.gather(best, np.roll(turns, by)) for by in (-1, 1)))
        merits = tf.reshape(best - tf.cast(best < neighbours, tf.float32), [1, -1])
        rest = np.pad(self._angles[:, None], [(0, 0), (0, 3)])
        poses = tf.concat([*(tf.gather(tf.reshape(one, [-1, 1]), at[:, 0]) for one in (x, y)), rest], 1)
        return tf.gather(poses, tf.math.top_k(merits, count).indices[0]) if len(turns) > 1 else poses

    def _near(
        self, shot: decoding.Shot, size: tf.Tensor, zoom: tf.Tensor, pose: tf.Tensor, scale: float
    ) -> tuple[tf.Tensor, ...]:
        """RGB of the square around a pose, from the image's own pixels; with its top left and its extent."""
        reach = self._part.span * (1 + float(np.abs(self._limits[:, posing.STRAIN]).max()))
        sides = tf.minimum(tf.cast(reach * zoom, tf.int32) + 1, size)
        wanted = tf.gather(pose[0, PLACE], [1, 0]) * zoom - tf.cast(sides, tf.float32) / 2
        start = tf.round(tf.minimum(tf.nn.relu(wanted), tf.cast(size - sides, tf.float32)))
        covered = tf.cast(sides, tf.float32) / zoom
        begin, cells = tf.concat([tf.cast(start, tf.int32), [0]], 0), _cells(covered, 1 / scale)

        def cropped(pixels: tf.Tensor, shade: decoding.Shader) -> tf.Tensor:
            return strips.resize(tf.slice(pixels, begin, tf.concat([sides, [-1]], 0)), shade, cells)

        return decoding.in_colour(shot(cropped)), start / zoom, covered

    def _in_one_channel(self, image: tf.Tensor) -> tf.Tensor:
        height, width, _ = tf.unstack(tf.shape(image), 3)
        return tf.reshape(self._colour @ tf.transpose(tf.reshape(image, [-1, 3])), [height, width, 1])

    def _overhang(self, poses: tf.Tensor, extent: tf.Tensor) -> tf.Tensor:
        """[count, 1]"""
        x, y = (row @ self._outline for row in posing.matrix_of(poses))
        beyond = tf.maximum(tf.maximum(-x, x - extent[1]), tf.maximum(-y, y - extent[0]))
        return tf.reduce_max(beyond, 1, keepdims=True) / self._part.span


def _cells(extent: tf.Tensor, pitch: float) -> tf.Tensor:
    return tf.maximum(tf.cast(tf.round(extent / pitch), tf.int32), 2)


def _resized(image: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    return tf.ensure_shape(tf.image.resize(image, size, "bicubic", antialias=True), [None, None, 1])


def _outline(part: Part) -> np.ndarray:
    """[3, points]: the silhouette's furthest point in each of some directions."""
    mask = part.shape.mask
    points = posing.grid(mask.shape, (part.span, part.span))[:, (mask & ~ndimage.binary_erosion(mask)).ravel()]
    angles = np.linspace(0, 2 * np.pi, OUTLINE_POINTS, endpoint=False)
    return points[:, (np.stack([np.cos(angles), np.sin(angles)], 1) @ points[:2]).argmax(1)]
