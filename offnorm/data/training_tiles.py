"""The tiles that DataPrep takes from a slide."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import shapely

from offnorm.base import progress, text
from offnorm.base.errors import OffnormError, UnreadableError
from offnorm.config.slides import TilingSettings
from offnorm.slides.reading import annotations, classes, opening, tissue
from offnorm.slides.reading.grid import Grid

SETTING = "data.slides.slide_mpp"


def with_mpp(settings: TilingSettings, paths: list[str]) -> TilingSettings:
    """Fix the µm/px to train at, which is the first usable slide's unless it is set, and say how slides are cut."""
    problems = []
    for path in [] if settings.mpp else paths:
        try:
            with opening.opened(path) as slide:
                settings = settings.model_copy(update={"mpp": slide.require_mpp(settings.slide_mpp, SETTING)})
            break
        except UnreadableError as error:
            problems.append(f"{path}: {error}")
    if not settings.mpp:
        raise OffnormError(f"Cannot train on {problems[0]}.")
    progress.say(f"Slides are cut into tiles of {settings.tile_size} px at {settings.mpp:.3g} µm/px.")
    for use, location, names in limits(settings):
        _report_classes(paths, use, location, names)
    return settings


def limits(settings: TilingSettings) -> Iterator[tuple[classes.Use, str, tuple[str, ...]]]:
    """For each of `include` and `exclude` that is set: its file or folder, and its classes."""
    if settings.include:
        yield "include", settings.include, settings.include_classes
    if settings.exclude:
        yield "exclude", settings.exclude, settings.exclude_classes


def tally(paths: Sequence[str], use: classes.Use, location: str, names: Sequence[str]) -> classes.Tally:
    """The classes in all of the slides' annotations."""
    total = classes.Tally()
    for file in {annotations.for_slide(location, path) for path in paths}:
        with contextlib.suppress(UnreadableError):  # its slide is left out, and reported
            total += annotations.tally(file, use, names) if file else classes.Tally()
    return total


def _report_classes(paths: list[str], use: classes.Use, location: str, names: tuple[str, ...]) -> None:
    """A misspelt class stops the run, since it would let the regions that it means into training, or keep them out."""
    total = tally(paths, use, location, names)
    if unknown := total.unmatched(names):
        raise OffnormError(
            f"data.slides.{use}_classes: no region in {location} has the class {text.some(unknown)} "
            f"({total.describe()}). Correct the name."
        )
    without = sum(not annotations.for_slide(location, path) for path in paths)
    whole = f" It has no file for {text.count(without, 'slide')}, of which all tissue is used." if without else ""
    progress.say(f"data.slides.{use}: {total.describe()}.{whole}")


def _grid(slide: opening.Slide, settings: TilingSettings) -> Grid:
    own = slide.require_mpp(settings.slide_mpp if slide.mpp(None) is None else None, SETTING)
    return Grid(slide.width, slide.height, settings.tile_size, (settings.mpp or own) / own)


def choose(path: str, settings: TilingSettings, most: int) -> list[tuple[int, int]]:
    """Rows and columns of at most `most` tissue tiles, within `include` and clear of `exclude`."""
    with opening.opened(path) as slide:
        grid, bounds = _grid(slide, settings), slide.bounds
        places = tissue.places(tissue.find(slide, grid), settings.min_tissue)
    top, left = places.T * grid.pitch
    # A pixel smaller than the tiles, so that a shared edge is neither inside nor outside.
    cores = shapely.box(left + 1, top + 1, left + grid.pitch - 1, top + grid.pitch - 1)
    wanted = np.ones(len(places), bool)
    for use, location, names in limits(settings):
        if file := annotations.for_slide(location, path):
            region = annotations.load(file, bounds, use, names, settings.annotation_origin).shape()
            shapely.prepare(region)
            wanted &= shapely.covers(region, cores) if use == "include" else ~shapely.intersects(region, cores)
    if not wanted.any():
        raise UnreadableError("it has no tissue" + (" in the annotated regions" if len(places) else ""))
    chosen = np.random.default_rng(0).permutation(places[wanted])[:most]
    return [(row, column) for row, column in chosen.tolist()]


@contextlib.contextmanager
def reader(path: str, settings: TilingSettings) -> Iterator[Callable[[int, int], np.ndarray | None]]:
    """Yields a function of row and column, which gives None for a blurred tile."""
    with opening.opened(path) as slide:
        grid = _grid(slide, settings)

        def read(row: int, column: int) -> np.ndarray | None:
            pixels = grid.read(slide, row, column)
            return pixels if tissue.sharpness(pixels) >= settings.sharpness else None

        yield read
