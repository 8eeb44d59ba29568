"""Whether a slide's stain explains its high scores, and how to undo it if so.

Scores alone cannot tell a pale slide from one that is all tumour. But stained anew, only the pale one looks normal.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from skimage import color

from offnorm.slides.outlining import evidence

SAMPLE = 24  # tiles
WORTH_TRYING = 1.0  # the sample's median, in deviations of the calibration tiles' scores
LEAST_GAIN = 0.6  # in those too. The best of several trials gains a little by chance
STRENGTHS = (0.65, 1.6, 2.5)
BALANCES = (0.7, 1.4)


class Stain(NamedTuple):
    """The factors on each dye's optical density."""

    haematoxylin: float = 1.0
    eosin: float = 1.0
    rest: float = 1.0  # what is neither. It fades with them in a thinner section, and not in a weaker bath

    def applied_to(self, pixels: np.ndarray) -> np.ndarray:
        """uint8 [..., 3], by Ruifrok and Johnston's colour deconvolution."""
        if self == Stain():
            return pixels
        mixing = color.hed_from_rgb * np.array(self) @ color.rgb_from_hed
        densities = -np.log(np.maximum(pixels, 1) / np.float32(255)) @ mixing.astype(np.float32)
        return np.asarray(np.round(255 * np.exp(-densities.clip(0))), np.uint8)


def best(sample: np.ndarray, scores_of: Callable[[np.ndarray], np.ndarray], calibration: Sequence[float]) -> Stain:
    """The stain under which these tiles look most normal, if that is clearly more so than as they are."""

    def deviations(stain: Stain) -> np.ndarray:
        return evidence.in_deviations(scores_of(stain.applied_to(sample)), calibration)

    as_it_is = deviations(Stain())
    if not np.median(as_it_is) > WORTH_TRYING:
        return Stain()
    lifts = {Stain(): _lift(as_it_is)}
    stronger = [Stain(factor, factor, rest) for factor in STRENGTHS for rest in (1.0, factor)]
    lifts |= {stain: _lift(deviations(stain)) for stain in stronger}
    strength, _, rest = min(lifts, key=lifts.__getitem__)
    rebalanced = [Stain(strength * by, strength / by, rest) for by in BALANCES]
    lifts |= {stain: _lift(deviations(stain)) for stain in rebalanced}
    chosen = min(lifts, key=lifts.__getitem__)
    return chosen if lifts[Stain()] - lifts[chosen] >= LEAST_GAIN else Stain()


def _lift(deviations: np.ndarray) -> float:
    """A blatant tile counts no more than a plain lesion, so that a few of them do not choose the stain."""
    return float(np.minimum(deviations, evidence.HIGHEST).mean())
