"""A slide's result files: pyramids, the overlay, GeoJSON and the table of tiles."""

import io
import math
import os
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import shapely
import shapely.geometry
import tifffile
from PIL import Image, ImageDraw

from offnorm.base import files, text
from offnorm.runtime.batch import overlays
from offnorm.slides.outlining.tiles import Mosaic, Status
from offnorm.slides.reading import shapes, tissue
from offnorm.slides.reading.opening import Slide

TIFF_TILE = 256
OVERLAY_SIDE = 1600
HATCH_STEP = 10  # in the overlay's pixels


def write_pyramid(
    path: str, mosaic: Mosaic, values: np.ndarray, mpp: float | None, palette: np.ndarray | None = None
) -> None:
    """`values` has uint8 for each tile's cells: RGB, or indices into `palette`, whose last colour is the background."""
    height, width = math.ceil(mosaic.grid.height / mosaic.cell), math.ceil(mosaic.grid.width / mosaic.cell)
    level, shrink = mosaic.stitch(values, fill=255)[:height, :width], 1

    def tiles(level: np.ndarray) -> Iterator[np.ndarray]:
        for top in range(0, level.shape[0], TIFF_TILE):
            for left in range(0, level.shape[1], TIFF_TILE):
                part = level[top : top + TIFF_TILE, left : left + TIFF_TILE]
                yield part if palette is None else palette[part]

    with tempfile.TemporaryDirectory(prefix="offnorm-") as scratch:  # a TIFF cannot be written without seeking
        local = os.path.join(scratch, "pyramid.tiff")
        with tifffile.TiffWriter(local) as tiff:
            while shrink <= 2 or max(level.shape[:2]) > TIFF_TILE // 2:
                per_cm = 1e4 / (mpp * mosaic.cell * shrink) if mpp else 1
                tiff.write(
                    tiles(level),
                    shape=(*level.shape[:2], 3),
                    dtype=np.uint8,
                    tile=(TIFF_TILE, TIFF_TILE),
                    photometric="rgb",
                    compression="zlib",
                    subfiletype=int(shrink > 1),
                    resolution=(per_cm, per_cm),
                    resolutionunit="CENTIMETER" if mpp else "NONE",
                    metadata=None,
                )
                level, shrink = level[::2, ::2], shrink * 2
        files.copy(local, path)


def ramp(name: str) -> np.ndarray:
    """A palette of uint8 [256, 3]: 255 steps of a Matplotlib colour map, then white for the background."""
    import matplotlib

    return np.vstack(
        [matplotlib.colormaps[name](np.linspace(0, 1, 255), bytes=True)[:, :3], np.full((1, 3), 255, np.uint8)]
    )


def to_indices(shares: np.ndarray, tissue_cells: np.ndarray) -> np.ndarray:
    """Shares from 0 to 1 as indices into a `ramp`. Both arguments are [tiles, cells, cells]."""
    return np.where(tissue_cells, (np.clip(shares, 0, 1) * 254).astype(np.uint8), np.uint8(255))


def overlay(
    slide: Slide, mosaic: Mosaic, density: np.ndarray, outlines: Sequence[tuple[shapely.Geometry, tuple[int, int, int]]]
) -> Image.Image:
    """The slide with its density as heat, and each shape's outline in its colour."""
    zoom = max(1.0, max(slide.width, slide.height) / OVERLAY_SIDE)
    width, height = max(1, round(slide.width / zoom)), max(1, round(slide.height / zoom))
    image = Image.fromarray(slide.overview(zoom, width, height))
    covered = (0, 0, slide.width / mosaic.cell, slide.height / mosaic.cell)
    heat = Image.fromarray(mosaic.stitch((density * 255).astype(np.uint8))).resize(
        (width, height), Image.Resampling.BILINEAR, covered
    )
    image.paste((255, 190, 0), mask=heat.point(lambda value: max(0, value - 64) * 0.35))
    image = _hatched(image, mosaic, zoom)
    pen = ImageDraw.Draw(image)
    for shape, colour in outlines:
        for ring in shapely.get_rings(shapes.polygons_of(shape)) if not shape.is_empty else ():
            points = (shapely.get_coordinates(ring) / zoom).ravel().tolist()
            pen.line(points, "black", 5)
            pen.line(points, colour, 3)
    return image


def _hatched(image: Image.Image, mosaic: Mosaic, zoom: float) -> Image.Image:
    """With stripes over the tiles that were not scored, which would otherwise look as cold as normal tissue."""
    unscored, step = np.zeros((image.height, image.width), bool), mosaic.grid.pitch / zoom
    for row, column in mosaic.tiles["places"][mosaic.tiles["status"] > Status.SCORED].tolist():
        rows, columns = (slice(int(at * step), math.ceil((at + 1) * step)) for at in (row, column))
        unscored[rows, columns] = True
    pixels, stripe = np.array(image), np.indices(unscored.shape).sum(0) % HATCH_STEP
    pixels[unscored & (stripe < 2)] = 0
    pixels[unscored & (stripe == 2)] = 255
    return Image.fromarray(pixels)


def write_png(path: str, image: Image.Image) -> None:
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=3)
    files.write(path, buffer.getvalue())


def geojson(regions: shapely.Geometry, detections: Sequence[shapely.Polygon], mpp: float | None) -> dict[str, Any]:
    """As QuPath imports it, the largest region first."""

    def feature(polygon: shapely.Polygon, kind: str, name: str, colour: Sequence[int]) -> dict[str, Any]:
        areas = {"Area px^2": round(polygon.area, 1)} | ({"Area µm^2": round(polygon.area * mpp**2, 1)} if mpp else {})
        properties = {
            "objectType": kind,
            "classification": {"name": name, "color": list(colour)},
            "measurements": areas,
        }
        return {
            "type": "Feature",
            "geometry": shapely.geometry.mapping(shapely.geometry.polygon.orient(polygon)),
            "properties": properties,
        }

    rounded = sorted(shapes.polygons_of(shapely.set_precision(regions, 0.125)), key=lambda polygon: -polygon.area)
    features = [feature(polygon, "annotation", "Anomaly", overlays.FOUND) for polygon in rounded]
    features += [feature(polygon, "detection", "Second stage", (255, 200, 0)) for polygon in detections]
    return {"type": "FeatureCollection", "features": features}


def tile_table(mosaic: Mosaic, image_threshold: float) -> str:
    """`tiles.csv`. A tile that was not scored is flagged, with the reason under `error`."""
    tiles, pitch, shares = mosaic.tiles, mosaic.grid.pitch, tissue.shares(mosaic.tissue)
    rows: list[Sequence[object]] = [("x", "y", "size", "tissue", "score", "p_value", "is_anomaly", "error")]
    for index, (row, column) in enumerate(tiles["places"].tolist()):
        place = (round(column * pitch), round(row * pitch), round(pitch), round(float(shares[row, column]), 3))
        status, score = Status(tiles["status"][index]), float(tiles["score"][index])
        if status == Status.SCORED:
            rows.append((*place, score, float(tiles["p_value"][index]), str(score > image_threshold).lower(), ""))
        else:
            rows.append((*place, "", "", "true", status.name.lower().replace("_", " ")))
    return text.csv_text(rows)
