"""A slide with the results of `offnorm slide`: its regions, and the pictures that the viewer asks for."""

import contextlib
import csv
import dataclasses
import functools
import io
import math
import posixpath
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import shapely
import shapely.geometry
import tifffile
from PIL import Image

from offnorm.base import digests, files, limits
from offnorm.base.errors import UnreadableError
from offnorm.reviewing import pictures, sources
from offnorm.slides.reading import opening

TILE = 256  # the viewer's
OVERVIEW_SIDE = 1600
KEPT_TILES = 4  # of a region, to learn from
MOSTLY = 0.5
HEAT_OPACITY = 0.45


@dataclasses.dataclass(frozen=True)
class Region:
    """A part of a slide that can get a verdict. `score` is that of its highest tile."""

    slide: "OutlinedSlide"
    key: str
    shape: shapely.Geometry
    score: float | None
    is_outlined: bool  # by the model; otherwise a person drew it, or an earlier model did

    @property
    def outline(self) -> dict[str, Any]:
        """As a GeoJSON geometry."""
        return dict(shapely.geometry.mapping(self.shape))


class OutlinedSlide:
    """Coordinates are in full-resolution pixels. Raises UnreadableError if the slide or its results cannot be read."""

    def __init__(self, folder: str) -> None:
        from offnorm.slides.outlining.results import SlideResult  # slow to import, and most reviews have no slide

        self.folder, self.result = folder, SlideResult.load(folder)
        self.path, self._lock = _found(self.result.slide, folder), threading.Lock()
        try:
            with self._opened() as slide:
                self.size = slide.height, slide.width
        except UnreadableError as error:
            raise UnreadableError(f"its slide {self.path} cannot be opened: {error}") from error
        self.key = _digest(self.path)
        try:
            table = csv.DictReader(io.StringIO(files.read(files.join(folder, "tiles.csv")).decode()))
            scored = [[float(row[name]) for name in ("x", "y", "size", "score")] for row in table if row["score"]]
            features = files.read_json(files.join(folder, "regions.geojson"))["features"]
            drawn = [one["geometry"] for one in features if one["properties"]["objectType"] == "annotation"]
        except (OSError, KeyError, ValueError) as error:
            raise UnreadableError(f"its results in {folder} are not whole; run `offnorm slide` again") from error
        x, y, side, self._scores = np.array(scored).reshape(-1, 4).T
        self._tiles = shapely.STRtree(shapely.box(x, y, x + side, y + side))
        self.regions = [self.region(shapely.geometry.shape(outline), is_outlined=True) for outline in drawn]
        self.regions.sort(key=lambda region: -(region.score or 0))

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[opening.Slide]:
        with self._lock:  # a slide opens itself anew after an error
            yield _kept_open(self.path).slide

    def region(self, shape: shapely.Geometry, is_outlined: bool = False) -> Region:
        """Its key begins with the slide's, and is the same for the same outline whichever model drew it."""
        key = f"{self.key}-{digests.key_of(shapely.to_wkt(shapely.normalize(shape), 1))}"
        under = self._tiles_under(shape)
        return Region(self, key, shape, float(self._scores[under[0]]) if under else None, is_outlined)

    def _tiles_under(self, shape: shapely.Geometry) -> list[int]:
        """The scored tiles that lie mostly in the shape, highest first; failing that, the one that it covers most."""
        touched = self._tiles.query(shape, "intersects")
        boxes = self._tiles.geometries[touched]
        shares = shapely.area(shapely.intersection(boxes, shapely.make_valid(shape))) / shapely.area(boxes)
        inside = touched[(shares >= min(MOSTLY, shares.max(initial=0))) & (shares > 0)]
        return inside[np.argsort(-self._scores[inside])].tolist()

    def tiles_of(self, region: Region, side: int) -> list[np.ndarray]:
        """A few of the region's tiles, as a model that takes `side` pixels has seen them."""
        pitch, chosen = self.result.tile_pixels, self._tiles_under(region.shape)[:KEPT_TILES]
        corners = shapely.bounds(self._tiles.geometries[chosen])[:, :2]
        with self._opened() as slide:
            return [slide.read(x, y, pitch / side, side, side) for x, y in corners.tolist()]

    def thumbnail(self, region: Region | None) -> bytes:
        """Of a region, or of the whole slide."""
        overview = Image.open(io.BytesIO(self.overview))
        left, top, right, bottom = region.shape.bounds if region else (0, 0, *self.size[::-1])
        zoom = max(1.0, max(right - left, bottom - top) / pictures.THUMBNAIL_SIDE)
        size = max(1, round((right - left) / zoom)), max(1, round((bottom - top) / zoom))
        if zoom >= self.overview_zoom:
            box = [value / self.overview_zoom for value in (left, top, right, bottom)]
            return pictures.jpeg(overview.crop(box).resize(size))  # type: ignore[arg-type]
        with self._opened() as slide:
            return pictures.jpeg(Image.fromarray(slide.read(left, top, zoom, *size)))

    @property
    def overview_zoom(self) -> float:
        """Full-resolution pixels for each of the overview's."""
        return max(1.0, max(self.size) / OVERVIEW_SIDE)

    @functools.cached_property
    def overview(self) -> bytes:
        """The whole slide as a JPEG. The viewer lays tiles over it once they are sharper."""
        height, width = (max(1, round(side / self.overview_zoom)) for side in self.size)
        with self._opened() as slide:
            return pictures.jpeg(Image.fromarray(slide.overview(self.overview_zoom, width, height)))

    def tile(self, level: int, column: int, row: int) -> bytes | None:
        """Each of its pixels covers 2^level of the slide's. None if the slide has no such tile."""
        if not 0 <= level < math.log2(self.overview_zoom):
            return None
        zoom = 2**level
        x, y = column * TILE * zoom, row * TILE * zoom
        if not (0 <= x < self.size[1] and 0 <= y < self.size[0]):
            return None
        with self._opened() as slide:
            return pictures.jpeg(Image.fromarray(slide.read(x, y, zoom, TILE, TILE)))

    def heat(self) -> bytes:
        """`heatmap.tiff` as a PNG that is clear where the map is cold, and where there is no tissue."""
        with files.opened(files.join(self.folder, "heatmap.tiff")) as file, tifffile.TiffFile(file, name="") as tiff:
            fitting = (page for page in tiff.pages if max(page.shape) <= pictures.LONGEST_SIDE)
            colours = next(fitting, tiff.pages[-1]).asarray()
        # The map's colours grow brighter with its values, and its background is white.
        brightness = np.asarray(Image.fromarray(colours).convert("L"), np.float32)
        opacity = np.where(colours.min(-1) == 255, 0, np.clip(1.5 * (brightness - 40), 0, 255 * HEAT_OPACITY))
        return pictures.png(np.dstack([colours, opacity.astype(np.uint8)]))


def _found(slide: str, results: str) -> str:
    """Where the slide lay when it was outlined or, if it has moved with its results, in a folder above those."""
    parts = slide.split("/")
    beside = (files.join(parent, *parts[-depth:]) for parent in sources.parents(results) for depth in (2, 1))
    return slide if files.exists(slide) else next(filter(files.exists, beside), slide)


class _OpenSlide:
    """It stays open for as long as it is kept, since opening one for every tile is slow."""

    def __init__(self, path: str) -> None:
        self._context = opening.opened(path)
        self.slide = self._context.__enter__()


_kept_open = functools.lru_cache(maxsize=4)(_OpenSlide)


def _digest(path: str) -> str:
    """Of the file's size and its two ends, since reading all of a slide takes too long."""
    size, _ = files.stat(path)
    with files.opened(path) as file:
        start = file.read(limits.MIB)
        file.seek(max(0, size - limits.MIB))
        return digests.key_of(str(size), start, file.read(), length=32)
