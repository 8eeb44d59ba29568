"""What all GenICam cameras share: features by name, a trigger from software, and pixel formats."""

import re
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ..parts import Trigger
from .base import CameraError, Frame

SOFTWARE_TRIGGER = {"TriggerSelector": "FrameStart", "TriggerMode": "On", "TriggerSource": "Software"}
# OpenCV names a mosaic by its second row, and GenICam by its first.
_MOSAICS = {"RG": "BG", "GR": "GB", "GB": "GR", "BG": "RG"}
_FORMATS = re.compile(r"(Mono|Bayer(?:RG|GR|GB|BG))(8|10|12|14|16)|(RGB|BGR)(8)(?:Packed)?")


def set_feature(name: str, value: str, write: Callable[[str, str], None]) -> None:
    """`write` is the library's way to set a feature from text."""
    try:
        write(name, value)
    except Exception as error:  # GenApi's errors share no base class
        reason = " ".join(str(error).split()).partition(" : ")[0][:200].rstrip(".")
        raise CameraError(f"it refuses {name} = {value} ({reason}). Correct its key features") from error


def ms_left(trigger: Trigger) -> int:
    return max(1, round(1000 * (trigger.deadline - time.monotonic())))


def check_format(name: str) -> None:
    if not _FORMATS.fullmatch(name):
        raise CameraError(
            f"its pixel format {name} is not read. Set PixelFormat in its key features to RGB8, BGR8, or an "
            "unpacked Mono or Bayer format, such as Mono12 or BayerRG8"
        )


def decoded(cv2: Any, data: bytes, pixel_format: str, size: tuple[int, int], padding: int, taken_by: float) -> Frame:
    """`size` is the height and the width, and `padding` the bytes after each row."""
    check_format(pixel_format)
    layout, depth = filter(None, _FORMATS.fullmatch(pixel_format).groups())  # type: ignore[union-attr]
    bits, channels = int(depth), 3 if layout in ("RGB", "BGR") else 1
    kind = np.dtype(np.uint8 if bits == 8 else "<u2")
    steps = (size[1] * channels * kind.itemsize + padding, channels * kind.itemsize, kind.itemsize)
    pixels: np.ndarray = np.ascontiguousarray(np.ndarray((*size, channels), kind, data, strides=steps))
    if layout.startswith("Bayer"):
        pixels = cv2.cvtColor(pixels, getattr(cv2, f"COLOR_Bayer{_MOSAICS[layout[-2:]]}2RGB"))
    elif layout == "BGR":
        pixels = cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
    return Frame(pixels, taken_by=taken_by, bits=bits)


def chosen(serials: list[str], wanted: str) -> int:
    """The place of the camera with that serial number or, without one, of the only camera."""
    if wanted in serials or (not wanted and len(serials) == 1):
        return serials.index(wanted) if wanted else 0
    if not serials:
        raise CameraError("it was not found. Check its cable and its power")
    problem = f"{wanted} was not found" if wanted else "its key source has no serial number"
    raise CameraError(f"{problem}. The cameras here are {', '.join(serials)}")
