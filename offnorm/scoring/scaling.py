"""Putting the parts of a score on one scale, by how they spread over normal images."""

import math

import numpy as np

from offnorm.base.robust import blatant, robust_scale

TAIL = 0.2  # the share of normal images that shows how a score's tail falls off
TAIL_START = -math.log(TAIL)  # as a surprise
NORMAL_TAIL = 0.56  # the mean excess in that tail of a normal distribution, in deviations
Scaling = tuple[float, float]  # what is subtracted, and what the rest is divided by


def in_deviations(values: np.ndarray) -> Scaling:
    """Normal images then lie about 0, with a deviation of 1."""
    centre, spread = robust_scale(values)
    return centre, max(spread, _least_spread(centre, len(values)))


def in_surprise(values: np.ndarray) -> Scaling:
    """A high value then reads as -log of the share of normal images above it, taking their tail for exponential.

    So a part whose normal values have a long tail needs a higher value to count, and none needs a tuned weight.
    """
    values = values[~blatant(values)]  # defects among the images would flatten the tail
    start = float(np.quantile(values, 1 - TAIL))
    excesses = values[values > start] - start
    # A few excesses can be small by chance, so the bulk has a say while they are few.
    _, deviation = in_deviations(values)
    mean_excess = (float(excesses.sum()) + NORMAL_TAIL * deviation) / (len(excesses) + 1)
    return start - mean_excess * TAIL_START, mean_excess


def blended(new: Scaling, old: Scaling, anchor: float) -> Scaling:
    """With a spread midway between the two. The value that `new` scales to `anchor` still scales to it."""
    spread = math.sqrt(new[1] * old[1])
    return new[0] + anchor * (new[1] - spread), spread


def _least_spread(centre: float, count: int) -> float:
    # A handful of images can agree by chance, so the floor is higher the fewer they are.
    return max(abs(centre) * max(0.02, 0.5 / count), 1e-6)
