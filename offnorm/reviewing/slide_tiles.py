"""A slide's `tiles.csv`: the scored tiles that lie under a shape, and the tissue that has no score."""

import collections
import csv
import functools
import io
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import shapely

MOSTLY = 0.5


class Tile(NamedTuple):
    """`x` and `y` are its top-left corner, in full-resolution pixels."""

    x: float
    y: float
    score: float


class TileTable:
    """It holds numbers and no shapes, as a study has millions of tiles. `pitch` is a tile's side."""

    def __init__(self, table: str, pitch: float) -> None:
        rows, self.pitch = list(csv.DictReader(io.StringIO(table))), pitch
        scored = sorted((row for row in rows if row["score"]), key=lambda row: -float(row["score"]))
        unscored = [row for row in rows if not row["score"]]
        self._scores = np.array([row["score"] for row in scored], float)
        self._scored, self._unscored = self._on_the_grid(scored), self._on_the_grid(unscored)
        self.why_unscored = collections.Counter(row.get("error") or "unreadable" for row in unscored)

    def _on_the_grid(self, rows: list[dict[str, str]]) -> np.ndarray:
        """[tiles, 2]: each one's column and row. The table's own numbers are rounded to pixels."""
        corners = np.array([(float(row["x"]), float(row["y"])) for row in rows]).reshape(-1, 2)
        return np.rint(corners / self.pitch).astype(np.int32)

    def mostly_in(self, shape: shapely.Geometry) -> Iterator[Tile]:
        """The scored tiles of which the shape covers more than half, highest first."""
        return (tile for tile, share in self._touched_by(shape) if share > MOSTLY)

    def score_of(self, shape: shapely.Geometry) -> float | None:
        """That of the highest tile that lies mostly in the shape or, failing that, of the highest that it touches."""
        touched = (tile for tile, share in self._touched_by(shape) if share > 0)
        return next((tile.score for tile in itertools.chain(self.mostly_in(shape), touched)), None)

    def _touched_by(self, shape: shapely.Geometry) -> Iterator[tuple[Tile, float]]:
        """Highest first, each with the share of it that is covered."""
        first, last = np.reshape(shape.bounds, (2, 2)) // self.pitch
        near = np.flatnonzero(((self._scored >= first) & (self._scored <= last)).all(1))
        corners, whole = self._scored[near] * self.pitch, shapely.make_valid(shape)
        boxes = shapely.box(*corners.T, *(corners + self.pitch).T)
        for index in np.sort(shapely.STRtree(boxes).query(whole, "intersects")):
            x, y = corners[index].tolist()
            tile = Tile(x, y, float(self._scores[near[index]]))
            yield tile, whole.intersection(boxes[index]).area / self.pitch**2

    @functools.cached_property
    def unscored(self) -> shapely.Geometry:
        """All tiles without a score, as one shape."""
        grid = np.zeros(self._unscored.max(0, initial=0)[::-1] + 1, np.int8)
        grid[tuple(self._unscored.T[::-1])] = 1
        # Runs along each row, which are far quicker to join than single tiles.
        steps = np.diff(grid, prepend=0, append=0)
        (rows, starts), (_, ends) = np.nonzero(steps == 1), np.nonzero(steps == -1)
        return shapely.union_all(shapely.box(*np.array([starts, rows, ends, rows + 1]) * self.pitch))
