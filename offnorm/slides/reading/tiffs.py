"""What OpenSlide misses in a TIFF: colours that are stored as separate planes, and some ways of stating the scale."""

import functools
import itertools
import math
from typing import Any

import numpy as np
import openslide
import tifffile
from PIL import Image

from offnorm.base import errors, limits
from offnorm.base.errors import UnreadableError

CACHE_BYTES = 32 << 20
MICROMETRES_IN = {"nm": 1e-3, "µm": 1.0, "μm": 1.0, "um": 1.0, "micron": 1.0, "mm": 1e3, "cm": 1e4, "m": 1e6}
MICROMETRES_IN_TIFF_UNIT = {2: 25_400.0, 3: 1e4, 4: 1e3, 5: 1.0}  # by the value of the ResolutionUnit tag


def _ome_pixels(tiff: tifffile.TiffFile) -> dict[str, Any]:
    """The first image's `Pixels` element; empty if the file is no OME-TIFF."""
    if not tiff.is_ome:
        return {}
    images = tifffile.xml2dict(tiff.ome_metadata)["OME"].get("Image", {})
    return dict((images[0] if isinstance(images, list) else images).get("Pixels", {}))


def stated_mpp(tiff: tifffile.TiffFile) -> float | None:
    """Micrometres for each pixel, from OME's metadata or else from the resolution tags."""
    pixels = _ome_pixels(tiff)
    unit = MICROMETRES_IN.get(pixels.get("PhysicalSizeXUnit", "µm"))
    if pixels.get("PhysicalSizeX") and unit:
        return float(pixels["PhysicalSizeX"]) * unit
    page = tiff.pages.first
    imagej_unit = (tiff.imagej_metadata or {}).get("unit", "").replace("\\u00B5", "µ")
    unit = MICROMETRES_IN.get(imagej_unit) or MICROMETRES_IN_TIFF_UNIT.get(page.resolutionunit)
    pixel_count, unit_count = page.tags.valueof("XResolution", (0, 0))
    return unit * unit_count / pixel_count if unit and pixel_count and unit_count else None


def has_colour_planes(tiff: tifffile.TiffFile) -> bool:
    """Whether the first page is only one channel of the picture. Channels that are not RGB are refused."""
    series = tiff.series[0]
    if series.keyframe.samplesperpixel > 1:
        return False
    if "C" not in series.axes:
        if series.shape[:-2] == (3,) and series.axes[0] in "IQ":  # tifffile's letters for pages of unknown meaning
            raise UnreadableError("it has three grey pages, and does not say if they are colours; save it as RGB")
        return False
    channels = series.shape[series.axes.index("C")]
    if channels != 3 or series.dtype != np.uint8:
        raise UnreadableError(f"it has {channels} channels of {series.dtype}; export it as 8-bit RGB")
    return True


def _rgb_order(tiff: tifffile.TiffFile) -> list[int]:
    """Which channels are red, green and blue: as they are named, or else as they are stored."""
    channels = _ome_pixels(tiff).get("Channel")
    names = [str(channel.get("Name", "")).lower() for channel in channels] if isinstance(channels, list) else []
    for colours in (("red", "green", "blue"), ("r", "g", "b")):
        if set(names) == set(colours):
            return [names.index(colour) for colour in colours]
    return [0, 1, 2]


class ColourPlanes:
    """Three grey planes as one RGB slide, with those of OpenSlide's methods that `Slide` calls."""

    def __init__(self, path: str) -> None:
        self._tiff = tifffile.TiffFile(path)
        levels, order = self._tiff.series[0].levels, _rgb_order(self._tiff)
        self._planes = [[_plane(level, channel) for channel in order] for level in levels]
        self.dimensions = (levels[0].keyframe.imagewidth, levels[0].keyframe.imagelength)
        self.level_downsamples = [self.dimensions[0] / level.keyframe.imagewidth for level in levels]
        self.properties: dict[str, str] = {}
        segment_pixels = math.prod(levels[0].keyframe.chunks)
        if segment_pixels > limits.IMAGE_PIXELS:
            raise UnreadableError(f"it has over {limits.IMAGE_PIXELS:,} pixels in one piece; save it with tiles")
        self._segment = functools.lru_cache(max(3, CACHE_BYTES // segment_pixels))(self._decode)

    def get_best_level_for_downsample(self, downsample: float) -> int:
        return max(0, sum(own <= downsample for own in self.level_downsamples) - 1)

    def read_region(self, location: tuple[int, int], level: int, size: tuple[int, int]) -> Image.Image:
        """RGBA, transparent outside the slide. `location` is (x, y) at full resolution."""
        left, top = (round(value / self.level_downsamples[level]) for value in location)
        page = self._planes[level][0].keyframe
        segment_height, segment_width = page.chunks
        segments_across = math.ceil(page.imagewidth / segment_width)
        rows = _touched(top, size[1], segment_height, page.imagelength)
        columns = _touched(left, size[0], segment_width, page.imagewidth)
        region = Image.new("RGBA", size)
        for row, column in itertools.product(rows, columns):
            planes = [self._segment(level, colour, row * segments_across + column) for colour in range(3)]
            if any(plane is None for plane in planes):  # not scanned
                continue
            x, y = column * segment_width, row * segment_height
            down = slice(max(0, top - y), min(top + size[1], page.imagelength) - y)
            across = slice(max(0, left - x), min(left + size[0], page.imagewidth) - x)
            pixels = np.dstack([plane[down, across] for plane in planes if plane is not None])
            region.paste(Image.fromarray(pixels), (max(0, x - left), max(0, y - top)))
        return region

    def _decode(self, level: int, colour: int, index: int) -> np.ndarray | None:
        """One tile or strip as [height, width], or None if the file leaves it out."""
        page, handle = self._planes[level][colour], self._tiff.filehandle
        try:
            if not page.databytecounts[index]:
                return None
            handle.seek(page.dataoffsets[index])
            data = handle.read(page.databytecounts[index])
            return np.asarray(page.keyframe.decode(data, index, jpegtables=page.jpegtables)[0][0, :, :, 0])
        except Exception as error:  # the codecs raise many unrelated types on damaged data
            if errors.is_out_of_memory(error):
                raise MemoryError from error
            raise openslide.OpenSlideError(str(error)) from error

    def close(self) -> None:
        self._tiff.close()


def _plane(level: Any, channel: int) -> Any:
    """A channel's page at the first depth and time."""
    place = [channel if axis == "C" else 0 for axis in level.axes[:-2]]
    number = int(np.ravel_multi_index(place, level.shape[:-2]))
    page = level[number] if number < len(level) else None
    if page is None or page.parent is not level.parent:
        raise UnreadableError("not all of its colour planes are in this file; export it as one RGB file")
    return page


def _touched(start: int, length: int, segment: int, limit: int) -> range:
    """The segments along one axis that hold pixels from `start` to `start + length`."""
    first, end = max(start, 0), min(start + length, limit)
    return range(first // segment, math.ceil(end / segment)) if first < end else range(0)
