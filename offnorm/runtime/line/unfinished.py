"""Telling a whole frame from a stage of its writing, where the file decodes either way."""

import numpy as np

from ..images.reading import TIFF_MAGIC

UNCOMPRESSED = (b"BM", b"P5", b"P6", b"\x93NUMPY", *TIFF_MAGIC)
LEAST_BLANK = 16  # bytes
BLACK_PATCH = 256  # bytes of zeros, which is more than a header has
NEVER_FILLED = 1 / 3  # of a file
END = 64  # bytes


def lacks_its_end(data: bytes) -> bool:
    """Some writers give a file its full size first. A JPEG decodes even so, with the zeros as part of the picture."""
    is_blank = data.startswith(b"\xff\xd8") and data.endswith(bytes(LEAST_BLANK))
    return is_blank and not data.rstrip(b"\0").endswith(b"\xff\xd9")


def blank_end(data: bytes, was_allocated: bool = False) -> int:
    """The number of zeros that end an uncompressed file, unless the picture has black elsewhere too.

    In a file that `was_allocated`, and so is being filled, that black must be nearly as large.
    """
    if not (data.startswith(UNCOMPRESSED) and data.endswith(bytes(LEAST_BLANK))):
        return 0
    filled = data.rstrip(b"\0")
    blank = len(data) - len(filled)
    return 0 if bytes(blank * 3 // 4 if was_allocated else min(blank, BLACK_PATCH)) in filled[END:] else blank


def was_never_filled(data: bytes) -> bool:
    """For a file that has had all its time."""
    return lacks_its_end(data) or blank_end(data) > NEVER_FILLED * len(data)


def has_old_end(data: bytes, former: bytes) -> bool:
    """Whether it may be half way through overwriting the `former` frame in place."""
    return len(data) == len(former) and data[-END:] == former[-END:] and data != former


def is_stage_of(stage: bytes, later: bytes, former: bytes = b"") -> bool:
    """Whether `stage` is `later` with a part still to be written, where it has zeros or the `former` frame's bytes."""
    if len(stage) > len(later):
        return False
    early, late = np.frombuffer(stage, np.uint8), np.frombuffer(later, np.uint8)[: len(stage)]
    differs = early != late
    if not early[differs].any():  # also a header whose lengths are filled in last
        return True
    start = int(differs.argmax())
    return stage[start:] == former[start:]
