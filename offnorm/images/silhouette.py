"""A part's silhouette, from aligned pictures of it; and the smallest window that holds it."""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from offnorm.images import posing

RING = 0.06  # of the pictures' side: the belt is measured this far around the box
SMOOTHING, BLUR = 1.0, 3.0  # in pixels
MOST = 0.8  # what differs from the belt in the rest of the pictures is dirt
DEVIATIONS = 4.0  # of the belt's own values
LEAST_SLOPE = 0.014  # of white in a pixel, as at a sharp step of 4%
PLAINLY = 0.6  # of the part's largest difference from the belt
GAP, CRUMB = 0.02, 0.02  # of the side, and of the largest piece's area
LEAST_SHARE = 0.03  # of the box
MARGIN = 0.02  # of the silhouette's diameter: what is inspected around it
WORTH_TURNING = 0.85  # of the window's area


class Window(NamedTuple):
    """A rectangle around a silhouette."""

    angle: float  # in radians, clockwise as seen
    middle: np.ndarray  # x and y, from the picture's middle
    sides: np.ndarray  # width and height


def belt_around(pictures: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """[count, 3]: the colour around the mask in each of the pictures [count, side, side, 3]."""
    return np.asarray(np.median(pictures[:, _ring(mask)], 1))


def within(box: np.ndarray, pictures: np.ndarray) -> np.ndarray:
    """All that the part's edges enclose in a box, and so no soft shadow. The box, if that is next to nothing."""
    ring, belts = _ring(box), belt_around(pictures, box)[:, None, None]
    slopes = _slopes(pictures, SMOOTHING)
    offsets = np.abs(ndimage.gaussian_filter(pictures, (0, SMOOTHING, SMOOTHING, 0)) - belts).max(-1)
    covered = np.quantile(offsets, MOST, 0)  # also by what only some parts reach

    def stands_out(values: np.ndarray, least: float) -> np.ndarray:
        level = np.median(values[ring])
        return box & (values > level + max(DEVIATIONS * 1.48 * np.median(np.abs(values[ring] - level)), least))

    # An edge loses its slope when it is blurred, and a shadow does not. The strongest edges show how sharp any can be.
    sharpness = slopes / (_slopes(pictures, BLUR) + 1e-4)
    sharpest = np.median(sharpness[box & (slopes >= np.quantile(slopes[box], 0.99))])
    edges = stands_out(slopes, LEAST_SLOPE) & (sharpness > (1 + sharpest) / 2)
    marked = edges | stands_out(covered, PLAINLY * np.quantile(covered[box], 0.99))
    if not marked.any():
        return box
    gap = GAP * len(box)
    # Smoothing has spread each edge outwards.
    closed = ndimage.distance_transform_edt(ndimage.binary_fill_holes(widened(marked, gap))) > gap + SMOOTHING
    pieces, _ = ndimage.label(closed)
    areas = np.bincount(pieces.ravel(), closed.ravel())
    found = closed & box & (areas >= CRUMB * areas.max())[pieces]
    return found if found.sum() >= LEAST_SHARE * box.sum() else box


def widened(mask: np.ndarray, pixels: float) -> np.ndarray:
    return np.asarray(ndimage.distance_transform_edt(~mask) <= pixels)


def inspected(mask: np.ndarray) -> np.ndarray:
    """The silhouette and its margin, in which a burr shows and a part may lie a little off."""
    cells = np.argwhere(mask)
    diameter = 2 * np.hypot(*(cells - (cells.min(0) + cells.max(0)) / 2).T).max()
    return widened(mask, max(1.0, MARGIN * diameter))


def window_of(mask: np.ndarray) -> Window:
    """The smallest, in the mask's pixels. It is turned only if that makes it much smaller."""
    points = posing.grid(mask.shape, mask.shape)[:2, (mask & ~ndimage.binary_erosion(mask)).ravel()]

    def at(degrees: int) -> Window:
        turn = rotation(math.radians(degrees))
        along = turn.T @ points
        return Window(math.radians(degrees), turn @ (along.min(1) + along.max(1)) / 2, np.ptp(along, axis=1) + 1)

    plain, smallest = at(0), min(map(at, range(-45, 45)), key=lambda window: window.sides.prod())
    return smallest if smallest.sides.prod() < WORTH_TURNING * plain.sides.prod() else plain


def rotation(angle: float) -> np.ndarray:
    return np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])


def resampled(values: np.ndarray, size: tuple[int, int], window: Window) -> np.ndarray:
    """[height, width, channels] -> that window of it, upright as [size, channels]. The edge is repeated."""
    points = posing.grid(size, tuple(window.sides[::-1]))[:2]
    x, y = rotation(window.angle) @ points + window.middle[:, None] + (np.array(values.shape[1::-1])[:, None] - 1) / 2
    blur = 0.4 * math.sqrt(max(0.0, (window.sides[0] / size[1]) ** 2 - 1))
    planes = (ndimage.gaussian_filter(plane.astype(np.float32), blur) for plane in np.moveaxis(values, -1, 0))
    sampled = [ndimage.map_coordinates(plane, [y, x], order=1, mode="nearest") for plane in planes]
    return np.stack(sampled, -1).reshape(*size, -1)


def _slopes(pictures: np.ndarray, width: float) -> np.ndarray:
    """Those that most pictures have. Their median would also show an edge where half of them have a shadow."""
    down, across = (ndimage.gaussian_filter(pictures, width, order, axes=(1, 2)) for order in ((1, 0), (0, 1)))
    return np.asarray(np.hypot(np.median(down, 0), np.median(across, 0)).max(-1))


def _ring(mask: np.ndarray) -> np.ndarray:
    return widened(mask, RING * len(mask)) & ~mask
