"""From the evidence on the grid of tiles to a density in each cell, which is ½ at a lesion's edge."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from offnorm.slides.outlining import evidence
from offnorm.slides.outlining.evidence import HIGHEST, LEVEL, LOWEST, TOUCHING, Evidence
from offnorm.slides.outlining.tiles import Mosaic

SHARPEST = 0.25  # the narrowest kernel, in tiles
LEAST_CONTRAST = (
    1.4  # in deviations. An edge lies midway up to the mean inside it, and must stay clear of normal tissue
)
MOSTLY_BLATANT = 0.7  # from this share of a patch on, its blatant tiles alone show where it ends
LEAST_MAPPED = 1 / 3  # the share of blatant tiles that their maps must flag to be trusted with the edge
FAINT = 0.4  # the most heat that is shown for tissue which is not outlined
Window = tuple[slice, slice]


def density(mosaic: Mosaic, found: Evidence, cell_flags: np.ndarray) -> np.ndarray:
    """[tiles, cells, cells], and 0 away from what stands out. `cell_flags` tells where the tiles' maps are high."""
    result, tissue_cells = np.zeros(cell_flags.shape, np.float32), mosaic.tissue_cells()

    def add(values: np.ndarray, region: np.ndarray, window: Window, sigma: float) -> None:
        shares = evidence.local_mean(values, mosaic.stitch(tissue_cells, window), sigma * mosaic.cells).clip(0, 1)
        shares *= _in_cells(ndimage.binary_dilation(region, TOUCHING), mosaic)
        mosaic.unstitch(np.maximum(shares, mosaic.stitch(result, window)), window, into=result)

    for region, window in _regions(found.patches, 1 + round(3 * found.width)):
        if found.blatant[window][region].mean() >= MOSTLY_BLATANT:
            continue
        # The clearer a lesion is, the less its tiles need their neighbours, and the sharper its edge can be.
        strength = float(np.median(found.scores[window][region]))
        sigma = max(SHARPEST, found.width * HIGHEST / max(strength, HIGHEST))
        values = np.clip(found.scores[window], LOWEST, max(strength, HIGHEST))
        # A very clear lesion draws ordinary neighbours into its patch, which would lower the edge and so widen it.
        lesion = region & (values >= strength / 2 - HIGHEST)
        contrast = max(LEAST_CONTRAST, float(values[lesion].mean()) - found.usual)
        add(_in_cells((values - found.usual) / contrast, mosaic), region, window, sigma)
    for region, window in _regions(found.blatant, 2):
        whole, mapped = _in_cells(region, mosaic), mosaic.stitch(cell_flags, window)
        counted = whole & mosaic.stitch(tissue_cells, window)
        if mapped[counted].sum() >= LEAST_MAPPED * counted.sum():
            whole = mapped | _in_cells(ndimage.binary_erosion(region, TOUCHING), mosaic)
        add(whole, region, window, SHARPEST)
    return result


def background(mosaic: Mosaic, found: Evidence) -> np.ndarray:
    """[tiles, 1, 1]: a faint heat that shows how near each tile came to being outlined."""
    shares = evidence.local_mean(np.clip(found.scores, LOWEST, HIGHEST), mosaic.index >= 0, found.width) / (2 * LEVEL)
    return shares.clip(0, FAINT)[tuple(mosaic.tiles["places"].T)][:, None, None]


def _regions(chosen: np.ndarray, rim: int) -> Iterator[tuple[np.ndarray, Window]]:
    """Each connected part, within a window that leaves `rim` tiles around it."""
    labels, _ = ndimage.label(chosen, TOUCHING)
    for label, box in enumerate(ndimage.find_objects(labels), 1):
        rows, columns = (slice(max(0, side.start - rim), side.stop + rim) for side in box)
        yield labels[rows, columns] == label, (rows, columns)


def _in_cells(by_tile: np.ndarray, mosaic: Mosaic) -> np.ndarray:
    return by_tile.repeat(mosaic.cells, 0).repeat(mosaic.cells, 1)
