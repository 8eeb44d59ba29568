"""From an image that Pillow has opened to an array, with few copies of a huge one."""

import numpy as np
from PIL import Image

from .orientation import ORIENTATION_TAG
from .picture import STRIP_PIXELS, from_array, strips

# For each mode: the one in which Pillow holds it, with its type and its samples in a pixel.
_HELD_AS = {"L": ("L", "u1", 1), "RGB": ("RGBX", "u1", 4), "RGBA": ("RGBA", "u1", 4), "I;16": ("I;16", "<u2", 1)}


def pixels_of(image: Image.Image) -> np.ndarray:
    """[height, width, 1 to 4]. The image is loaded, and its own pixels may be spoilt."""
    is_huge = image.width * image.height > STRIP_PIXELS
    is_plain = image.mode in _HELD_AS and "transparency" not in image.info
    if is_huge and is_plain and (pixels := _decoded_in_place(image)) is not None:
        return pixels
    image.load()
    if image.mode[0] in "IF":
        return from_array(np.asarray(image)).pixels
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    mode += "A" if image.has_transparency_data else ""
    pixels = np.empty((image.height, image.width, len(mode)), np.uint8)
    for rows in strips(image.height, image.width):
        strip = image if rows.stop - rows.start == image.height else image.crop((0, rows.start, image.width, rows.stop))
        pixels[rows] = np.atleast_3d(np.asarray(strip if strip.mode == mode else strip.convert(mode)))
    return pixels


def _decoded_in_place(image: Image.Image) -> np.ndarray | None:
    """Pillow decodes into the array's own memory. None where it would not."""
    if not getattr(image, "tile", None) or image.format not in ("PNG", "JPEG", "BMP", "TIFF", "PPM"):
        return None
    if image.format == "TIFF" and image.getexif().get(ORIENTATION_TAG, 1) != 1:  # Pillow turns it while it loads
        return None
    mode, dtype, samples = _HELD_AS[image.mode]
    held = np.zeros((image.height, image.width, samples), dtype)
    image.im = target = Image.frombuffer(mode, image.size, held, "raw", mode, 0, 1).im
    image.load()
    if image.im is not target:
        return None
    if mode != "RGBX":
        return held
    packed = held.reshape(-1)[: held.size // 4 * 3].reshape(image.height, image.width, 3)
    for rows in strips(image.height, image.width):
        packed[rows] = held[rows, :, :3].copy()
    return packed
