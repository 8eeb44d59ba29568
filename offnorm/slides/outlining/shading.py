"""From the evidence on the grid of tiles to a density in each cell, which is ½ at a lesion's edge."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from offnorm.slides.outlining import evidence
from offnorm.slides.outlining.evidence import HIGHEST, LEVEL, LOWEST, TOUCHING, Evidence
from offnorm.slides.outlining.tiles import Mosaic

SHARPEST = 0.25  # the narrowest kernel, in tiles
CLEAR = 1.4  # a lesion's contrast, in spreads of the tiles' scores, from which its kernel narrows
LEAST_CONTRAST = 1.4  # in deviations, so that an edge stays clear of normal tissue
OVERSTATED = 1.06  # a lesion's contrast, by taking it from the tiles that were chosen for being high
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
        tissue, excess = mosaic.index[window] >= 0, found.scores[window].clip(LOWEST) - found.usual
        shares, sigma = _shares(excess, region, found)
        # A patch draws in ordinary neighbours, which would lower the edge and so widen the outline.
        lesion = region & (evidence.local_mean(shares, tissue, sigma) > 0.5)
        if lesion.any():
            shares, sigma = _shares(excess, lesion, found)
        add(_in_cells(shares, mosaic), region, window, sigma)
    for region, window in _regions(found.blatant, 2):
        whole, mapped = _in_cells(region, mosaic), mosaic.stitch(cell_flags, window)
        counted = whole & mosaic.stitch(tissue_cells, window)
        if mapped[counted].sum() >= LEAST_MAPPED * counted.sum():
            whole = mapped | _in_cells(ndimage.binary_erosion(region, TOUCHING), mosaic)
        add(whole, region, window, SHARPEST)
    return result


def _shares(excess: np.ndarray, lesion: np.ndarray, found: Evidence) -> tuple[np.ndarray, float]:
    """Each tile's `excess` over the slide's usual score as a share of the lesion's, and the kernel to smooth them."""
    contrast = max(LEAST_CONTRAST, float(np.median(excess[lesion])))
    spread = max(found.spread, float(excess[lesion].std()))  # an uneven lesion would fall into pieces
    # The clearer a lesion is, the less its tiles need their neighbours, and the sharper its edge can be.
    sigma = max(SHARPEST, found.width * min(1.0, CLEAR * spread / contrast))
    return OVERSTATED * np.minimum(excess, max(contrast, HIGHEST)) / contrast, sigma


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
