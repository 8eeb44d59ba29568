"""Slides with results as `offnorm slide` writes them, for reviews that need no model."""

import functools
import json
import zlib

import numpy as np
import shapely
import tifffile

from offnorm.slides import synthetic
from offnorm.slides.outlining import writing
from offnorm.slides.outlining.results import OutlineRecipe, SlideResult
from offnorm.slides.outlining.tiles import Mosaic, Status
from offnorm.slides.reading import tissue
from offnorm.slides.reading.grid import Grid

WIDTH, HEIGHT, PITCH, CELLS = 2000, 1000, 100, 16
# The outlines of the `tumour` slide, the higher first, and its blurred tissue.
TUMOUR, SPECK, BLURRED = (200, 200, 500, 400), (900, 200, 1100, 400), (1400, 600, 1700, 800)


def pixels(seed):
    """Pink, and different in every tile."""
    spots = np.random.default_rng(seed).integers(0, 40, (HEIGHT // 20, WIDTH // 20, 1), np.uint8)
    return (np.uint8([190, 130, 180]) + spots).repeat(20, 0).repeat(20, 1)


def write_results(folder, slide, outlines=(), blurred=None, grid=None, tissue_box=None, **facts):
    """`outlines` are shapes, and the map is hot in the tiles whose centres they hold. `facts` are for `slide.json`."""
    grid = grid or Grid(WIDTH, HEIGHT, PITCH, 1.0)
    places = np.argwhere(np.ones(grid.shape))

    def inside(shape):
        return shapely.contains_xy(shape, *((places[:, ::-1] + 0.5) * grid.pitch).T)

    places = places[inside(shapely.box(*tissue_box))] if tissue_box else places
    scores = np.linspace(0, 1, len(places), dtype=np.float32)
    for number, outline in enumerate(outlines):
        scores[inside(outline)] += 5 + 5 / (1 + number)
    status = np.where(inside(blurred and shapely.box(*blurred)), Status.BLURRED, Status.SCORED)
    found = {"places": places, "status": status, "score": scores, "p_value": np.ones(len(places))}
    mosaic = Mosaic.of(grid, CELLS, np.ones(np.multiply(grid.shape, tissue.CELLS), bool), [found])
    heat = writing.to_indices((scores > 5)[:, None, None], mosaic.tissue_cells())
    folder.mkdir(parents=True, exist_ok=True)
    writing.write_pyramid(str(folder / "heatmap.tiff"), mosaic, heat, 0.5, writing.ramp("inferno"))
    (folder / "tiles.csv").write_text(writing.tile_table(mosaic, 5))
    (folder / "regions.geojson").write_text(json.dumps(writing.geojson(shapely.union_all(outlines), [], 0.5)))
    usual = {"key": "first", "model_id": "first", "mpp": 0.5, "score": float(scores.max())}
    SlideResult(
        slide=str(slide),
        settings=OutlineRecipe(cells=CELLS),
        tile_pixels=grid.pitch,
        tiles=mosaic.count(Status.SCORED),
        blurred_tiles=mosaic.count(Status.BLURRED),
        regions=len(outlines),
        outlined_share=float(np.mean(scores > 5)),
        **usual | facts,
    ).save(str(folder))


def study(folder):
    """`results/`, for three slides beside it. Their names' order is the reverse of the queue's."""
    normal = {"is_anomaly": False, "verdict": "The slide is within the range of 19 normal slides."}
    outlines = [shapely.box(*TUMOUR), shapely.box(*SPECK)]
    slides = {
        "clear": normal | {"score": 2.0},
        "smeared": normal | {"blurred": BLURRED},
        "tumour": {"outlines": outlines, "blurred": BLURRED},
    }
    folder.mkdir(parents=True, exist_ok=True)
    for seed, (name, facts) in enumerate(slides.items()):
        synthetic.write_array(str(folder / f"{name}.tiff"), pixels(seed))
        write_results(folder / "results" / name, folder / f"{name}.tiff", **facts)
    return folder / "results"


def write_large(path, width, height, dark):
    """A pale slide of any size in a moment. The box `dark` must have its edges at multiples of 16."""

    @functools.cache
    def encoded(left, top, right, bottom):
        tile = np.full((256, 256, 3), 200, np.uint8)
        tile[top:bottom, left:right] = 0, 0, 200
        return zlib.compress(tile.tobytes())

    def tiles(step):
        for y in range(0, height // step, 256):
            for x in range(0, width // step, 256):
                yield encoded(*(min(256, max(0, at // step - by)) for at, by in zip(dark, (x, y, x, y), strict=True)))

    with tifffile.TiffWriter(path) as tiff:
        for step in (1, 4, 16):
            layout = {"shape": (height // step, width // step, 3), "dtype": np.uint8, "tile": (256, 256)}
            tiff.write(tiles(step), compression="zlib", subfiletype=int(step > 1), metadata=None, **layout)
