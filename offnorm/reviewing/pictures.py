"""Pictures in the forms that a browser shows."""

import io

import numpy as np
from PIL import Image

from offnorm.runtime.images.picture import Picture

THUMBNAIL_SIDE = 160
LONGEST_SIDE = 4096


def jpeg(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=92, subsampling=0)
    return buffer.getvalue()


def png(pixels: np.ndarray) -> bytes:
    """Of uint8 [height, width, 3 or 4]."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()


def for_browser(picture: Picture) -> bytes:
    """The file's own bytes, where a browser shows those as the model sees them."""
    is_plain = picture.pixels.dtype == np.uint8 and picture.pixels.shape[2] in (1, 3)
    if picture.original is not None and is_plain and max(picture.size) <= LONGEST_SIDE:
        return picture.original
    return jpeg(picture.preview(LONGEST_SIDE))


def media_type(data: bytes) -> str:
    """Of a PNG or a JPEG."""
    return "image/png" if data.startswith(b"\x89PNG") else "image/jpeg"
