"""Running the user's second-stage model over the flagged regions."""

import math
from collections.abc import Callable, Iterable

import numpy as np
import shapely
import shapely.affinity

from offnorm.base.errors import UnreadableError
from offnorm.slides.reading import shapes
from offnorm.slides.reading.opening import Slide

WINDOW = 1024
CONTEXT = 64  # read around each window, so that an object on its edge is seen whole
Hook = Callable[[np.ndarray, float | None], Iterable[shapely.Geometry]]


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
