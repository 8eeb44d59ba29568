"""Choosing, from the training images, how values become shades."""

from offnorm.data.staging import Row
from offnorm.runtime.levels import UNIT_RANGE_PEAK, Levels


def fit(rows: list[Row]) -> Levels:
    """The one scale for 16-bit files and the one for floats, which the model then keeps."""
    levels = Levels()
    if peaks := [row.span[1] for row in rows if row.dtype == "uint16"]:
        levels.white_16, levels.sixteen_bit = Levels.white_for(max(peaks)), True
    if spans := [row.span for row in rows if row.dtype == "float32"]:
        low, high = min(span[0] for span in spans), max(span[1] for span in spans)
        if 0 <= low <= high / 2 and high <= 65535:  # one of the usual ranges
            low, high = 0.0, 1.0 if high <= UNIT_RANGE_PEAK else Levels.white_for(high)
        levels.float_range = (low, max(high, low + 1e-6))
    return levels
