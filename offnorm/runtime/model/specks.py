"""Covering an image's small regions, to learn whether they are all that is wrong with it."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..images.picture import Picture
from .frame import Frame
from .regions import Region

MOST_SPECKS = 32
SHARES = (0.7, 0.35, 0.0)  # of a window's largest difference from its likest place: what differs more is replaced
RIM = 0.1  # of an error cell: differences are averaged over this, and as much is replaced around them
COMPARED_SIDE = 24  # about as many pixels of a window's side are compared with each place
Window = tuple[slice, slice]


def covered(picture: Picture, specks: Sequence[Region], frame: Frame) -> Iterator[Picture]:
    """Copies in which each region is replaced from the likest place of the same image, sparingly at first."""
    if not 0 < len(specks) <= MOST_SPECKS:
        return
    cell = frame.cell_in(picture.size)
    rim, values = math.ceil(RIM * cell), _comparable(picture, frame)
    is_speck = np.zeros(picture.size, bool)
    for speck in specks:
        is_speck[_window(speck, rim, picture.size)] = True
    windows = [_window(speck, math.ceil(cell), picture.size) for speck in specks]
    sources = [_likest(values, window, is_speck) for window in windows]
    for share in SHARES:
        pixels = picture.pixels.copy()
        for window, source in zip(windows, sources, strict=True):
            differences = _summed(_differences(values[window], values[source]), rim)
            is_replaced = _summed(differences >= share * differences.max(), 2 * rim) > 0
            pixels[window][is_replaced] = picture.pixels[source][is_replaced]
        yield Picture(pixels)


def _comparable(picture: Picture, frame: Frame) -> np.ndarray:
    """[height, width, channels], in which a missing value does not outweigh all else."""
    scale = frame.levels.scale
    return scale.picture(picture.pixels[..., 0]) if scale else picture.pixels


def _window(speck: Region, margin: int, size: tuple[int, int]) -> Window:
    return (
        slice(max(0, speck.y - margin), min(size[0], speck.y + speck.height + margin)),
        slice(max(0, speck.x - margin), min(size[1], speck.x + speck.width + margin)),
    )


def _likest(values: np.ndarray, window: Window, is_speck: np.ndarray) -> Window:
    """Among the places of the window's size that hold least of any speck, the one that differs least from it."""
    rows, columns = window
    size = height, width = rows.stop - rows.start, columns.stop - columns.start
    step = max(1, max(size) // COMPARED_SIDE)
    places = sliding_window_view(values, (*size, values.shape[2]))[:, :, 0, ::step, ::step]
    specks = sliding_window_view(is_speck, size)[..., ::step, ::step]
    top, left = rows.start, columns.start
    own = places[top, left].astype(np.float32)
    # Coarsely within three windows, and then pixel by pixel.
    for spacing, reach in ((max(1, min(size) // 8), 24), (1, 8)):
        offsets = spacing * np.arange(-reach, reach + 1)
        tops = np.unique((top + offsets).clip(0, places.shape[0] - 1))
        lefts = np.unique((left + offsets).clip(0, places.shape[1] - 1))
        costs = np.array([np.abs(places[row, lefts] - own).mean((1, 2, 3)) for row in tops])
        overlaps = np.array([specks[row, lefts].sum((1, 2)) for row in tops])
        row, column = np.unravel_index(np.where(overlaps == overlaps.min(), costs, np.inf).argmin(), costs.shape)
        top, left = int(tops[row]), int(lefts[column])
    return slice(top, top + height), slice(left, left + width)


def _differences(own: np.ndarray, other: np.ndarray) -> np.ndarray:
    """[height, width]: Mahalanobis distances, so that a new colour stands out of a texture's light and shade."""
    offsets = (own.astype(np.float64) - other).reshape(-1, own.shape[2])
    spread = np.atleast_2d(np.cov(other.reshape(offsets.shape), rowvar=False, bias=True))
    ridge = 1e-3 * (np.trace(spread) or 1) * np.eye(len(spread))
    return np.sqrt(np.sum(offsets @ np.linalg.inv(spread + ridge) * offsets, 1)).reshape(own.shape[:2])


def _summed(values: np.ndarray, reach: int) -> np.ndarray:
    """Over the square around each pixel."""
    for axis in (0, 1):
        padded = np.pad(values, [(reach, reach) if at == axis else (0, 0) for at in (0, 1)])
        values = sliding_window_view(padded, 2 * reach + 1, axis).sum(-1)
    return values
