"""What the two graphs of an export take: one an image of any size, and the fixed one the usual image."""

import math

import numpy as np

from ..images.picture import Picture
from .card import Card
from .frame import Frame

# The input for each type of pixel. Only the first is required, and it is left empty if another is given.
INPUTS = {"uint8": "pixels", "uint16": "pixels_16", "float32": "pixels_float"}
MOST_FIXED_PIXELS = 8_000_000  # the fixed graph takes floats, which are four times as large as the image
_NO_PIXELS = np.zeros((1, 0, 0, 3), np.uint8)
Feed = dict[str, np.ndarray]


def feed(picture: Picture) -> Feed:
    """The inputs of the graph for any size."""
    return {INPUTS["uint8"]: _NO_PIXELS, INPUTS[picture.pixels.dtype.name]: np.ascontiguousarray(picture.pixels[None])}


def fixed_shape(frame: Frame) -> tuple[int, int, int, int]:
    """That of the fixed graph's input, with the channels first, as OpenCV's blobs have them."""
    return 1, 1 if frame.levels.scale else 3, *frame.scene


def fixed_types(frame: Frame) -> tuple[str, ...]:
    """The types of pixel whose values the fixed graph reads rightly: the training images'."""
    if frame.levels.scale:
        return "float32", "uint16"
    if frame.levels.float_range:
        return ("float32",)
    return ("uint16",) if frame.levels.is_deep else ("uint8",)


def mostly_fit_fixed(card: Card) -> bool:
    """Whether the fixed graph is worth its memory, going by the sizes of the training images."""
    sizes = list(zip(card.properties.get("height", ()), card.properties.get("width", ()), strict=True))
    return math.prod(card.frame.scene) <= MOST_FIXED_PIXELS and 2 * sizes.count(card.frame.scene) >= len(sizes)


def fits_fixed(picture: Picture, frame: Frame) -> bool:
    _, channels, *size = fixed_shape(frame)
    is_opaque = picture.pixels.shape[2] in (1, channels)
    return list(picture.size) == size and is_opaque and picture.pixels.dtype.name in fixed_types(frame)


def feed_fixed(picture: Picture, frame: Frame) -> Feed:
    """The fixed graph's input, for an image that fits it."""
    planes = np.empty(fixed_shape(frame), np.float32)
    planes[0] = np.ascontiguousarray(picture.pixels.transpose(2, 0, 1))  # quicker in two steps
    return {INPUTS["uint8"]: planes}
