"""Telling tissue, however pale, from glass, pen marks and blur."""

import numpy as np
from scipy import ndimage

from offnorm.slides.reading.grid import Grid
from offnorm.slides.reading.opening import Slide

CELLS = 8  # of the tissue mask along a tile's side
STRIP = 256  # rows that are classified at once, to bound memory
ROUNDING_DETAIL = 1.0  # what rounding to 8 bits adds to the squared second differences
TINT, SHADE = 0.03, 0.12  # how far from glass, in colour or in darkness, tissue begins


def find(slide: Slide, grid: Grid) -> np.ndarray:
    """Where the tissue is: bool [rows * CELLS, columns * CELLS] for a grid of [rows, columns] tiles."""
    rows, columns = grid.shape
    return mask_of(slide.overview(grid.pitch / CELLS, columns * CELLS, rows * CELLS))


def mask_of(overview: np.ndarray) -> np.ndarray:
    """Which pixels of uint8 [height, width, 3] are tissue."""
    step = 1 + len(overview) // 512
    glass = _glass_colour(overview[::step, ::step])
    strips = [_classify(overview[top : top + STRIP], glass) for top in range(0, len(overview), STRIP)]
    stained, pen = (np.concatenate(pieces) for pieces in zip(*strips, strict=True))
    # Ink has a pale fringe, and fat is a net of thin walls around glass-coloured cells.
    pen = ndimage.binary_dilation(ndimage.binary_opening(pen, np.ones((2, 2))), np.ones((3, 3))) | pen
    closed = ndimage.minimum_filter(ndimage.maximum_filter(stained & ~pen, 5), 5)
    return closed & ~pen


def _glass_colour(sample: np.ndarray) -> np.ndarray:
    """Scanners tint and dim the glass. Pure white is left out, since it stands for what was not scanned."""
    pixels = sample.reshape(-1, 3)
    low = pixels.min(1)
    clear = pixels[(low > 190) & (low < 255) & (np.ptp(pixels, axis=1) < 20)]
    clear_share, white_share = len(clear) / len(pixels), np.mean(low == 255)
    if clear_share < 0.01 or (white_share > 0.05 and clear_share < 0.05):  # too little glass to measure
        return np.full(3, 250.0, np.float32)
    brightness = clear.sum(1, dtype=int)
    return np.median(clear[brightness >= np.quantile(brightness, 0.7)], 0).astype(np.float32)


def _classify(pixels: np.ndarray, glass: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which pixels differ from glass, and which have the colour of ink."""
    red, green, blue = np.minimum(pixels / glass, 1).transpose(2, 0, 1)
    high, low = np.maximum(np.maximum(red, green), blue), np.minimum(np.minimum(red, green), blue)
    # Haematoxylin and eosin both absorb green most. Green and blue ink absorb red most.
    cold_ink = green > red + 0.08
    black_ink = (high < 0.4) & (high - low < 0.1)
    red_ink = (red > 0.75) & (np.maximum(green, blue) < 0.3)
    return (high - low > TINT) | (low < 1 - SHADE), cold_ink | black_ink | red_ink


def shares(mask: np.ndarray) -> np.ndarray:
    """[rows, columns]: the share of tissue in each tile, given the mask from `find`."""
    return mask.reshape(len(mask) // CELLS, CELLS, -1, CELLS).mean((1, 3), np.float32)


def places(mask: np.ndarray, least_share: float) -> np.ndarray:
    """[tiles, 2]: the row and column of each tile with that much tissue, and with some at all."""
    return np.argwhere(shares(mask) >= max(least_share, 1e-6))


def sharpness(tile: np.ndarray) -> float:
    """The finest detail against the tile's contrast, so that pale tissue does not count as blurred."""
    grey = tile[..., 1].astype(np.float32)
    detail = float(np.mean(np.diff(grey, 2, 0) ** 2) + np.mean(np.diff(grey, 2, 1) ** 2))
    return float(np.sqrt(max(detail - ROUNDING_DETAIL, 0)) / (grey.std() + 1))
