"""The smallest painted defect that a calibrated model flags nine times in ten."""

import bisect
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from offnorm.base import progress
from offnorm.base.machine import side_by_side
from offnorm.data import painting
from offnorm.runtime.model.frame import Frame
from offnorm.runtime.model.thresholds import Sensitivity

Case = TypeVar("Case")  # whatever stands for a good image
PAINTED = 20
MOST_MISSES = 2
STEP = 2**0.5
LARGEST_SHARE = 0.25  # of the image's side


def widths(typical: tuple[int, int]) -> list[int]:
    """The widths that are tried, in the image's pixels."""
    largest = max(2.0, LARGEST_SHARE * math.sqrt(math.prod(typical)))
    return sorted({round(2 * STEP**step) for step in range(1 + int(math.log(largest / 2, STEP)))})


def tried(
    cases: Sequence[Case],
    decode: Callable[[Case], np.ndarray],
    is_flagged: Callable[[np.ndarray, Case], bool],
    width: int,
    within: np.ndarray | None = None,
    zoom: float = 1.0,
) -> Iterator[bool]:
    """Whether each of `PAINTED` defects of that width is flagged. `within` confines them, and `zoom` is `cut_scale`."""

    def is_found(number: int) -> bool:
        case, kind = cases[number % len(cases)], painting.KINDS[number % len(painting.KINDS)]
        return is_flagged(painting.paint(decode(case), kind, zoom * width, np.random.default_rng(number), within), case)

    for done, found in enumerate(side_by_side(is_found, range(PAINTED)), 1):
        progress.advance(f"painting {width} px", done, PAINTED)
        yield found


def measure(
    cases: Sequence[Case],
    decode: Callable[[Case], np.ndarray],
    is_flagged: Callable[[np.ndarray, Case], bool],
    frame: Frame,
    within: np.ndarray | None = None,
) -> Sensitivity:
    """Halves the range of widths, taking it that a wider defect is no harder to find."""

    def suffices(width: int) -> bool:
        misses = itertools.accumulate(
            not found for found in tried(cases, decode, is_flagged, width, within, frame.cut_scale)
        )
        return all(so_far <= MOST_MISSES for so_far in misses)

    ladder = widths(frame.typical)
    first = bisect.bisect_left(ladder, True, key=suffices)
    depth = frame.levels.scale.difference(painting.CONTRAST) if frame.levels.scale else None
    return Sensitivity(width=ladder[min(first, len(ladder) - 1)], found=first < len(ladder), depth=depth)
