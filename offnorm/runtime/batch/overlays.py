"""An image with its heatmap and outlines."""

import numpy as np
from PIL import Image

from ..images import masks

FOUND = (0, 255, 255)
TRUTH = (60, 255, 60)
# From purple through red to pale yellow, along the upper part of Matplotlib's inferno.
_STOPS = ((106, 23, 110), (163, 44, 97), (215, 75, 63), (247, 130, 18), (249, 201, 50), (252, 255, 164))
_PLACES = np.linspace(0, 255, len(_STOPS))
_COLOURS = np.array([np.interp(range(256), _PLACES, channel) for channel in np.transpose(_STOPS)], np.float32).T


def heat(values: np.ndarray, threshold: float) -> tuple[np.ndarray, np.ndarray]:
    """Colour [height, width, 3] and opacity [height, width, 1] for a map.

    The scale is the same for all of a model's images, and clear at half the threshold.
    """
    level = np.clip(((values - threshold) / max(abs(threshold), 1e-6) + 0.5) / 2, 0, 1)
    return _COLOURS[(level * 255).astype(np.uint8)], np.minimum(level * 2, 0.6)[..., None]


def draw(image: Image.Image, anomaly_map: np.ndarray, threshold: float, truth: np.ndarray | None = None) -> Image.Image:
    """An RGB image under its map. Where the map exceeds `threshold` is outlined, and so is the bool mask `truth`.

    Both arrays are [height, width] at any size, and cover the whole image.
    """
    size = (image.height, image.width)
    values = masks.resize_map(anomaly_map, size)
    colour, opacity = heat(values, threshold)
    pixels = (np.asarray(image, np.float32) * (1 - opacity) + colour * opacity).astype(np.uint8)
    if truth is not None:
        pixels[rim(masks.resize(truth, size))] = TRUTH
    pixels[rim(values > threshold)] = FOUND
    return Image.fromarray(pixels)


def rim(region: np.ndarray) -> np.ndarray:
    """The line just inside a region's edge."""
    inside = region
    for _ in range(1 + max(region.shape) // 400):
        padded = np.pad(inside, 1)
        inside = inside & padded[:-2, 1:-1] & padded[2:, 1:-1] & padded[1:-1, :-2] & padded[1:-1, 2:]
    return region & ~inside
