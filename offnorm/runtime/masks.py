"""Masks as people save them: 0 and 1, 0 and 255, numbered classes, colours, or JPEG with ringing."""

import imagecodecs
import numpy as np
from PIL import Image

from ..base.errors import OffnormError, UnreadableError
from .reading import Picture, encode_png, read

MOST_CLASSES = 16


def binarise(picture: Picture) -> np.ndarray:
    pixels = picture.pixels
    values = pixels[..., : 1 if pixels.shape[2] < 3 else 3].max(-1)
    if pixels.shape[2] in (2, 4) and np.ptp(pixels[..., -1]) > 0:
        values = pixels[..., -1]  # painted on a transparent layer
    levels = np.unique(values)
    # Lossy coding and soft edges leave faint values that are no part of the defect.
    soft = picture.lossy or len(levels) > MOST_CLASSES
    return values > (levels[-1] / 2 if soft else 0)


def fit(mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The mask at an image's size, provided that both have the same shape."""
    height, width = size
    rounding = 1 / min(mask.shape) + 1 / min(size)
    if abs(np.log(mask.shape[0] * width / (mask.shape[1] * height))) > 0.01 + rounding:
        raise UnreadableError(
            f"the mask is {mask.shape[1]} x {mask.shape[0]} and its image {width} x {height}; give both one shape"
        )
    return resize(mask, size)


def resize(mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    if mask.shape == size:
        return mask
    return np.asarray(Image.fromarray(mask * np.uint8(255)).resize(size[::-1], Image.Resampling.BILINEAR)) > 127


def resize_map(values: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return np.asarray(Image.fromarray(values.astype(np.float32)).resize(size[::-1], Image.Resampling.BILINEAR))


def encode(mask: np.ndarray) -> bytes:
    return encode_png(mask * np.uint8(255))


def read_roi(path: str) -> np.ndarray:
    try:
        roi = binarise(read(path))
    except UnreadableError as error:
        raise OffnormError(f"image.roi: cannot use {path}: {error}. Name a mask image.") from error
    if not roi.any():
        raise OffnormError(f"image.roi: {path} is all black. Paint the region to score in white.")
    return roi


def decode(data: bytes) -> np.ndarray:
    return np.asarray(imagecodecs.png_decode(data)) > 0
