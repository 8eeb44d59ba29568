"""Statistics that a few defects among normal images do not move."""

import numpy as np

BLATANT = 6.0  # in upper deviations; an exponential tail has one value in 2,000 beyond
MOST_BLATANT = 0.1


def robust_scale(values: np.ndarray) -> tuple[float, float]:
    """A centre and a deviation that a few defects among normal images do not move."""
    low, centre, high = np.quantile(values, [0.16, 0.5, 0.84])
    return float(centre), float(high - low) / 2


def blatant(values: np.ndarray, least: int = 40) -> np.ndarray:
    """Which values lie further above the rest than even a long tail explains. Fewer than `least` show no tail."""
    if len(values) < least:
        return np.zeros(len(values), bool)
    centre, high = np.quantile(values, [0.5, 0.84])
    return values > max(centre + BLATANT * (high - centre), np.quantile(values, 1 - MOST_BLATANT))
