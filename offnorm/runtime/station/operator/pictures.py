"""The page's pictures, as JPEG. They are drawn only when a browser asks."""

import io

from PIL import Image, ImageDraw, ImageOps

from ...batch import overlays
from ...images import reading
from ...images.picture import Picture
from ...line.inspector import Inspection
from ..parts import View

SIDE = 640
DARK = (0, 0, 0)


def of_last_part(inspection: Inspection | None) -> bytes:
    """With the outline of a part that has one. Empty if there was no picture."""
    if inspection is None or inspection.picture is None:
        return b""
    image = _fitted(inspection.picture)
    if inspection.found.regions:
        image = overlays.draw(image, *inspection.model.judge.outlined(inspection.found))
    return _jpeg(image)


def of_reject(path: str, view: View) -> bytes:
    """From its kept file, with a box around each region."""
    picture = reading.read(path)
    image = _fitted(picture)
    pen, scale = ImageDraw.Draw(image), image.width / picture.size[1]
    for region in view.regions:
        left, top = region["x"] * scale, region["y"] * scale
        box = (left - 6, top - 6, left + region["width"] * scale + 6, top + region["height"] * scale + 6)
        pen.rectangle(box, outline=DARK, width=6)
        pen.rectangle(box, outline=overlays.FOUND, width=4)
    return _jpeg(image)


def _fitted(picture: Picture) -> Image.Image:
    """A small one is enlarged, so that its outline is fine too."""
    return ImageOps.contain(picture.preview(SIDE), (SIDE, SIDE), Image.Resampling.BILINEAR)


def _jpeg(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=88)
    return buffer.getvalue()
