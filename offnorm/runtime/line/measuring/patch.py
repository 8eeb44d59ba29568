"""The pixels around a region, made ready for finding its mark."""

import dataclasses
import math

import numpy as np

from ...images.picture import Picture
from ...model.regions import Region

Window = tuple[slice, slice]
MOST_PIXELS = 160**2  # a larger window is shrunk to this
LEAST_MARGIN = 8
APART = 0.33  # of the region's size, from its likest place, which should not show the mark too
_GREY = np.full((1, 3), 1 / 3, np.float32)


@dataclasses.dataclass(frozen=True)
class Patch:
    """The arrays are float32 [height, width], with a last axis of 3 for the colours."""

    window: Window  # of the image
    scale: float  # the image's pixels along one of the patch's
    cell: float  # over which the model blurs, in the patch's pixels
    outline: float  # the longer side of the region's box, likewise
    colours: np.ndarray  # from 0 to about 255
    grey: np.ndarray
    usual: np.ndarray  # the grey of the likest place nearby, which shows what edges belong to the part
    heat: np.ndarray  # the map, from 0 in the surroundings to 1 at the region's peak
    open_sides: tuple[bool, bool, bool, bool]  # left, top, right, bottom: whether the image goes on there

    @classmethod
    def around(cls, region: Region, picture: Picture, anomaly_map: np.ndarray, cell: float) -> "Patch":
        """`cell` is in the image's pixels here."""
        import cv2

        box = slice(region.y, region.y + region.height), slice(region.x, region.x + region.width)
        window = _widened(box, math.ceil(max(LEAST_MARGIN, cell)), picture.size)
        sides = [side.stop - side.start for side in window]
        scale = max(1.0, math.sqrt(math.prod(sides) / MOST_PIXELS))
        wide = _widened(window, max(sides) // 2, picture.size)
        nearby = _shades(picture.pixels[wide], scale)
        own = _within(window, wide, scale, nearby.shape)
        nearby_grey = cv2.transform(nearby, _GREY)
        grey = np.ascontiguousarray(nearby_grey[own])
        usual = _likest(nearby_grey, own, (APART * region.height / scale, APART * region.width / scale))
        heat = _heat(anomaly_map, region.peak, window, picture.size, grey.shape)
        rows, columns = window
        open_sides = columns.start > 0, rows.start > 0, columns.stop < picture.size[1], rows.stop < picture.size[0]
        colours, outline = np.ascontiguousarray(nearby[own]), max(region.width, region.height) / scale
        return cls(window, scale, cell / scale, outline, colours, grey, usual, heat, open_sides)


def _widened(window: Window, margin: int, size: tuple[int, int]) -> Window:
    (rows, columns), (height, width) = window, size
    return (
        slice(max(0, rows.start - margin), min(height, rows.stop + margin)),
        slice(max(0, columns.start - margin), min(width, columns.stop + margin)),
    )


def _within(window: Window, wide: Window, scale: float, shape: tuple[int, ...]) -> Window:
    """Where `window` lies in `wide`, once that is shrunk to `shape`."""

    def along(axis: int) -> slice:
        start = min(round((window[axis].start - wide[axis].start) / scale), shape[axis] - 1)
        return slice(start, start + max(1, round((window[axis].stop - window[axis].start) / scale)))

    return along(0), along(1)


def _shades(pixels: np.ndarray, scale: float) -> np.ndarray:
    """Three channels. Deep pixels are stretched over the range of bytes, and a missing value is the lowest."""
    import cv2

    step = max(1, int(scale / 2))  # averaging all of a huge region would take longer than the rest
    size = max(1, round(pixels.shape[1] / scale)), max(1, round(pixels.shape[0] / scale))
    taken = pixels[::step, ::step, : 3 if pixels.shape[2] > 2 else 1]
    shades = cv2.resize(np.ascontiguousarray(taken), size, interpolation=cv2.INTER_AREA).astype(np.float32)
    if pixels.dtype != np.uint8:
        known = shades[np.isfinite(shades)]
        low, high = (known.min(), known.max()) if known.size else (0, 1)
        shades = np.nan_to_num((shades - low) * np.float32(255 / max(high - low, 1e-12)))
    return shades if shades.ndim == 3 else cv2.cvtColor(shades, cv2.COLOR_GRAY2RGB)


def _likest(nearby: np.ndarray, own: Window, apart: tuple[float, float]) -> np.ndarray:
    """Among places that lie at least `apart` rows or columns away. It is flat if there is none."""
    import cv2

    costs = cv2.matchTemplate(nearby, nearby[own], cv2.TM_SQDIFF)
    (rows, columns), (down, across) = own, (2 + int(gap) for gap in apart)
    too_near = costs[max(0, rows.start - down) : rows.start + down]
    too_near[:, max(0, columns.start - across) : columns.start + across] = np.inf
    top, left = np.unravel_index(costs.argmin(), costs.shape)
    height, width = nearby[own].shape
    if np.isinf(costs[top, left]):
        return np.zeros((height, width), np.float32)
    return np.ascontiguousarray(nearby[top : top + height, left : left + width])


def _heat(
    anomaly_map: np.ndarray, peak: float, window: Window, size: tuple[int, int], shape: tuple[int, ...]
) -> np.ndarray:
    import cv2

    to_map = np.zeros((2, 3), np.float32)
    for axis, side in enumerate(window):
        per_pixel = anomaly_map.shape[axis] / size[axis]
        step = per_pixel * (side.stop - side.start) / shape[axis]
        to_map[1 - axis, [1 - axis, 2]] = step, side.start * per_pixel + (step - 1) / 2
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    values = cv2.warpAffine(anomaly_map, to_map, shape[::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE)
    floor = quantile(values, 0.1)
    return np.clip((values - floor) / np.float32(max(peak - floor, 1e-6)), 0, 1)


def quantile(values: np.ndarray, share: float) -> float:
    """Of a sample of [height, width], in a tenth of NumPy's time."""
    sample = values[::3, ::3].ravel()
    rank = int(share * (len(sample) - 1))
    return float(np.partition(sample, rank)[rank])
