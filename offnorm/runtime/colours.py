"""Two slips that make a model reject every good part: grey frames, and red and blue the wrong way round."""

from collections.abc import Mapping

from .card import Card
from .picture import Picture

GREY = "it is grey and the model was trained on colour images, so good parts may be flagged"
LOOKS_BGR = "its red and blue look swapped, so good parts may be flagged (pass bgr=True for OpenCV's frames)"
LOOKS_RGB = "its red and blue look swapped, so good parts may be flagged (leave out bgr=True for RGB arrays)"
NOTES = (GREY, LOOKS_BGR, LOOKS_RGB)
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
    known = card.properties.get("warmth")
    if not known or card.frame.channels == 1:
        return ""
    low, high = min(known), max(known)
    # Warmth is red less blue, so a swap changes its sign.
    as_given, if_swapped = (max(low - value, value - high, 0) for value in (measured["warmth"], -measured["warmth"]))
    if as_given < LEAST_WARMTH or if_swapped > as_given / 4:
        return ""
    return LOOKS_RGB if bgr else LOOKS_BGR
