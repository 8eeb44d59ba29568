"""Reading parts of a slide through OpenSlide, and plain large images in the same way."""

import contextlib
import math
import os
import posixpath
import tempfile
from collections.abc import Iterator

import numpy as np
import openslide
import tifffile
from PIL import Image

from offnorm.base import files
from offnorm.base.errors import UnreadableError
from offnorm.runtime import discovery, reading

PLAUSIBLE_MPP = (0.05, 50.0)
BLOCK = 2048  # the longest side that is read at once
CACHE_BYTES = 32 << 20


def is_pyramid(path: str) -> bool:
    """A tiled TIFF with smaller levels, or one too large to be a single image."""
    if files.is_remote(path):
        return False
    try:
        with tifffile.TiffFile(path) as tiff:
            first = tiff.pages.first
            smaller = bool(first.subifds) or (len(tiff.pages) > 1 and tiff.pages[1].shape != first.shape)
            return bool(first.is_tiled and (smaller or first.imagewidth * first.imagelength > 100_000_000))
    except Exception:  # a damaged file is reported when it is read
        return False


def one_per_slide(paths: list[str]) -> list[str]:
    """A DICOM slide is several files of one series, any of which opens the whole."""
    seen, kept = set(), []
    for path in paths:
        key: object = path
        if discovery.suffix(path) == ".dcm" and not files.is_remote(path):
            with contextlib.suppress(openslide.OpenSlideError), openslide.OpenSlide(path) as slide:
                key = (posixpath.dirname(path), slide.properties.get("dicom.SeriesInstanceUID", path))
        if key not in seen:
            seen.add(key)
            kept.append(path)
    return kept


class Slide:
    def __init__(self, path: str) -> None:
        self._path = path
        self._slide = self._open()
        self.width, self.height = self._slide.dimensions
        stated = self._slide.properties.get(openslide.PROPERTY_NAME_MPP_X)
        self.stated_mpp = float(stated) if stated else None

    def _open(self) -> openslide.AbstractSlide:
        if not os.path.exists(self._path):
            raise UnreadableError("the file does not exist")
        try:
            slide = openslide.OpenSlide(self._path)
        except openslide.OpenSlideUnsupportedFormatError as error:
            if discovery.is_slide(self._path):
                raise UnreadableError("OpenSlide does not recognise it; it may be damaged or cut off") from error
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
        if found := self.mpp(override):
            return found
        problem = f"states an absurd {self.stated_mpp:.4g} µm/px" if self.stated_mpp else "states no µm/px"
        raise UnreadableError(f"it {problem}; give the true value with --set {setting}=0.5 or the like")

    def read(self, x: float, y: float, zoom: float, width: int, height: int) -> np.ndarray:
        """RGB of `width` by `height` pixels, each covering `zoom` full-resolution ones. Transparent areas are white."""
        level = self._slide.get_best_level_for_downsample(zoom * 1.01)
        ratio = zoom / self._slide.level_downsamples[level]
        size = (max(1, round(width * ratio)), max(1, round(height * ratio)))
        try:
            region = self._slide.read_region((round(x), round(y)), level, size)
        except openslide.OpenSlideError as error:
            self._slide = self._open()  # OpenSlide refuses every call after an error
            raise UnreadableError(f"that part of the slide is damaged ({error})") from error
        image = Image.new("RGB", size, "white")
        image.paste(region, mask=region)
        return np.asarray(image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=3))

    def overview(self, zoom: float, width: int, height: int) -> np.ndarray:
        """The whole slide, block by block, so that one without small levels needs no more memory."""
        ratio = zoom / self._slide.level_downsamples[self._slide.get_best_level_for_downsample(zoom * 1.01)]
        step, pixels = max(1, math.floor(BLOCK / max(ratio, 1))), np.full((height, width, 3), 255, np.uint8)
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


# A tissue colour, so that the tiles there are tried, and reported.
DAMAGED = (200, 120, 180)


@contextlib.contextmanager
def opened(path: str) -> Iterator[Slide]:
    """OpenSlide reads only local files, so a remote one is copied first."""
    with contextlib.ExitStack() as stack:
        if files.is_remote(path):
            local = os.path.join(
                stack.enter_context(tempfile.TemporaryDirectory(prefix="offnorm-")), posixpath.basename(path)
            )
            try:
                files.copy(path, local)
            except FileNotFoundError as error:
                raise UnreadableError("the file does not exist") from error
            path = local
        yield stack.enter_context(contextlib.closing(Slide(path)))
