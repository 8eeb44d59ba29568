"""The picture by which a user checks that the part is found: some images, and below each what the model sees of it."""

import io
import math
from collections.abc import Sequence

import numpy as np
from PIL import Image

from offnorm.base import files
from offnorm.images import locating, posing
from offnorm.runtime.batch import overlays
from offnorm.runtime.images import masks, reading
from offnorm.runtime.model.frame import Roi

FILE = "part.png"
SIDE, GAP = 192, 6  # in pixels


def save(shown: Sequence[tuple[bytes, locating.Found]], window: tuple[int, int], region: Roi, folder: str) -> None:
    """From files' bytes, each with its part. `region` covers the part's `window`."""
    columns = [(_outlined(data, found, window, region), _as_seen(found, region)) for data, found in shown]
    upper, lower = (max(picture.height for picture in row) for row in zip(*columns, strict=True))
    sheet = Image.new("RGB", (len(columns) * (SIDE + GAP) - GAP, upper + GAP + lower), "white")
    for number, column in enumerate(columns):
        for top, picture in zip((0, upper + GAP), column, strict=True):
            sheet.paste(picture, (number * (SIDE + GAP) + (SIDE - picture.width) // 2, top))
    buffer = io.BytesIO()
    sheet.save(buffer, "PNG")
    files.write(files.join(folder, FILE), buffer.getvalue())


def load(folder: str) -> Image.Image | None:
    """That of DataPrep's examples or of a reconstructor, if the model follows a part."""
    path = files.join(folder, FILE)
    return Image.open(io.BytesIO(files.read(path))) if files.exists(path) else None


def _outlined(data: bytes, found: locating.Found, window: tuple[int, int], region: Roi) -> Image.Image:
    preview = reading.decode(data).preview(SIDE)
    x, y, _ = posing.grid((preview.height, preview.width), tuple(found.extent))
    x, y = posing.on_the_part(found.pose, x[None] + found.extent[1] / 2, y[None] + found.extent[0] / 2)
    rows, columns = (
        np.clip((np.asarray(at) / length + 0.5) * count + 1, 0, count + 1).astype(int)
        for at, length, count in zip((y, x), window, region.size, strict=True)
    )
    pixels = np.array(preview)
    pixels[overlays.rim(np.pad(region.mask, 1)[rows, columns].reshape(pixels.shape[:2]))] = overlays.FOUND
    return Image.fromarray(pixels)


def _as_seen(found: locating.Found, region: Roi) -> Image.Image:
    height, width, _ = found.image.shape
    pixels = np.where(masks.resize(region.mask, (height, width))[..., None], found.image, region.fill)
    scale = SIDE / max(height, width)
    picture = Image.fromarray(np.round(255 * pixels.clip(0, 1)).astype(np.uint8))
    return picture.resize((math.ceil(width * scale - 0.5), math.ceil(height * scale - 0.5)), Image.Resampling.LANCZOS)
