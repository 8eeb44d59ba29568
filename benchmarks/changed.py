"""Changed conditions, made with Pillow and SciPy, and so apart from the copies that the product learns from."""

import io
import math
import pathlib
from collections.abc import Callable

import numpy as np
from PIL import Image
from scipy import ndimage

Change = Callable[[np.ndarray], np.ndarray]  # of RGB [height, width, 3], as floats up to 255
RIM = 0.02  # of each side


def gain(*factors: float) -> Change:
    return lambda image: image * factors


def moved(share: float) -> Change:
    def move(image: np.ndarray) -> np.ndarray:
        return ndimage.shift(image, [round(share * side) for side in image.shape[:2]] + [0], order=0, mode="nearest")

    return move


def cropped(move: float = 0.0, down: int = 1, across: int = 1) -> Change:
    """Without a rim of `RIM`, into which the crop may move by that share of its sides. So real pixels come in."""

    def crop(image: np.ndarray) -> np.ndarray:
        rims = np.ceil(RIM * np.array(image.shape[:2])).astype(int)
        height, width = sides = image.shape[:2] - 2 * rims
        top, left = rims + np.round(move * sides).astype(int) * (down, across)
        return image[top : top + height, left : left + width]

    return crop


def falling_off(share: float, degrees: float) -> Change:
    """The light is as it was at one side, and that share less at the other. 0 degrees darkens the right."""

    def shade(image: np.ndarray) -> np.ndarray:
        rows, columns = np.indices(image.shape[:2])
        along = columns * math.cos(math.radians(degrees)) + rows * math.sin(math.radians(degrees))
        return image * (1 - share * (along - along.min()) / np.ptp(along))[..., None]

    return shade


def turned(degrees: float) -> Change:
    return lambda image: ndimage.rotate(image, degrees, reshape=False, order=1, mode="nearest")


def blurred(pixels_of_512: float) -> Change:
    def blur(image: np.ndarray) -> np.ndarray:
        width = pixels_of_512 * math.sqrt(math.prod(image.shape[:2])) / 512
        return ndimage.gaussian_filter(image, (width, width, 0))

    return blur


def compressed(quality: int) -> Change:
    def compress(image: np.ndarray) -> np.ndarray:
        buffer = io.BytesIO()
        Image.fromarray(image.astype(np.uint8)).save(buffer, "JPEG", quality=quality)
        return np.asarray(Image.open(buffer), np.float32)

    return compress


EVERYDAY = {
    "unchanged": gain(1),
    "darker": gain(0.9),
    "brighter": gain(1.1),
    "cast": gain(1.03, 1, 0.97),
    "falling_off": falling_off(0.15, 0),
    "moved": moved(0.02),
    "turned": turned(2),
    "blurred": blurred(0.5),
    "jpeg": compressed(80),
}
LARGE = {"darker": gain(0.75), "moved": moved(0.06), "blurred": blurred(1.5)}


def read(path: pathlib.Path, *changes: Change) -> np.ndarray:
    """The file's image under those changes, as uint8."""
    image = np.asarray(Image.open(path).convert("RGB"), np.float32)
    for change in changes:
        image = change(image)
    return np.round(image).clip(0, 255).astype(np.uint8)
