"""A slide with the results of `offnorm slide`, and its regions: the model's outlines and a person's marks."""

import contextlib
import csv
import dataclasses
import functools
import math
import posixpath
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import shapely
import shapely.errors
import shapely.geometry

from offnorm.base import digests, files, limits
from offnorm.base.errors import OffnormError, UnreadableError
from offnorm.reviewing import lesions, open_slides, sources
from offnorm.reviewing.slide_tiles import TileTable
from offnorm.reviewing.verdict import Point, Verdict
from offnorm.slides.reading import opening, shapes

if TYPE_CHECKING:
    from offnorm.slides.outlining.results import SlideResult

# What the model can say of a slide, in the queue's order. None of them is `normal`.
IMPRESSIONS = SUSPICIOUS, PARTLY_SCORED, CLEAR = "suspicious", "not fully scored", "nothing outlined"


@dataclasses.dataclass(frozen=True)
class Region:
    """A part of a slide that can get a verdict."""

    slide: "OutlinedSlide"
    key: str  # it begins with the slide's
    shape: shapely.Geometry
    result: str  # the key of the results that were on show when it came about
    is_outlined: bool = False  # by the model; otherwise a person drew it, or an earlier model did
    corners: Sequence[Point] = ()  # as a person drew it

    @property
    def outline(self) -> dict[str, Any]:
        """As a GeoJSON geometry."""
        return dict(shapely.geometry.mapping(self.shape))

    @functools.cached_property
    def score(self) -> float | None:
        """That of its highest tile."""
        return self.slide.tiles.score_of(self.shape)


def result_in(folder: str) -> "SlideResult":
    from offnorm.slides.outlining.results import SlideResult  # slow to import, and most reviews have no slide

    return SlideResult.load(folder)


def impression(result: "SlideResult") -> str:
    """One of `IMPRESSIONS`. A slide that is flagged only for want of scores has no p-value."""
    has_gaps = result.uninspected or result.unscored
    if result.regions or (result.is_anomaly and (result.p_value is not None or not has_gaps)):
        return SUSPICIOUS
    return PARTLY_SCORED if has_gaps else CLEAR


def rank(result: "SlideResult") -> tuple[int, float]:
    """Lowest for the most suspicious slide."""
    return IMPRESSIONS.index(impression(result)), -math.inf if result.score is None else -result.score


class OutlinedSlide:
    """Coordinates are in full-resolution pixels. Raises UnreadableError if the slide or its results cannot be read."""

    def __init__(self, folder: str, result: "SlideResult") -> None:
        self.folder, self.result, self.path = folder, result, _found(result.slide, folder)
        try:
            self.key = _digest(self.path)
            with self.opened() as slide:
                self.size = slide.height, slide.width
        except (UnreadableError, OSError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            raise UnreadableError(f"its slide {self.path} cannot be opened: {reason}") from error
        self.overview_lock = threading.Lock()
        with self._reading_results():
            files.stat(files.join(folder, "tiles.csv"))
            features = files.read_json(files.join(folder, "regions.geojson"))["features"]
            drawn = [one["geometry"] for one in features if one["properties"]["objectType"] == "annotation"]
            self.outlines = list(map(self._outlined, drawn))  # the largest first
        self._listed: tuple[list[int], list[Region]] = [], self.outlines

    @contextlib.contextmanager
    def _reading_results(self) -> Iterator[None]:
        try:
            yield
        except (OSError, KeyError, TypeError, ValueError, csv.Error, shapely.errors.ShapelyError) as error:
            raise UnreadableError(f"its results in {self.folder} are not whole; run `offnorm slide` again") from error

    @functools.cached_property
    def tiles(self) -> TileTable:
        """Read only once the slide is looked at, or a study would take minutes to list."""
        with self._reading_results():
            return TileTable(files.read(files.join(self.folder, "tiles.csv")).decode(), self.result.tile_pixels)

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    def opened(self) -> contextlib.AbstractContextManager[opening.Slide]:
        return open_slides.borrowed(self.path, self.key)

    def _outlined(self, outline: dict[str, Any]) -> Region:
        """Its key is the same for the same outline, whichever model drew it."""
        shape = shapely.geometry.shape(outline)
        key = f"{self.key}-{digests.key_of(shapely.to_wkt(shapely.normalize(shape), 1))}"
        return Region(self, key, shape, self.result.key, is_outlined=True)

    def marked(self, corners: Sequence[Sequence[float]], key: str = "") -> Region:
        """A polygon that a person drew, which may cross itself. Without a `key` it is new, and sorts last."""
        points = [(round(x), round(y)) for x, y in corners]
        drawn = shapes.union([shapely.Polygon(points)] if len(points) >= 3 else [])
        shape = shapes.union([drawn.intersection(shapely.box(0, 0, *self.size[::-1]))])
        if not shape.area:
            raise OffnormError("That mark encloses no part of the slide. Draw it again.")
        key = key or f"{self.key}-{time.time_ns():x}{uuid.uuid4().hex[:8]}"
        return Region(self, key, shape, self.result.key, corners=points)

    def regions(self, verdicts: Sequence[Verdict]) -> list[Region]:
        """The model's outlines, and then all else that one of this slide's good or bad `verdicts` is about.

        An outline is left out if it only finds a lesion again that was confirmed before the slide was rescored.
        """
        ids, (listed_for, regions) = [one.id for one in verdicts], self._listed
        if ids == listed_for:
            return regions
        judged = {one.key: one for one in verdicts if one.details.outline}
        earlier = [one.shape for one in judged.values() if one.is_lesion and one.details.result != self.result.key]
        regions = []
        for outline in self.outlines:
            verdict = judged.pop(outline.key, None)
            if verdict and verdict.details.corners:  # it was redrawn while another model's outlines were on show
                judged[outline.key] = verdict
            elif verdict or not lesions.is_found_again(outline.shape, earlier, self.result.tile_pixels):
                regions.append(outline)
        for key, one in sorted(judged.items()):
            regions.append(Region(self, key, one.shape, one.details.result, corners=one.details.corners))
        self._listed = ids, regions
        return regions


def _found(slide: str, results: str) -> str:
    """Where the slide lay when it was outlined or, if it has moved with its results, in a folder above those."""
    parts = slide.split("/")
    beside = (files.join(parent, *parts[-depth:]) for parent in sources.parents(results) for depth in (2, 1))
    return slide if files.exists(slide) else next(filter(files.exists, beside), slide)


def _digest(path: str) -> str:
    """Of the file's size and its two ends, since reading all of a slide takes too long."""
    size, _ = files.stat(path)
    with files.opened(path) as file:
        start = file.read(limits.MIB)
        file.seek(max(0, size - limits.MIB))
        return digests.key_of(str(size), start, file.read(), length=32)
