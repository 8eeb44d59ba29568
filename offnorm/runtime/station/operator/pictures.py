"""The page's pictures, as JPEG. They are drawn only when a browser asks."""

import io

from PIL import Image, ImageDraw, ImageOps

from ...batch import overlays
from ...images import masks, reading
from ...images.picture import Picture
from ...line.inspector import Inspection
from ..parts import View

SIDE = 640
DARK = (0, 0, 0)


def of_last_part(inspection: Inspection | None) -> bytes:
    """With its outline, but no heatmap to hide the defect. Empty if there was no picture."""
    if inspection is None or inspection.picture is None:
        return b""
    image = _fitted(inspection.picture)
    if inspection.found.regions:
        anomaly_map, threshold = inspection.model.judge.outlined(inspection.found)
        inside = masks.resize_map(anomaly_map, (image.height, image.width)) > threshold
        for colour in (overlays.FOUND, overlays.FOUND, DARK):  # so that it shows on any background
            rim = overlays.rim(inside)
            image.paste(colour, mask=Image.fromarray(rim))
            inside &= ~rim
    return _jpeg(image)


def of_reject(path: str, view: View) -> bytes:
    """From its kept file, with a box around each region."""
    picture = reading.read(path)
    image = _fitted(picture)
    pen, scale = ImageDraw.Draw(image), image.width / picture.size[1]
    for region in view.regions:
        left, top = region["x"] * scale, region["y"] * scale
        box = (left - 8, top - 8, left + region["width"] * scale + 8, top + region["height"] * scale + 8)
        pen.rectangle(box, outline=DARK, width=8)
        pen.rectangle(box, outline=overlays.FOUND, width=6)
    return _jpeg(image)


def _fitted(picture: Picture) -> Image.Image:
    """A small one is enlarged, so that its outline is fine too."""
    return ImageOps.contain(picture.preview(SIDE), (SIDE, SIDE), Image.Resampling.BILINEAR)


def _jpeg(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=88, subsampling=0)  # which would dull a thin outline
    return buffer.getvalue()
