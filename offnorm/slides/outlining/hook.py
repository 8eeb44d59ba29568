"""Running the user's second-stage model over the flagged regions."""

import importlib
import inspect
import math
import pathlib
import sysconfig
import types
from collections.abc import Callable, Iterable

import numpy as np
import shapely
import shapely.affinity

from offnorm.base import digests, plugins
from offnorm.base.errors import UnreadableError
from offnorm.slides.reading import shapes
from offnorm.slides.reading.opening import Slide

WINDOW = 1024
CONTEXT = 64  # read around each window, so that an object on its edge is seen whole
Hook = Callable[[np.ndarray, float | None], Iterable[shapely.Geometry]]


def digest(path: str) -> str:
    """Of the hook's code: its own package's modules that it uses, and those of the user's that are not installed."""
    plugins.import_object(path, "hook")
    installed = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    first = importlib.import_module(path.rpartition(":" if ":" in path else ".")[0])
    sources: dict[str, bytes] = {}

    def add(module: types.ModuleType | None) -> None:
        file = getattr(module, "__file__", None)
        if not module or not file or module.__name__ in sources:
            return
        package = module.__name__.partition(".")[0]
        if package == first.__name__.partition(".")[0] or not (package == "offnorm" or file.startswith(installed)):
            sources[module.__name__] = pathlib.Path(file).read_bytes()
            for value in list(vars(module).values()):
                add(inspect.getmodule(value))

    add(first)
    return digests.key_of(*sources.values())


def run(hook: Hook, slide: Slide, regions: shapely.Geometry, mpp: float | None) -> list[shapely.Polygon]:
    """The hook gets full-resolution RGB and its µm/px, and returns outlines in that image's (x, y)."""
    shapely.prepare(regions)
    found = []
    for row, column in np.ndindex(math.ceil(slide.height / WINDOW), math.ceil(slide.width / WINDOW)):
        left, top = column * WINDOW, row * WINDOW
        if not regions.intersects(shapely.box(left, top, left + WINDOW, top + WINDOW)):
            continue
        try:
            pixels = slide.read(left - CONTEXT, top - CONTEXT, 1, WINDOW + 2 * CONTEXT, WINDOW + 2 * CONTEXT)
        except UnreadableError:  # reported with the tiles
            continue
        try:
            outlines = [
                part for outline in hook(pixels, mpp) for part in shapes.polygons_of(shapely.make_valid(outline))
            ]
        except Exception as error:
            raise UnreadableError(f"the hook failed on it ({type(error).__name__}: {error})") from error
        for outline in outlines:
            moved = shapely.affinity.translate(outline, left - CONTEXT, top - CONTEXT)
            centre = moved.centroid
            if left <= centre.x < left + WINDOW and top <= centre.y < top + WINDOW and regions.contains(centre):
                found.append(moved)
    return found
