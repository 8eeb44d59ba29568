"""The smallest painted defect that a calibrated model flags nine times in ten."""

import bisect
import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from offnorm.base import progress
from offnorm.base.machine import side_by_side
from offnorm.data import painting
from offnorm.runtime.thresholds import Sensitivity

Case = TypeVar("Case")  # whatever stands for a good image
PAINTED = 20
MOST_MISSES = 2
STEP = 2**0.5
LARGEST_SHARE = 0.25  # of the image's side


def widths(typical: tuple[int, int]) -> list[int]:
    """The widths that are tried, in the image's pixels."""
    largest = max(2.0, LARGEST_SHARE * math.sqrt(math.prod(typical)))
    return sorted({round(2 * STEP**step) for step in range(1 + int(math.log(largest / 2, STEP)))})


def measure(
    cases: Sequence[Case],
    decode: Callable[[Case], np.ndarray],
    is_flagged: Callable[[np.ndarray, Case], bool],
    typical: tuple[int, int],
    within: np.ndarray | None = None,
) -> Sensitivity:
    """Halves the range of widths, taking it that a wider defect is no harder to find. `within` confines the defects."""

    def is_found(width: int, number: int) -> bool:
        case, kind = cases[number % len(cases)], painting.KINDS[number % len(painting.KINDS)]
        return is_flagged(painting.paint(decode(case), kind, width, np.random.default_rng(number), within), case)

    def suffices(width: int) -> bool:
        misses = 0
        for done, found in enumerate(side_by_side(lambda number: is_found(width, number), range(PAINTED)), 1):
            progress.advance(f"painting {width} px", done, PAINTED)
            misses += not found
            if misses > MOST_MISSES:
                return False
        return True

    tried = widths(typical)
    first = bisect.bisect_left(tried, True, key=suffices)
    return Sensitivity(width=tried[min(first, len(tried) - 1)], found=first < len(tried))
