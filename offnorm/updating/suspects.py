"""Which of a few images, brought as good, score too far above the others to be so."""

from collections.abc import Sequence

import numpy as np

from offnorm.runtime.model.thresholds import Thresholds
from offnorm.scoring import scaling

SURPRISE = 6.2  # one good image in 500 lies further out, if the tail is exponential
LEAST_REACH = 3.0  # in deviations, as all scores are: a few calibration images can lie close together by chance
CORE = 0.25  # the share of lowest scores that is taken to be good
LEAST_CORE = 3
DEVIATIONS = 4.5  # of the images' own scores, which count where a new condition has lifted them
SHIFT_SHARE = 0.3  # what lifts all scores also lifts some more than others
LEAST_PEERS = 5  # of one product; fewer are compared with all the images


def reach(usual: Sequence[float]) -> float:
    """How far above their median the scores of good images go, by those of the model's calibration."""
    offset, excess = scaling.in_surprise(np.array(usual))
    return max(offset + SURPRISE * excess - float(np.median(usual)), LEAST_REACH)


def standing_out(scores: np.ndarray, usual: Sequence[float]) -> np.ndarray:
    """Whether each lies beyond the rest.

    The good ones are gathered from the lowest up, so that bad ones cannot hide each other, even if they are most.
    """
    ordered, usual_reach = np.sort(scores), reach(usual)
    count = min(len(scores), max(LEAST_CORE, round(CORE * len(scores))))
    while True:
        low, centre, high = np.quantile(ordered[:count], [0.25, 0.5, 0.75])
        shift = max(centre - np.median(usual), 0.0)
        own_reach = min(DEVIATIONS * (high - low) / 1.35, usual_reach + shift)
        limit = centre + max(usual_reach, own_reach, SHIFT_SHARE * shift)
        within = int(np.sum(ordered <= limit))
        if within <= count:
            return ~(scores <= limit)
        count = within


def peers(products: Sequence[str]) -> dict[str, np.ndarray]:
    """For each product, which images its own are compared with."""
    own = {name: np.array(products) == name for name in products}
    return {name: among if among.sum() >= LEAST_PEERS else np.ones_like(among) for name, among in own.items()}


def among_peers(scores: Sequence[float] | np.ndarray, products: Sequence[str], usual: Thresholds) -> np.ndarray:
    """`standing_out`, product by product. Scores count from where their product's usually lie."""
    centres = {name: np.median(usual.of(name).scores) for name in set(products)}
    above = np.array(scores) - [centres[name] for name in products]
    found = np.zeros(len(above), bool)
    for name, among in peers(products).items():
        is_own = np.array(products) == name
        found[is_own] = standing_out(above[among] + centres[name], usual.of(name).scores)[is_own[among]]
    return found
