"""The tiles that DataPrep takes from a slide."""

import contextlib
from collections.abc import Callable, Iterator

import numpy as np
import shapely

from offnorm.base import progress
from offnorm.base.errors import OffnormError, UnreadableError
from offnorm.config.slides import TilingSettings
from offnorm.slides import annotations, reading, tissue
from offnorm.slides.grid import Grid

SETTING = "data.slides.slide_mpp"


def with_mpp(settings: TilingSettings, paths: list[str]) -> TilingSettings:
    """Fix the µm/px to train at, which is the first usable slide's unless it is set."""
    problems = []
    for path in [] if settings.mpp else paths:
        try:
            with reading.opened(path) as slide:
                settings = settings.model_copy(update={"mpp": slide.require_mpp(settings.slide_mpp, SETTING)})
            break
        except UnreadableError as error:
            problems.append(f"{path}: {error}")
    if not settings.mpp:
        raise OffnormError(f"Cannot train on {problems[0]}.")
    progress.say(f"Slides are cut into tiles of {settings.tile_size} px at {settings.mpp:.3g} µm/px.")
    return settings


def _grid(slide: reading.Slide, settings: TilingSettings) -> Grid:
    own = slide.require_mpp(settings.slide_mpp if slide.mpp(None) is None else None, SETTING)
    return Grid(slide.width, slide.height, settings.tile_size, (settings.mpp or own) / own)


def choose(path: str, settings: TilingSettings, most: int) -> list[tuple[int, int]]:
    """Rows and columns of at most `most` tissue tiles."""
    with reading.opened(path) as slide:
        grid = _grid(slide, settings)
        places = np.argwhere(tissue.shares(tissue.find(slide, grid)) >= max(settings.min_tissue, 1e-6))
    top, left = places.T * grid.pitch
    boxes = shapely.box(left, top, left + grid.pitch, top + grid.pitch)
    wanted = np.ones(len(places), bool)
    for location, inside in ((settings.include, True), (settings.exclude, False)):
        if location and (file := annotations.for_slide(location, path)):
            region = annotations.read(file, grid.width, grid.height)
            shapely.prepare(region)
            cores = shapely.buffer(boxes, -1, join_style="mitre")  # a shared edge is neither inside nor outside
            wanted &= shapely.covers(region, cores) if inside else ~shapely.intersects(region, cores)
    if not wanted.any():
        raise UnreadableError("it has no tissue" + (" in the annotated regions" if len(places) else ""))
    return [(row, column) for row, column in np.random.default_rng(0).permutation(places[wanted])[:most].tolist()]


@contextlib.contextmanager
def reader(path: str, settings: TilingSettings) -> Iterator[Callable[[int, int], np.ndarray | None]]:
    """Yields a function of row and column, which gives None for a blurred tile."""
    with reading.opened(path) as slide:
        grid = _grid(slide, settings)

        def read(row: int, column: int) -> np.ndarray | None:
            pixels = grid.read(slide, row, column)
            return pixels if tissue.sharpness(pixels) >= settings.sharpness else None

        yield read
