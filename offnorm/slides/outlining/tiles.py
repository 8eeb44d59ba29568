"""Scoring a run of tiles, and putting the results of all runs on the slide's grid."""

import collections
import concurrent.futures
import contextlib
import dataclasses
import enum
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from offnorm.base.errors import UnreadableError
from offnorm.config.slides import SlideSettings
from offnorm.runtime.images import masks
from offnorm.slides.outlining import restaining
from offnorm.slides.outlining.restaining import Stain
from offnorm.slides.reading import tissue
from offnorm.slides.reading.grid import Grid
from offnorm.slides.reading.opening import Slide

if TYPE_CHECKING:
    from offnorm.export.saved_model.model import Model

BATCH = 16
Arrays = dict[str, np.ndarray]


class Status(enum.IntEnum):
    """What became of a tile. Only SCORED tiles count as tissue in outlines and metrics."""

    GLASS = 0
    SCORED = 1
    BLURRED = 2
    UNREADABLE = 3
    NOT_A_NUMBER = 4


def score(
    model: "Model", slide: Slide, grid: Grid, places: Sequence[tuple[int, int]], settings: SlideSettings, stain: Stain
) -> Arrays:
    """Score the tiles at `places`, which are rows and columns.

    Gives `places` [tiles, 2]; `status`, `score` and `p_value` [tiles]; `map` [tiles, cells, cells]; and, if they are
    among the layers, `error` [tiles, cells, cells] and `reconstruction` [tiles, cells, cells, 3].
    """
    found = _blank(places, settings)

    def run(batch: dict[int, np.ndarray]) -> None:
        outputs = model.run("pixels", stain.applied_to(np.stack(list(batch.values()))))
        for row, index in enumerate(batch):
            _record(found, index, {name: values[row] for name, values in outputs.items()})

    with concurrent.futures.ThreadPoolExecutor(2) as pool:  # the next tiles are read while these are scored
        running: collections.deque[concurrent.futures.Future[None]] = collections.deque()
        for start in range(0, len(places), BATCH):
            batch = {}
            for index in range(start, min(start + BATCH, len(places))):
                try:
                    pixels = grid.read(slide, *places[index])
                except UnreadableError:
                    found["status"][index] = Status.UNREADABLE
                    continue
                if tissue.sharpness(pixels) < settings.sharpness:
                    found["status"][index] = Status.BLURRED
                else:
                    batch[index] = pixels
            if batch:
                running.append(pool.submit(run, batch))
            if len(running) > 2:  # Ctrl-C waits for all that was submitted
                running.popleft().result()
        for future in running:
            future.result()
    return found


def stain_for(
    model: "Model", slide: Slide, grid: Grid, places: Sequence[tuple[int, int]], settings: SlideSettings
) -> Stain:
    """The correction for all of these tiles, from a sample of them."""
    sample = []
    for place in np.random.default_rng(0).permutation(places)[: restaining.SAMPLE].tolist():
        with contextlib.suppress(UnreadableError):  # reported when all are scored
            sample.append(grid.read(slide, *place))
    sample = [pixels for pixels in sample if tissue.sharpness(pixels) >= settings.sharpness]
    if len(sample) < restaining.SAMPLE / 2:
        return Stain()
    calibration = model.card.thresholds.scores
    return restaining.best(np.stack(sample), lambda batch: model.run("pixels", batch)["score"], calibration)


def _blank(places: Sequence[tuple[int, int]], settings: SlideSettings) -> Arrays:
    count, cells = len(places), settings.cells
    found: Arrays = {
        "places": np.array(places, np.int32).reshape(count, 2),
        "status": np.full(count, Status.SCORED, np.uint8),
        "score": np.zeros(count, np.float32),
        "p_value": np.ones(count, np.float32),
        "map": np.zeros((count, cells, cells), np.float32),
    }
    if "error" in settings.layers:
        found["error"] = np.zeros((count, cells, cells), np.float32)
    if "reconstruction" in settings.layers:
        found["reconstruction"] = np.zeros((count, cells, cells, 3), np.uint8)
    return found


def _record(found: Arrays, index: int, outputs: Arrays) -> None:
    """Put one tile's outputs, shrunk to its cells, at `index`."""
    if not (np.isfinite(outputs["score"]) and np.isfinite(outputs["anomaly_map"]).all()):
        found["status"][index] = Status.NOT_A_NUMBER
        return
    cells = found["map"].shape[1], found["map"].shape[2]
    found["score"][index], found["p_value"][index] = outputs["score"], outputs["p_value"]
    found["map"][index] = masks.resize_map(outputs["anomaly_map"], cells)
    if "error" in found:
        found["error"][index] = masks.resize_map(outputs["error"].mean(-1), cells)
    if "reconstruction" in found:
        rgb = (outputs["reconstruction"].clip(0, 1) * np.full(3, 255)).astype(np.uint8)  # also from one channel
        found["reconstruction"][index] = np.asarray(Image.fromarray(rgb).resize(cells))


@dataclasses.dataclass(frozen=True)
class Mosaic:
    """All tiles' results. They are kept by tile, so that glass takes no memory."""

    grid: Grid
    cells: int
    tissue: np.ndarray  # as `tissue.find` gives it
    tiles: Arrays
    index: np.ndarray  # [rows, columns] of positions in `tiles`; -1 where nothing was scored

    @classmethod
    def of(cls, grid: Grid, cells: int, tissue_mask: np.ndarray, parts: Iterable[Arrays]) -> "Mosaic":
        """From what `score` gave for each run of tiles."""
        listed = list(parts)
        tiles = {name: np.concatenate([part[name] for part in listed]) for name in listed[0]}
        scored = np.flatnonzero(tiles["status"] == Status.SCORED)
        index = np.full(grid.shape, -1, np.int32)
        index[tuple(tiles["places"][scored].T)] = scored
        return cls(grid, cells, tissue_mask, tiles, index)

    @property
    def cell(self) -> float:
        """A cell's side in full-resolution pixels."""
        return self.grid.pitch / self.cells

    def count(self, status: Status) -> int:
        return int(np.sum(self.tiles["status"] == status))

    def stitch(
        self, values: np.ndarray, window: tuple[slice, slice] = (slice(None), slice(None)), fill: float = 0
    ) -> np.ndarray:
        """`values` has [cells, cells, ...] or one value for each tile. The result covers a window of tiles."""
        index = self.index[window]
        values = values[:, None, None] if values.ndim == 1 else values
        out = np.full((len(index), self.cells, index.shape[1], self.cells, *values.shape[3:]), fill, values.dtype)
        rows, columns = np.nonzero(index >= 0)
        out[rows, :, columns] = values[index[rows, columns]]
        return out.reshape(len(index) * self.cells, -1, *values.shape[3:])

    def unstitch(self, raster: np.ndarray, window: tuple[slice, slice], into: np.ndarray) -> None:
        """The reverse of `stitch`: copies each tile of a window's raster into [tiles, cells, cells]."""
        index = self.index[window]
        rows, columns = np.nonzero(index >= 0)
        into[index[rows, columns]] = raster.reshape(len(index), self.cells, -1, self.cells)[rows, :, columns]

    def tissue_cells(self) -> np.ndarray:
        """[tiles, cells, cells]: which cells of each tile are tissue."""
        rows, columns = self.tiles["places"].T
        nearest = np.arange(self.cells) * tissue.CELLS // self.cells
        by_tile = self.tissue.reshape(self.grid.shape[0], tissue.CELLS, -1, tissue.CELLS)[rows, :, columns]
        return by_tile[:, nearest][:, :, nearest]
