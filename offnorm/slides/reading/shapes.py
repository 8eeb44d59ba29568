"""Between rasters and polygons with holes."""

from collections.abc import Iterable

import contourpy
import numpy as np
import shapely


def polygons_of(geometry: shapely.Geometry) -> list[shapely.Polygon]:
    """The pieces of any geometry that have an area."""
    pieces = shapely.get_parts(shapely.get_parts(geometry))
    return [piece for piece in pieces if isinstance(piece, shapely.Polygon) and piece.area > 0]


def union(geometries: Iterable[shapely.Geometry]) -> shapely.Geometry:
    """Outlines drawn freehand often cross themselves, so each is mended first."""
    return shapely.union_all([piece for geometry in geometries for piece in polygons_of(shapely.make_valid(geometry))])


def trace(
    values: np.ndarray, level: float, cell: float | tuple[float, float], origin: tuple[float, float] = (0, 0)
) -> shapely.Geometry:
    """Where `values` exceeds `level`. A value stands at the centre of a cell, and `origin` is the top-left (x, y)."""
    padded = np.pad(values.astype(np.float64), 1, mode="edge")  # so that outlines reach the rim
    points, offsets = contourpy.contour_generator(z=padded, fill_type="OuterOffset").filled(level, np.inf)
    found = []
    for outline, ends in zip(points, offsets, strict=True):
        inside = np.clip(outline - 0.5, 0, values.shape[::-1])
        shell, *holes = np.split(inside * cell + origin, ends[1:-1])
        found.append(shapely.Polygon(shell, holes))
    return union(found)
