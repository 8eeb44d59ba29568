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
    """Colour and opacity on one scale for all of a model's images: clear at half the threshold."""
    level = np.clip(((values - threshold) / max(abs(threshold), 1e-6) + 0.5) / 2, 0, 1)
    return _colours()[(level * 255).astype(np.uint8)], np.minimum(level * 2, 0.6)[..., None]


def draw(image: Image.Image, anomaly_map: np.ndarray, threshold: float, truth: np.ndarray | None = None) -> Image.Image:
    size = (image.height, image.width)
    values = masks.resize_map(anomaly_map, size)
    colour, opacity = heat(values, threshold)
    pixels = (np.asarray(image, np.float32) * (1 - opacity) + colour * opacity).astype(np.uint8)
    for region, ink in ((None if truth is None else masks.resize(truth, size), TRUTH), (values > threshold, FOUND)):
        if region is not None:
            pixels[region & ~ndimage.binary_erosion(region, iterations=1 + max(size) // 400)] = ink
    return Image.fromarray(pixels)
