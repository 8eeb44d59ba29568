"""An image with its heatmap and outlines."""

import functools

import numpy as np
from PIL import Image
from scipy import ndimage

from . import masks

FOUND = (0, 255, 255)
TRUTH = (60, 255, 60)


@functools.cache
def _colours() -> np.ndarray:
    import matplotlib

    return np.asarray(matplotlib.colormaps["inferno"](np.linspace(0.3, 1, 256))[:, :3] * 255, np.float32)


def heat(values: np.ndarray, threshold: float) -> tuple[np.ndarray, np.ndarray]:
    """Colour [height, width, 3] and opacity [height, width, 1] for a map.

    The scale is the same for all of a model's images, and clear at half the threshold.
    """
    level = np.clip(((values - threshold) / max(abs(threshold), 1e-6) + 0.5) / 2, 0, 1)
    return _colours()[(level * 255).astype(np.uint8)], np.minimum(level * 2, 0.6)[..., None]


def draw(image: Image.Image, anomaly_map: np.ndarray, threshold: float, truth: np.ndarray | None = None) -> Image.Image:
    """An RGB image under its map. Where the map exceeds `threshold` is outlined, and so is the bool mask `truth`.

    Both arrays are [height, width] at any size, and cover the whole image.
    """
    size = (image.height, image.width)
    values = masks.resize_map(anomaly_map, size)
    colour, opacity = heat(values, threshold)
    pixels = (np.asarray(image, np.float32) * (1 - opacity) + colour * opacity).astype(np.uint8)
    if truth is not None:
        pixels[_rim(masks.resize(truth, size))] = TRUTH
    pixels[_rim(values > threshold)] = FOUND
    return Image.fromarray(pixels)


def _rim(region: np.ndarray) -> np.ndarray:
    thickness = 1 + max(region.shape) // 400
    return region & ~ndimage.binary_erosion(region, iterations=thickness)
