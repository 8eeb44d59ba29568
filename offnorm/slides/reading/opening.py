"""Reading regions of a slide through OpenSlide, and plain large images in the same way."""

import contextlib
import dataclasses
import itertools
import math
import os
import posixpath
from collections.abc import Iterator
from typing import Any

import numpy as np
import openslide
import tifffile
from PIL import Image

from offnorm.base import files
from offnorm.base.errors import UnreadableError
from offnorm.runtime.images import discovery, reading
from offnorm.slides.reading import storage, tiff_contents, tiffs

PLAUSIBLE_MPP = (0.05, 50.0)
BLOCK = 2048  # the longest side that is read at once
CACHE_BYTES = 32 << 20
LARGEST_SINGLE_IMAGE = 100_000_000  # pixels
DAMAGED = (200, 120, 180)  # a tissue colour, so that the tiles there are tried, and reported


def is_pyramid(path: str) -> bool:
    """A tiled TIFF with smaller levels, or one too large to be a single image. Only its directories are read."""
    try:
        with files.opened(path) as file, tifffile.TiffFile(file, name=posixpath.basename(path)) as tiff:
            first = tiff_contents.scans(tiff)[0].series.keyframe if tiff.is_ome else tiff.pages.first
            if not first.is_tiled:
                return False
            following = itertools.islice(tiff.pages, 1, 4)  # a smaller level may come after three colour planes
            has_levels = bool(first.subifds) or any(page.shape != tiff.pages.first.shape for page in following)
            return has_levels or first.imagewidth * first.imagelength > LARGEST_SINGLE_IMAGE
    except Exception:  # a damaged file is reported when it is read
        return False


def one_per_slide(paths: list[str]) -> list[str]:
    """Without the files that only belong to another slide. Any file of a DICOM series opens the whole."""
    companions = {file for path in paths if discovery.suffix(path) != ".dcm" for file in storage.companions(path)}
    first_files: dict[object, str] = {}
    for path in paths:
        if path not in companions:
            first_files.setdefault(_dicom_series(path) or path, path)
    return list(first_files.values())


def _dicom_series(path: str) -> tuple[str, str] | None:
    if discovery.suffix(path) != ".dcm":
        return None
    try:
        with storage.local_copy(path) as local, openslide.OpenSlide(local) as slide:
            return posixpath.dirname(path), slide.properties.get("dicom.SeriesInstanceUID", path)
    except (openslide.OpenSlideError, UnreadableError):  # reported when it is read
        return None


@dataclasses.dataclass(frozen=True)
class Bounds:
    """The scanned area's place on the canvas, in full-resolution pixels.

    MIRAX and Leica files have a canvas as large as the glass, of which only a part was scanned.
    """

    x: int
    y: int
    width: int
    height: int
    canvas: tuple[int, int]  # its width and height
    vendor: str = ""  # as OpenSlide names it

    @classmethod
    def whole(cls, width: int, height: int) -> "Bounds":
        return cls(0, 0, width, height, (width, height))

    @classmethod
    def of(cls, slide: openslide.AbstractSlide) -> "Bounds":
        stated, canvas = slide.properties, slide.dimensions
        x, y = int(stated.get("openslide.bounds-x", 0)), int(stated.get("openslide.bounds-y", 0))
        width = int(stated.get("openslide.bounds-width", canvas[0] - x))
        height = int(stated.get("openslide.bounds-height", canvas[1] - y))
        return cls(x, y, width, height, canvas, stated.get("openslide.vendor", ""))

    @property
    def is_cropped(self) -> bool:
        return (self.x, self.y, self.width, self.height) != (0, 0, *self.canvas)


class Slide:
    """A local slide's scanned area. As in QuPath, coordinates count from that area's top-left corner."""

    def __init__(self, path: str) -> None:
        if not os.path.exists(path):
            raise UnreadableError("the file does not exist")
        self._path = path
        self._needs_tifffile, tiff_mpp = _inspect_tiff(path)
        self._slide = self._open()
        self.bounds = Bounds.of(self._slide)
        self.width, self.height = self.bounds.width, self.bounds.height
        vendor_mpp = self._slide.properties.get(openslide.PROPERTY_NAME_MPP_X)
        self.stated_mpp = tiff_mpp or (float(vendor_mpp) if vendor_mpp else None)

    def _open(self) -> Any:
        if self._needs_tifffile:
            return tiffs.TiffSlide(self._path)
        try:
            slide = openslide.OpenSlide(self._path)
        except openslide.OpenSlideUnsupportedFormatError as error:
            if discovery.is_slide(self._path):
                raise UnreadableError(
                    "OpenSlide does not recognise it; it may be damaged, or lack the files that belong beside it"
                ) from error
            picture = reading.read(self._path)
            return openslide.ImageSlide(picture.preview(max(picture.size)))
        except openslide.OpenSlideError as error:
            raise UnreadableError(f"OpenSlide cannot open it ({error})") from error
        slide.set_cache(openslide.OpenSlideCache(CACHE_BYTES))
        return slide

    def mpp(self, override: float | None) -> float | None:
        """None if the slide states none, or one that no microscope has."""
        stated = self.stated_mpp
        return override or (stated if stated and PLAUSIBLE_MPP[0] <= stated <= PLAUSIBLE_MPP[1] else None)

    def require_mpp(self, override: float | None, setting: str) -> float:
        """Like `mpp`, but raises an error that names `setting` in place of None."""
        if found := self.mpp(override):
            return found
        problem = f"states an absurd {self.stated_mpp:.4g} µm/px" if self.stated_mpp else "states no µm/px"
        raise UnreadableError(f"it {problem}; give the true value with --set {setting}=0.5 or the like")

    def read(self, x: float, y: float, zoom: float, width: int, height: int) -> np.ndarray:
        """uint8 [height, width, 3], each pixel covering `zoom` full-resolution ones. Transparent areas are white."""
        level = self._slide.get_best_level_for_downsample(zoom * 1.01)
        ratio = zoom / self._slide.level_downsamples[level]
        size = (max(1, round(width * ratio)), max(1, round(height * ratio)))
        try:
            region = self._slide.read_region((self.bounds.x + round(x), self.bounds.y + round(y)), level, size)
        except openslide.OpenSlideError as error:
            self._slide.close()
            self._slide = self._open()  # OpenSlide refuses every call after an error
            raise UnreadableError(f"that part of the slide is damaged ({error})") from error
        image = Image.new("RGB", size, "white")
        image.paste(region, mask=region)
        return np.asarray(image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=3))

    def overview(self, zoom: float, width: int, height: int) -> np.ndarray:
        """The whole slide, block by block, so that one without small levels needs no more memory."""
        ratio = zoom / self._slide.level_downsamples[self._slide.get_best_level_for_downsample(zoom * 1.01)]
        step = max(1, math.floor(BLOCK / max(ratio, 1)))
        pixels = np.full((height, width, 3), 255, np.uint8)
        for top in range(0, height, step):
            for left in range(0, width, step):
                self._fill(pixels[top : top + step, left : left + step], left, top, zoom)
        return pixels

    def _fill(self, block: np.ndarray, left: int, top: int, zoom: float) -> None:
        """Narrows damage down, so that one bad tile does not blank its neighbours."""
        height, width = block.shape[:2]
        try:
            block[:] = self.read(left * zoom, top * zoom, zoom, width, height)
        except UnreadableError:
            if max(height, width) * zoom <= 256 or max(height, width) <= 2:
                block[:] = DAMAGED
            elif width >= height:
                self._fill(block[:, : width // 2], left, top, zoom)
                self._fill(block[:, width // 2 :], left + width // 2, top, zoom)
            else:
                self._fill(block[: height // 2], left, top, zoom)
                self._fill(block[height // 2 :], left, top + height // 2, zoom)

    def close(self) -> None:
        self._slide.close()


def _inspect_tiff(path: str) -> tuple[bool, float | None]:
    """For a TIFF of no scanner's own format: whether OpenSlide would misread it, and the µm/px that it states."""
    if discovery.is_slide(path):
        return False, None
    try:
        with tifffile.TiffFile(path) as tiff:
            if not tiff.is_ome and openslide.OpenSlide.detect_format(path) not in (None, "generic-tiff"):
                return False, None
            picture = tiffs.slide_in(tiff)
            return tiffs.is_needed_for(picture), picture.mpp
    except UnreadableError:
        raise
    except Exception:  # no TIFF, or a damaged one, which is reported when it is opened
        return False, None


@contextlib.contextmanager
def opened(path: str) -> Iterator[Slide]:
    """A local or remote slide. OpenSlide reads only local files, so a remote one is copied first."""
    with storage.local_copy(path) as local, contextlib.closing(Slide(local)) as slide:
        yield slide
