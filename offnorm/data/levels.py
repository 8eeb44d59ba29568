"""Choosing, from the training images, how values become shades."""

from offnorm.base import text
from offnorm.data.staging import Row
from offnorm.runtime.images import measured
from offnorm.runtime.images.levels import UNIT_RANGE_PEAK, Levels


def fit(rows: list[Row]) -> Levels:
    """The scale for 16-bit files and the one for floats, or else one for measurements. The model then keeps them."""
    levels = Levels()
    if peaks := [row.span[1] for row in rows if row.dtype == "uint16"]:
        levels.white_16, levels.sixteen_bit = Levels.white_for(max(peaks)), True
    if spans := [row.span for row in rows if row.dtype == "float32"]:
        low, high = min(span[0] for span in spans), max(span[1] for span in spans)
        if 0 <= low <= high / 2 and high <= 65535:  # one of the usual ranges
            low, high = 0.0, 1.0 if high <= UNIT_RANGE_PEAK else Levels.white_for(high)
        levels.float_range = (low, max(high, low + 1e-6))
    if _are_measured(rows):
        levels.scale = measured.Scale.of([row.survey for row in rows if row.survey])
    return levels


def conflict(rows: list[Row]) -> str:
    """Why no one scale suits all of these training images; empty if one does."""
    others = [text.printable(row.entry.name) for row in rows if not row.survey]
    if not others or not _are_measured(rows):
        return ""
    return (
        f"The images are taken as measurements, such as heights, but {text.some(others)} cannot be: measurements have "
        "one channel of more than 8 bits. Remove those files or, if all are photographs, add --set data.measured=false."
    )


def _are_measured(rows: list[Row]) -> bool:
    surveys = [row.survey for row in rows if row.survey]
    return any(row.stated_measured for row in rows) or (bool(surveys) and measured.are_measured(surveys))
