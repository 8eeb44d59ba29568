"""Sixteen-bit images through Pillow alone, for the light install, which has no room for imagecodecs."""

import io
import sys

import numpy as np
from PIL import Image

from . import loading

_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def decode(data: bytes) -> np.ndarray | None:
    """uint16 [height, width, 1 to 4] from a 16-bit PNG or TIFF; None for a layout that Pillow cannot give whole."""
    image = Image.open(io.BytesIO(data), formats=("PNG", "TIFF"))
    channels, _, depth = _layout(image).partition(";")
    if not depth.startswith("16"):
        return None
    if channels == "I":
        pixels = loading.pixels_of(image).astype(np.uint16, copy=False)
    elif channels == "LA":  # its four bytes are read as four channels
        pixels = _unpacked(data, "RGBA").view(">u2").astype(np.uint16)
    elif channels in ("RGB", "RGBA", "RGBX"):
        # Pillow keeps the high byte of each value. Told that the bytes are in the other order, it keeps the low one.
        pixels = _unpacked(data, _layout(image)).astype(np.uint16)
        pixels <<= 8
        pixels |= _unpacked(data, f"{channels};16{_OTHER_ORDER[depth[-1]]}")
    else:
        return None
    if "transparency" not in image.info:
        return pixels
    is_opaque = (pixels != np.asarray(image.info["transparency"])).any(2, keepdims=True)
    return np.dstack([pixels, is_opaque * np.uint16(65535)])


def _layout(image: Image.Image) -> str:
    """Pillow's raw mode: how the file holds a pixel."""
    arguments = image.tile[0].args  # type: ignore[attr-defined]
    return str(arguments if isinstance(arguments, str) else arguments[0])


def _unpacked(data: bytes, layout: str) -> np.ndarray:
    image = Image.open(io.BytesIO(data), formats=("PNG", "TIFF"))
    image.tile = [
        tile._replace(args=(layout, *tile.args[1:]) if isinstance(tile.args, tuple) else layout) for tile in image.tile
    ]
    image.info.pop("transparency", None)
    return loading.pixels_of(image)
