"""The connected parts of a map that lie above the pixel threshold."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

Cells = tuple[np.ndarray, np.ndarray]  # the rows and the columns of a part's cells
HAIR = 1e-3  # by which a map is put just below or above a threshold
AS_A_WHOLE = "unusual as a whole"


@dataclasses.dataclass(frozen=True)
class Region:
    """In the image's own pixels; `x` and `y` are the box's top-left corner."""

    x: int
    y: int
    width: int
    height: int
    area: int
    peak: float
    reason: str | None = None  # what is wrong there, in plain words
    kind: str | None = None  # of defect, if verdicts have taught the model some


class Names(NamedTuple):
    """A name for each place of an image."""

    indexes: np.ndarray  # [rows, columns], over the whole image
    words: Sequence[str]

    def at(self, down: float, across: float) -> str:
        """The place is given in shares of the image's sides."""
        rows, columns = self.indexes.shape
        return self.words[int(self.indexes[int(down * rows), int(across * columns)])]


def names_output(field: str) -> str:
    """The graph's output from which that field of a `Region` is read."""
    return f"{field}_map"


def whole_image(size: tuple[int, int], score: float, names: Mapping[str, Names]) -> Region:
    """The region of an image that is rejected although no place in it stands out."""
    height, width = size
    unknown = names["kind"].words[0] if "kind" in names else None
    return Region(0, 0, width, height, height * width, score, AS_A_WHOLE, unknown)


def find_regions(
    anomaly_map: np.ndarray,
    threshold: float,
    size: tuple[int, int],
    names: Mapping[str, Names] | None = None,
) -> list[Region]:
    """The regions of a map [height, width] that covers an image of `size` (height, width), the highest peak first.

    `names` fill the fields that they are listed under, with what they say at the region's peak.
    """
    regions = (_region(anomaly_map, cells, size, names or {}) for cells in _parts(anomaly_map > threshold))
    return sorted(regions, key=lambda region: -region.peak)


def without_small(anomaly_map: np.ndarray, threshold: float, size: tuple[int, int], min_area: float) -> np.ndarray:
    """The map, lowered to just below the threshold in the regions that are smaller than `min_area`."""
    lowered = anomaly_map.copy()
    for cells in _parts(anomaly_map > threshold) if min_area else ():
        if _region(anomaly_map, cells, size, {}).area < min_area:
            lowered[cells] = threshold - HAIR
    return lowered


def _region(anomaly_map: np.ndarray, cells: Cells, size: tuple[int, int], names: Mapping[str, Names]) -> Region:
    rows, columns = cells
    down, across = np.divide(size, anomaly_map.shape)
    x, y = int(columns.min() * across), int(rows.min() * down)
    right = min(size[1], math.ceil((columns.max() + 1) * across))
    bottom = min(size[0], math.ceil((rows.max() + 1) * down))
    area = max(1, round(len(rows) * down * across))
    values = anomaly_map[cells]
    highest = int(values.argmax())
    place = np.add((rows[highest], columns[highest]), 0.5) / anomaly_map.shape
    named = {field: own.at(*place) for field, own in names.items()}
    return Region(x, y, right - x, bottom - y, area, float(values[highest]), **named)


def _parts(mask: np.ndarray) -> Iterator[Cells]:
    """The true cells that touch at an edge or a corner, in reading order. SciPy would take half the light install."""
    rows, columns = np.nonzero(mask)
    if not len(rows):
        return
    # Places in one long row, with a gap after each of the mask's. A run is a stretch of neighbouring places.
    width = mask.shape[1] + 1
    places = rows * width + columns
    run_starts = np.flatnonzero(np.diff(places, prepend=-2) > 1)
    lengths = np.diff(run_starts, append=len(places))
    firsts, lasts = places[run_starts], places[run_starts] + lengths - 1
    touching_from = np.searchsorted(lasts, firsts - width - 1)
    touching_to = np.searchsorted(firsts, lasts - width + 1, side="right")
    labels = np.repeat(_earliest_runs(touching_from.tolist(), touching_to.tolist()), lengths)
    order = np.argsort(labels, kind="stable")
    for part in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
        yield rows[part], columns[part]


def _earliest_runs(touching_from: list[int], touching_to: list[int]) -> list[int]:
    """For each run, the first run of its part, by union-find. The arguments bound the runs just above each run."""
    parents = list(range(len(touching_from)))

    def root(run: int) -> int:
        while parents[run] != run:
            parents[run] = parents[parents[run]]
            run = parents[run]
        return run

    for run, bounds in enumerate(zip(touching_from, touching_to, strict=True)):
        for above in range(*bounds):
            earlier, later = sorted((root(above), root(run)))
            parents[later] = earlier
    return [root(run) for run in range(len(parents))]
