"""What a TIFF holds: which of its images is the slide, at what scale, and with its colours in what order."""

import dataclasses
import math
import re
from typing import Any

import numpy as np
import tifffile

from offnorm.base.errors import UnreadableError

MICROMETRES_IN = {"nm": 1e-3, "µm": 1.0, "μm": 1.0, "um": 1.0, "micron": 1.0, "mm": 1e3, "cm": 1e4, "m": 1e6}
MICROMETRES_IN_TIFF_UNIT = {2: 25_400.0, 3: 1e4, 4: 1e3, 5: 1.0}  # by the value of the ResolutionUnit tag
SIDE_PICTURE = re.compile(r"(?:.*[ ,#-] )?(label|macro|overview|thumbnail|preview)( image)?", re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class Picture:
    """One of a TIFF's images, with its smaller levels."""

    series: Any  # tifffile's
    ome: dict[str, Any]  # its `Pixels` element; empty if the file is no OME-TIFF

    @property
    def size(self) -> tuple[int, int]:
        return self.series.keyframe.imagewidth, self.series.keyframe.imagelength

    @property
    def mpp(self) -> float | None:
        """Micrometres for each pixel, from OME's metadata or else from the resolution tags."""
        unit = MICROMETRES_IN.get(self.ome.get("PhysicalSizeXUnit", "µm"))
        if self.ome.get("PhysicalSizeX") and unit:
            return float(self.ome["PhysicalSizeX"]) * unit
        page = self.series.keyframe
        imagej_unit = (page.parent.imagej_metadata or {}).get("unit", "").replace("\\u00B5", "µ")
        unit = MICROMETRES_IN.get(imagej_unit) or MICROMETRES_IN_TIFF_UNIT.get(page.resolutionunit)
        pixel_count, unit_count = page.tags.valueof("XResolution", (0, 0))
        return unit * unit_count / pixel_count if unit and pixel_count and unit_count else None

    @property
    def has_colour_pages(self) -> bool:
        """Whether each colour has a page of its own. Channels that are not RGB are refused."""
        series = self.series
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

    @property
    def rgb_order(self) -> list[int]:
        """Which channels are red, green and blue: as they are named, or else as they are stored."""
        names = [str(channel.get("Name", "")).lower() for channel in _listed(self.ome.get("Channel"))]
        for colours in (("red", "green", "blue"), ("r", "g", "b")):
            if set(names) == set(colours):
                return [names.index(colour) for colour in colours]
        return [0, 1, 2]


def scans(tiff: tifffile.TiffFile) -> list[Picture]:
    """The slide, and after it any other scanned area. Labels, overviews and reduced copies are left out."""
    if not tiff.is_ome:
        return [Picture(tiff.series[0], {})]
    images = _listed(tifffile.xml2dict(tiff.ome_metadata)["OME"].get("Image"))
    pictures = [Picture(series, _pixels_of(series, images)) for series in tiff.series]
    unnamed = [picture for picture in pictures if not SIDE_PICTURE.fullmatch(picture.series.name)]
    main, *others = sorted(unnamed or pictures, key=lambda picture: -math.prod(picture.size))
    return [main, *(other for other in others if _is_another_area(other, main))]


def _is_another_area(other: Picture, main: Picture) -> bool:
    shrink = main.size[0] / other.size[0]
    is_reduced_copy = shrink > 1.9 and math.isclose(main.size[1] / shrink, other.size[1], rel_tol=0.01, abs_tol=1)
    has_same_scale = other.ome.get("PhysicalSizeX", 0) == main.ome.get("PhysicalSizeX")
    return other.series.is_pyramidal or other.size == main.size or (has_same_scale and not is_reduced_copy)


def _pixels_of(series: Any, images: list[dict[str, Any]]) -> dict[str, Any]:
    size = (series.keyframe.imagewidth, series.keyframe.imagelength)
    described = (dict(image.get("Pixels", {})) for image in images)
    return next((pixels for pixels in described if (pixels.get("SizeX"), pixels.get("SizeY")) == size), {})


def _listed(elements: Any) -> list[dict[str, Any]]:
    """`xml2dict` gives a lone element without a list."""
    return elements if isinstance(elements, list) else [elements] if elements else []
