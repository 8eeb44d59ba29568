"""Thresholds for a copy in lower precision.

Rounding adds a little to every error, and so raises the scores of good images. The model keeps its calibration scores
but not their images. So the rise is measured on other images, scored both ways, and added to all that is stored.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from offnorm.base import progress, text
from offnorm.base.errors import OffnormError
from offnorm.export.agreement import Reference
from offnorm.runtime.model.thresholds import Thresholds

ENOUGH_IMAGES = 10
# The deviation of the rise from image to image, in the scores' own deviations. No shift makes up for it.
NOISY, TOO_NOISY = 0.4, 1.0


class Rise(NamedTuple):
    """How much higher the copy's results for one image are than the SavedModel's."""

    score: float
    peak: float  # of the map
    product: str | None


def shifted(thresholds: Thresholds, compared: Sequence[Reference], rises: Sequence[Rise]) -> Thresholds:
    """Only images that the SavedModel passes count, so defects among them cannot raise the threshold."""
    good = [rise for rise, reference in zip(rises, compared, strict=True) if not reference.is_anomaly]
    if not good:
        raise OffnormError(
            "The int8 thresholds are set on good images, and the model flags every image in --check. "
            f"Add {ENOUGH_IMAGES} or more good ones."
        )
    scatter = float(np.std([rise.score for rise in good]))
    if not scatter < TOO_NOISY:
        raise OffnormError(
            f"In int8 this model's scores scatter by {scatter:.2g}, which is too much. Export it without --precision."
        )
    if scatter > NOISY:
        progress.warn(f"In int8 the scores scatter by {scatter:.2g}. Expect more false alarms and more missed defects.")
    if len(good) < ENOUGH_IMAGES:
        progress.warn(
            f"The int8 thresholds rest on {text.count(len(good), 'good image')}. Add more to --check: "
            f"with fewer than {ENOUGH_IMAGES}, the false-alarm rate may be off."
        )
    result = _moved(thresholds, good)
    for name, own in thresholds.products.items():
        of_product = [rise for rise in good if rise.product == name]
        result.products[name] = _moved(own, of_product if len(of_product) >= ENOUGH_IMAGES else good)
    progress.say(
        f"In int8, {text.count(len(good), 'good image')} scored {result.shift:+.2f} on average (deviation "
        f"{scatter:.2f}). The thresholds and the calibration scores were moved by as much."
    )
    return result


def _moved(thresholds: Thresholds, rises: Sequence[Rise]) -> Thresholds:
    by_score, by_peak = np.mean([(rise.score, rise.peak) for rise in rises], 0).tolist()

    def plus(value: float, rise: float) -> float:
        return float(np.float32(value + rise))  # as the graph holds it

    update = {
        "image": plus(thresholds.image, by_score),
        "pixel": plus(thresholds.pixel, by_score if thresholds.pixel == thresholds.image else by_peak),
        "scores": [plus(score, by_score) for score in thresholds.scores],
        "peaks": [plus(peak, by_peak) for peak in thresholds.peaks],
        "shift": by_score,
        "products": {},
    }
    return thresholds.model_copy(update=update)
