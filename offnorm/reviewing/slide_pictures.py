"""The pictures that the viewer asks for: a slide's overview, its tiles and those of its map, and thumbnails."""

import dataclasses
import functools
import io
import math

import numpy as np
import tifffile
from PIL import Image

from offnorm.base import files
from offnorm.base.errors import OffnormError
from offnorm.reviewing import pictures
from offnorm.reviewing.refusals import NotFoundError
from offnorm.reviewing.slides import OutlinedSlide, Region

SIDE = 256  # of the viewer's tiles, and of those in `heatmap.tiff`
OVERVIEW_SIDE = 1600
HEAT_OPACITY = 0.45
NO_HEAT = (110, 118, 128, 90)  # a grey veil, so that what has no score differs from what is cold


@dataclasses.dataclass(frozen=True)
class Pyramid:
    """Tiles from the slide's top-left corner. A pixel of level n covers `unit` * 2^n full-resolution ones."""

    unit: float
    levels: int
    side: int = SIDE

    def corner(self, slide: OutlinedSlide, level: int, column: int, row: int) -> tuple[float, float]:
        """A tile's (x, y) on the slide."""
        if 0 <= level < self.levels:
            span = self.side * self.unit * 2**level
            if 0 <= column < slide.size[1] / span and 0 <= row < slide.size[0] / span:
                return column * span, row * span
        raise NotFoundError("The slide has no such tile.")


def overview_zoom(slide: OutlinedSlide) -> float:
    """Full-resolution pixels for each of the overview's."""
    return max(1.0, max(slide.size) / OVERVIEW_SIDE)


def tissue_pyramid(slide: OutlinedSlide) -> Pyramid:
    """The levels that are sharper than the overview."""
    return Pyramid(1, math.ceil(math.log2(overview_zoom(slide))))


def heat_pyramid(slide: OutlinedSlide) -> Pyramid:
    """The map's pixels are cells of the model's tiles, and so its sides are not quite the slide's."""
    cell = slide.result.tile_pixels / slide.result.settings.cells
    return Pyramid(cell, 1 + max(0, math.ceil(math.log2(max(slide.size) / cell / SIDE))))


def overview(slide: OutlinedSlide) -> bytes:
    """The whole slide as a JPEG. Its last row or column may reach past the slide."""
    with slide.overview_lock:  # the page and its thumbnails all ask at once
        return _overview(slide)


@functools.lru_cache(maxsize=16)
def _overview(slide: OutlinedSlide) -> bytes:
    zoom = overview_zoom(slide)
    height, width = (math.ceil(round(side / zoom, 6)) for side in slide.size)
    with slide.opened() as opened:
        return pictures.jpeg(Image.fromarray(opened.overview(zoom, width, height)))


def tile(slide: OutlinedSlide, level: int, column: int, row: int) -> bytes:
    x, y = tissue_pyramid(slide).corner(slide, level, column, row)
    with slide.opened() as opened:
        return pictures.jpeg(Image.fromarray(opened.read(x, y, 2**level, SIDE, SIDE)))


def heat(slide: OutlinedSlide, level: int, column: int, row: int) -> bytes:
    """A tile of `heatmap.tiff`, as a PNG that is clear where the map is cold."""
    heat_pyramid(slide).corner(slide, level, column, row)
    path = files.join(slide.folder, "heatmap.tiff")
    try:
        with files.opened(path) as file, tifffile.TiffFile(file, name="") as tiff:
            page = tiff.pages[level]
            index = row * math.ceil(page.imagewidth / SIDE) + column
            file.seek(page.dataoffsets[index])
            colours = page.decode(file.read(page.databytecounts[index]), index)[0].reshape(SIDE, SIDE, 3)
    except (OSError, ValueError, IndexError, RuntimeError, tifffile.TiffFileError) as error:
        raise OffnormError(f"{path} is missing or damaged. Run `offnorm slide` into a new folder.") from error
    # The map's colours grow brighter with its values, and its background is white.
    brightness = np.asarray(Image.fromarray(colours).convert("L"), np.float32)
    opacity = np.clip(1.5 * (brightness - 40), 0, 255 * HEAT_OPACITY).astype(np.uint8)
    is_background = colours.min(-1, keepdims=True) == 255
    return pictures.png(np.where(is_background, np.array(NO_HEAT, np.uint8), np.dstack([colours, opacity])))


def slide_thumbnail(slide: OutlinedSlide) -> bytes:
    """From the report's picture if there is one, so that a list of slides need not read them all."""
    drawn = files.join(slide.folder, "overlay.png")
    image = Image.open(io.BytesIO(files.read(drawn) if files.exists(drawn) else overview(slide)))
    image.thumbnail((pictures.THUMBNAIL_SIDE, pictures.THUMBNAIL_SIDE))
    return pictures.jpeg(image)


def region_thumbnail(region: Region) -> bytes:
    left, top, right, bottom = region.shape.bounds
    zoom, coarse = max(1.0, max(right - left, bottom - top) / pictures.THUMBNAIL_SIDE), overview_zoom(region.slide)
    size = max(1, round((right - left) / zoom)), max(1, round((bottom - top) / zoom))
    if zoom >= coarse:
        box = left / coarse, top / coarse, right / coarse, bottom / coarse
        return pictures.jpeg(Image.open(io.BytesIO(overview(region.slide))).crop(box).resize(size))
    with region.slide.opened() as opened:
        return pictures.jpeg(Image.fromarray(opened.read(left, top, zoom, *size)))
