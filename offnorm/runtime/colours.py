"""Two slips that make a model reject every good part: grey frames, and red and blue the wrong way round."""

from collections.abc import Mapping

import numpy as np

from .card import Card
from .picture import Picture

GREY = "it is grey and the model was trained on colour images, so good parts may be flagged"
_SWAPPED = "its red and blue look swapped, unless the part is discoloured"
LOOKS_BGR = f"{_SWAPPED} (pass bgr=True for OpenCV's BGR frames, or good parts will be flagged)"
LOOKS_RGB = f"{_SWAPPED} (leave out bgr=True for RGB arrays, or good parts will be flagged)"
NOTES = (GREY, LOOKS_BGR, LOOKS_RGB)
_SAME_IF_SWAPPED = ("saturation", "tint")
LEAST_WARMTH = 0.005  # about one level in 255


def swapped(picture: Picture) -> Picture:
    """RGB from BGR, and RGBA from BGRA."""
    channels = picture.pixels.shape[2]
    return picture if channels < 3 else Picture(picture.pixels.take([2, 1, 0, 3][:channels], axis=2))


def grey_note(measured: Mapping[str, float], card: Card) -> str:
    """A remark if an image is grey and no training image was."""
    all_in_colour = card.frame.channels == 3 and min(card.properties.get("channels") or [1]) == 3
    return GREY if all_in_colour and measured["channels"] == 1 else ""


def order_note(measured: Mapping[str, float], card: Card, bgr: bool) -> str:
    """A remark if an image would be much more like the training images with red and blue swapped."""
    if card.frame.channels == 1 or not all(card.properties.get(name) for name in ("warmth", *_SAME_IF_SWAPPED)):
        return ""

    def unusual_by(name: str, value: float) -> float:
        return max(min(card.properties[name]) - value, value - max(card.properties[name]), 0)

    # Warmth is red less blue, so a swap changes its sign. A coloured defect moves the other two as well.
    as_given = unusual_by("warmth", measured["warmth"])
    if_swapped = unusual_by("warmth", -measured["warmth"]) + sum(
        unusual_by(name, measured[name]) for name in _SAME_IF_SWAPPED
    )
    if as_given < max(LEAST_WARMTH, np.ptp(card.properties["warmth"]) / 5) or if_swapped > as_given / 4:
        return ""
    return LOOKS_RGB if bgr else LOOKS_BGR
