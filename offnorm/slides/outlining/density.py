"""From scores or flags to a density without seams, and from that to outlines."""

import dataclasses
import math
from collections.abc import Iterator, Sequence

import numpy as np
import shapely
from scipy import ndimage

from offnorm.config.slides import SlideSettings
from offnorm.runtime.model.thresholds import Thresholds
from offnorm.slides.outlining import evidence, shading
from offnorm.slides.outlining.evidence import LEAST_SUPPORT
from offnorm.slides.outlining.tiles import Mosaic, Status
from offnorm.slides.reading import shapes

COMMON = 0.4  # the share of flagged tiles past which a slide may have shifted as a whole
NARROWEST = 0.6  # in tiles: one flagged tile alone is never outlined


def density_of(flags: np.ndarray, tissue: np.ndarray, sigma: float) -> np.ndarray:
    """The kernel-weighted share of nearby tissue that is flagged. All three arrays are [height, width]."""
    return evidence.local_mean(flags, tissue, sigma)


def without_specks(flags: np.ndarray, least: float) -> np.ndarray:
    """`flags` [height, width] without its connected patches of fewer than `least` cells."""
    labels, _ = ndimage.label(flags, np.ones((3, 3)))
    return flags & (np.bincount(labels.ravel()) >= least)[labels]


def flagged_tiles(mosaic: Mosaic, threshold: float, settings: SlideSettings) -> np.ndarray:
    """Bool [tiles]: which are flagged as a whole.

    Another stain batch or compression lifts all of a slide's scores, so the cut may follow them up a little.
    """
    scores, scored = mosaic.tiles["score"], mosaic.tiles["status"] == Status.SCORED
    flags = scored & (mosaic.tiles["p_value"] <= settings.tile_rate)
    if flags.sum() <= COMMON * scored.sum():
        return flags
    return flags & (scores >= min(np.quantile(scores[scored], 1 - COMMON), threshold + settings.shift))


def tile_bandwidth(flags: np.ndarray, widest: float) -> float:
    """The narrowest kernel, in tiles, under which as many flags at random places would seldom reach a density of ½.

    Where flags are rare, two or three together mean something. Where they are common, only a large cluster does.
    """
    share = float(np.mean(flags)) if flags.any() else 0.0
    if not 0 < share < 0.5:
        return widest
    # Chernoff's bound for a mean of 4πσ² flags, against the number of places where a cluster could be.
    surprise = -math.log(4 * share * (1 - share)) / 2
    needed = math.log(max(len(flags) / 4, 1)) / surprise
    return min(widest, max(NARROWEST, math.sqrt(needed / (4 * math.pi))))


@dataclasses.dataclass(frozen=True)
class FlagDensity:
    """How densely a slide is flagged, and its outlines in full-resolution pixels."""

    density: np.ndarray  # [tiles, cells, cells]
    flags: np.ndarray  # likewise
    tissue: shapely.Geometry
    traced: dict[float, shapely.Geometry]  # at each density, before any margin
    shift: float = 0.0  # what was put down to the slide's stain, in deviations of normal tiles' scores
    is_mostly_abnormal: bool = False
    narrowest: float = 0.0  # the least extent of an outline

    def outline(self, level: float, margin: float) -> shapely.Geometry:
        """Where the density exceeds `level`, grown by `margin` full-resolution pixels and clipped to the tissue."""
        parts = shapes.polygons_of(self.traced[level])
        kept = shapely.MultiPolygon([p for p in parts if 2 * shapely.minimum_bounding_radius(p) >= self.narrowest])
        return shapes.union([(kept.buffer(margin) if margin else kept).intersection(self.tissue)])


def find(
    mosaic: Mosaic, thresholds: Thresholds, settings: SlideSettings, levels: Sequence[float], smallest: float = 0.0
) -> FlagDensity:
    """By `settings.method`, traced at `levels`. `smallest` is the smallest lesion's width in full-resolution pixels."""
    by_method = _by_flags if settings.method == "flags" else _by_scores
    # An outline can be narrower than its lesion, so only those that are clearly too small are dropped.
    return dataclasses.replace(by_method(mosaic, thresholds, settings, levels, smallest), narrowest=smallest / 2)


def _by_scores(
    mosaic: Mosaic, thresholds: Thresholds, settings: SlideSettings, levels: Sequence[float], smallest: float
) -> FlagDensity:
    scored = mosaic.index >= 0
    scores = np.zeros(scored.shape)
    scores[scored] = mosaic.tiles["score"][mosaic.index[scored]]
    found = evidence.weigh(scores, scored, thresholds.scores, settings, smallest / mosaic.grid.pitch)
    tissue_cells = mosaic.tissue_cells()
    flags = (mosaic.tiles["map"] > thresholds.pixel) & tissue_cells
    density, tracer = shading.density(mosaic, found, flags), _Tracer(mosaic, levels)
    for island, window in _islands(mosaic, 0.5):
        tracer.add(island.stitch(density, window), island.stitch(tissue_cells, window), window)
    traced = tracer.result(np.maximum(density, shading.background(mosaic, found)), flags)
    return dataclasses.replace(traced, shift=found.shift, is_mostly_abnormal=found.is_mostly_abnormal)


def _by_flags(
    mosaic: Mosaic, thresholds: Thresholds, settings: SlideSettings, levels: Sequence[float], _smallest: float
) -> FlagDensity:
    """The higher of two densities counts: of flagged pixels for small finds, and of tiles for diffuse ones."""
    cells, tissue_cells = mosaic.cells, mosaic.tissue_cells()
    density, flags = np.zeros(tissue_cells.shape, np.float32), np.zeros(tissue_cells.shape, bool)
    cell_flags = mosaic.tiles["map"] > thresholds.pixel
    tile_flags = flagged_tiles(mosaic, thresholds.image, settings)
    sigma = tile_bandwidth(tile_flags[mosaic.index[mosaic.index >= 0]], settings.tile_bandwidth)
    tracer = _Tracer(mosaic, levels)
    for island, window in _islands(mosaic, max(settings.bandwidth, sigma)):
        tissue = island.stitch(tissue_cells, window)
        pixels = without_specks(island.stitch(cell_flags, window) & tissue, settings.speck * cells**2)
        values = np.maximum(
            density_of(pixels, tissue, settings.bandwidth * cells),
            density_of(island.stitch(tile_flags, window), tissue, sigma * cells),
        )
        island.unstitch(values, window, into=density)
        island.unstitch(pixels, window, into=flags)
        tracer.add(values, tissue, window)
    return tracer.result(density, flags)


class _Tracer:
    """Gathers the polygons of one island after another."""

    def __init__(self, mosaic: Mosaic, levels: Sequence[float]) -> None:
        self._cell, self._grid = mosaic.cell, mosaic.grid
        self._tissue: list[shapely.Geometry] = []
        self._traced: dict[float, list[shapely.Geometry]] = {level: [] for level in levels}

    def add(self, values: np.ndarray, tissue: np.ndarray, window: tuple[slice, slice]) -> None:
        origin = (window[1].start * self._grid.pitch, window[0].start * self._grid.pitch)
        self._tissue.append(shapes.trace(tissue, 0.5, self._cell, origin))
        for level, parts in self._traced.items():
            parts.append(shapes.trace(values, level, self._cell, origin).simplify(self._cell / 8))

    def result(self, density: np.ndarray, flags: np.ndarray) -> FlagDensity:
        on_slide = shapely.union_all(self._tissue).intersection(shapely.box(0, 0, self._grid.width, self._grid.height))
        traced = {level: shapely.union_all(parts) for level, parts in self._traced.items()}
        return FlagDensity(density, flags, shapes.union([on_slide]), traced)


def _islands(mosaic: Mosaic, sigma: float) -> Iterator[tuple[Mosaic, tuple[slice, slice]]]:
    """Pieces of tissue too far apart for a kernel to reach across, so that the glass between is never rastered."""
    reach = math.ceil(2 * sigma)
    near_tissue = ndimage.maximum_filter(mosaic.index >= 0, 2 * reach + 1)
    labels, _ = ndimage.label(near_tissue, np.ones((3, 3)))
    for label, window in enumerate(ndimage.find_objects(labels), 1):
        yield dataclasses.replace(mosaic, index=np.where(labels == label, mosaic.index, -1)), window


def slide_score(mosaic: Mosaic, sigma: float) -> float:
    """The highest local mean of the tiles' scores."""
    scored = mosaic.index >= 0
    values = np.where(scored, mosaic.tiles["score"][mosaic.index], 0)
    total = ndimage.gaussian_filter(values.astype(np.float64), sigma, mode="constant")
    support = ndimage.gaussian_filter(scored.astype(np.float64), sigma, mode="constant")
    return float((total / np.maximum(support, LEAST_SUPPORT))[scored].max())
