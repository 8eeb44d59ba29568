"""Statistics that a few defects among normal images do not move."""

import numpy as np


def robust_scale(values: np.ndarray) -> tuple[float, float]:
    """A centre and a deviation that a few defects among normal images do not move."""
    low, centre, high = np.quantile(values, [0.16, 0.5, 0.84])
    return float(centre), float(high - low) / 2
