"""One image's result in plain words, for the report and the review page."""

import numpy as np

from offnorm.runtime.datasets.entries import UNKNOWN_KIND
from offnorm.runtime.model.regions import Region
from offnorm.runtime.model.thresholds import Thresholds

NO_PRODUCT = "It looks like none of the products that the model knows, and such an image is always flagged."
AS_A_WHOLE = (
    "No single spot is unusual enough to outline. It was flagged for how it looks as a whole, such as its colour, "
    "texture or layout."
)
A_SPECK = "The outline is only a speck. Either the flaw is tiny, or the image differs as a whole and most of all there."
SPECK_SHARE = 0.001  # of the image


def compared(score: float, thresholds: Thresholds) -> str:
    """Where a score lies among those of the good images that set the threshold."""
    weights = thresholds.weights
    higher = weights[np.array(thresholds.scores, np.float32) >= np.float32(score)].sum() / weights.sum()
    if not higher:
        return "It is more unusual than every good image that set the threshold."
    if higher < 0.005:
        return "Fewer than 1 in 100 good images are as unusual."
    if higher > 0.5:
        return "It is less unusual than most good images."
    return f"About {100 * higher:.0f} in 100 good images {'is' if higher < 0.015 else 'are'} as unusual."


def why_flagged(product: str | None, outlined_share: float) -> str:
    """For a flagged image whose map does not show why; nothing for any other."""
    if product == "":
        return NO_PRODUCT
    return AS_A_WHOLE if not outlined_share else A_SPECK if outlined_share < SPECK_SHARE else ""


def what_is(region: Region) -> str:
    """Such as `hole (unusual surface)`, as far as the model tells."""
    kind = "unknown kind" if region.kind == UNKNOWN_KIND else region.kind
    return f"{kind} ({region.reason})" if kind and region.reason else kind or region.reason or ""
