"""Synthetic slides, for examples, tests and benchmarks."""

from collections.abc import Callable, Iterator

import numpy as np
import skimage.data
import tifffile

GLASS = (244, 243, 245)
TILE = 256
Painter = Callable[[int, int, int], np.ndarray | None]


def write_slide(path: str, width: int, height: int, paint: Painter, mpp: float | None = 0.5) -> None:
    """A pyramidal TIFF. `paint(x, y, step)` gives every `step`-th pixel of the tile at (x, y), or None for glass."""
    glass = np.full((TILE, TILE, 3), GLASS, np.uint8)

    def tiles(step: int) -> Iterator[np.ndarray]:
        for y in range(0, height // step * step, TILE * step):
            for x in range(0, width // step * step, TILE * step):
                painted = paint(x, y, step)
                yield glass if painted is None else painted

    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for step in (1, 4, 16):
            per_cm = 1e4 / (mpp * step) if mpp else 1
            tiff.write(
                tiles(step),
                shape=(height // step, width // step, 3),
                dtype=np.uint8,
                tile=(TILE, TILE),
                photometric="rgb",
                compression="jpeg",
                compressionargs={"level": 90},
                subfiletype=int(step > 1),
                resolution=(per_cm, per_cm),
                resolutionunit="CENTIMETER" if mpp else "NONE",
                metadata=None,
            )


def write_array(path: str, pixels: np.ndarray, mpp: float | None = 0.5) -> None:
    """A pyramidal TIFF of uint8 [height, width, 3]."""

    def paint(x: int, y: int, step: int) -> np.ndarray:
        return pixels[y : y + TILE * step : step, x : x + TILE * step : step]

    write_slide(path, pixels.shape[1], pixels.shape[0], paint, mpp)


def tissue_disc(side: int, seed: int = 0) -> np.ndarray:
    """A pink disc on glass, textured with scikit-image's photograph of gravel."""
    random = np.random.default_rng(seed)
    top, left = random.integers(side), random.integers(side)
    texture = np.pad(skimage.data.gravel(), side, "symmetric")[top : top + side, left : left + side]
    tissue = (250, 200, 230) - (1 - texture[..., None] / 255) * (130, 150, 90) + random.normal(0, 2, (side, side, 1))
    inside = np.hypot(*(np.indices((side, side)) - side / 2)) < 0.46 * side
    return np.where(inside[..., None], tissue.clip(0, 255), GLASS).astype(np.uint8)
