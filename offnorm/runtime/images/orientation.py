"""What each EXIF orientation asks for. The reader and the graph both turn images by this table."""

from typing import NamedTuple

import numpy as np

ORIENTATION_TAG = 274


class Turn(NamedTuple):
    """The steps that make an image upright, in the order that they are taken."""

    transpose: bool = False
    reverse_rows: bool = False
    reverse_columns: bool = False


TURNS = {
    2: Turn(reverse_columns=True),
    3: Turn(reverse_rows=True, reverse_columns=True),
    4: Turn(reverse_rows=True),
    5: Turn(transpose=True),
    6: Turn(transpose=True, reverse_columns=True),
    7: Turn(transpose=True, reverse_rows=True, reverse_columns=True),
    8: Turn(transpose=True, reverse_rows=True),
}


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """A view of [height, width, ...] the right way up. An orientation outside the table changes nothing."""
    turn = TURNS.get(orientation, Turn())
    if turn.transpose:
        pixels = pixels.swapaxes(0, 1)
    if turn.reverse_rows:
        pixels = pixels[::-1]
    return pixels[:, ::-1] if turn.reverse_columns else pixels
