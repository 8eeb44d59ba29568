"""The TIFFs that OpenSlide misreads: OME-TIFFs, pyramids in SubIFDs, and colours that are stored as separate pages."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import openslide
import tifffile
from PIL import Image

from offnorm.base import errors, limits
from offnorm.base.errors import UnreadableError
from offnorm.slides.reading import tiff_contents
from offnorm.slides.reading.tiff_contents import Picture

CACHE_BYTES = 32 << 20
JPEG = (tifffile.COMPRESSION.JPEG, tifffile.COMPRESSION.ALT_JPEG)


def slide_in(tiff: tifffile.TiffFile) -> Picture:
    main, *others = tiff_contents.scans(tiff)
    if others:
        raise UnreadableError(
            f"it holds {1 + len(others)} scanned areas; export each as a file of its own, as `bfconvert -series` does"
        )
    return main


def is_needed_for(picture: Picture) -> bool:
    """Whether `TiffSlide` must read it. Pixels that it cannot read are left to others, if those can find them."""
    page = picture.series.keyframe
    is_rgb = page.photometric == tifffile.PHOTOMETRIC.RGB or (page.compression in JPEG and page.samplesperpixel == 3)
    is_grey = page.photometric == tifffile.PHOTOMETRIC.MINISBLACK and page.samplesperpixel in (1, 3)
    if page.bitspersample == 8 and (is_rgb or is_grey):
        return picture.has_colour_pages or bool(picture.ome or page.subifds)
    if page.offset != page.parent.pages.first.offset:
        raise UnreadableError("its pixels are not 8-bit RGB; export it as that")
    return picture.has_colour_pages


class TiffSlide:
    """With those of OpenSlide's methods that `Slide` calls. It decodes only the tiles or strips that a read touches."""

    def __init__(self, path: str) -> None:
        self._tiff = tifffile.TiffFile(path)
        self._tiff.filehandle.set_lock(True)
        picture = slide_in(self._tiff)
        channels, levels = picture.rgb_order if picture.has_colour_pages else [0], picture.series.levels
        self._pages = [[_page(level, channel) for channel in channels] for level in levels]
        self.dimensions = picture.size
        # A level's sides are rounded, so the longer one tells its scale best.
        self.level_downsamples = [
            max(picture.size) / max(level.keyframe.imagewidth, level.keyframe.imagelength) for level in levels
        ]
        self.properties: dict[str, str] = {}
        segment_pixels = math.prod(_segment_size(levels[0].keyframe))
        if segment_pixels > limits.IMAGE_PIXELS:
            raise UnreadableError(f"it has over {limits.IMAGE_PIXELS:,} pixels in one piece; save it with tiles")
        self._segment = functools.lru_cache(max(4, CACHE_BYTES // (3 * segment_pixels)))(self._decode)

    def get_best_level_for_downsample(self, downsample: float) -> int:
        return max(0, sum(own <= downsample for own in self.level_downsamples) - 1)

    def read_region(self, location: tuple[int, int], level: int, size: tuple[int, int]) -> Image.Image:
        """RGBA, transparent outside the slide. `location` is (x, y) at full resolution."""
        left, top = (round(value / self.level_downsamples[level]) for value in location)
        page = self._pages[level][0].keyframe
        segment_height, segment_width = _segment_size(page)
        segments_across = math.ceil(page.imagewidth / segment_width)
        rows = _touched(top, size[1], segment_height, page.imagelength)
        columns = _touched(left, size[0], segment_width, page.imagewidth)
        region = Image.new("RGBA", size)
        for row, column in itertools.product(rows, columns):
            pixels = self._segment(level, row * segments_across + column)
            if pixels is None:  # not scanned
                continue
            x, y = column * segment_width, row * segment_height
            down = slice(max(0, top - y), min(top + size[1], page.imagelength) - y)
            across = slice(max(0, left - x), min(left + size[0], page.imagewidth) - x)
            region.paste(Image.fromarray(pixels[down, across]), (max(0, x - left), max(0, y - top)))
        return region

    def _decode(self, level: int, index: int) -> np.ndarray | None:
        """One tile or strip as RGB or RGBA, or None if the file leaves it out."""
        try:
            pieces = [piece for page in self._pages[level] for piece in self._pieces(page, index)]
        except Exception as error:  # the codecs raise many unrelated types on damaged data
            if errors.is_out_of_memory(error):
                raise MemoryError from error
            raise openslide.OpenSlideError(str(error)) from error
        if not pieces:
            return None
        pixels = np.dstack(pieces)
        return pixels[..., :4] if pixels.shape[2] >= 3 else pixels.repeat(3, 2)

    def _pieces(self, page: Any, index: int) -> Iterator[np.ndarray]:
        """[height, width, samples]: one, or one for each colour if the page stores them one after the other."""
        handle, planes = self._tiff.filehandle, page.keyframe.shaped[0]
        numbers = [plane * len(page.dataoffsets) // planes + index for plane in range(planes)]
        for number in numbers if any(page.databytecounts[number] for number in numbers) else ():
            with handle.lock:
                handle.seek(page.dataoffsets[number])
                data = handle.read(page.databytecounts[number])
            yield page.keyframe.decode(data, number, jpegtables=page.jpegtables)[0][0]

    def close(self) -> None:
        self._tiff.close()


def _page(level: Any, channel: int) -> Any:
    """A channel's page at the first depth and time."""
    outer = len(level.axes) - len(level.keyframe.axes)
    place = [channel if axis == "C" else 0 for axis in level.axes[:outer]]
    number = int(np.ravel_multi_index(place, level.shape[:outer])) if place else 0
    page = level[number] if number < len(level) else None
    if page is None or page.parent is not level.parent:
        raise UnreadableError("not all of its colour planes are in this file; export it as one RGB file")
    return page


def _segment_size(page: Any) -> tuple[int, int]:
    return (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, page.imagewidth)


def _touched(start: int, length: int, segment: int, limit: int) -> range:
    """The segments along one axis that hold pixels from `start` to `start + length`."""
    first, end = max(start, 0), min(start + length, limit)
    return range(first // segment, math.ceil(end / segment)) if first < end else range(0)
