"""The tables that scoring many images writes: `predictions.csv` and `regions.csv`."""

import contextlib
import dataclasses
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ...base import files, text
from ..model import places
from ..model.prediction import Prediction
from ..model.regions import Region

PREDICTIONS, REGIONS = "predictions.csv", "regions.csv"
PREDICTION_COLUMNS = ("path", "score", "p_value", "is_anomaly", "map", "error")
REGION_COLUMNS = ("path", "x", "y", "width", "height", "area", "peak", "reason", "kind")
PLACE_COLUMNS = (places.X, places.Y, places.ANGLE)
NOT_A_NUMBER = "its score is not a number"


@dataclasses.dataclass(frozen=True)
class Scored:
    """One image's rows in both tables, and what the warnings after a batch need to know of it."""

    row: list[Any]  # under PREDICTION_COLUMNS
    regions: list[list[Any]]  # under REGION_COLUMNS
    properties: dict[str, float]
    note: str  # a remark, in `predictions.csv`
    product: str = ""
    answer: str = ""
    place: Sequence[float | str] = ("",) * len(PLACE_COLUMNS)

    @classmethod
    def of(
        cls,
        path: str,
        score: float,
        p_value: float,
        is_anomaly: bool,
        regions: Sequence[Region] = (),
        map_file: str = "",
        properties: dict[str, float] | None = None,
        note: str = "",
        product: str | None = None,
        answer: str | None = None,
    ) -> "Scored":
        """An image's result. `map_file` is relative to the table. A score that is NaN is a failure."""
        if np.isnan(score):
            return cls.failed(path, NOT_A_NUMBER, note, answer)
        shown = _shown(path)
        row = [shown, score, p_value, str(is_anomaly).lower(), map_file, ""]
        region_rows = [[shown, *dataclasses.astuple(region)] for region in regions]
        return cls(row, region_rows, properties or {}, note, product or "", answer or "")

    @classmethod
    def for_result(cls, path: str, found: Prediction, map_file: str = "") -> "Scored":
        """The rows of what a model found in the image at `path`."""
        if found.score is None or found.p_value is None or found.anomaly_map is None:
            return cls.failed(path, str(found.error), found.note, found.answer)
        verdict = (found.score, found.p_value, found.is_anomaly, found.regions)
        scored = cls.of(path, *verdict, map_file, found.properties, found.note, found.product, found.answer)
        scored = dataclasses.replace(scored, place=dataclasses.astuple(found.place)) if found.place else scored
        # An image of another kind says nothing about drift.
        return (
            dataclasses.replace(scored, row=[*scored.row[:-1], found.error], properties={}) if found.error else scored
        )

    @classmethod
    def failed(cls, path: str, reason: str, note: str = "", answer: str | None = None) -> "Scored":
        """An image that was not inspected, and so does not pass."""
        return cls([_shown(path), "", "", "true", "", reason], [], {}, note, answer=answer or "")

    @property
    def path(self) -> str:
        return str(self.row[PREDICTION_COLUMNS.index("path")])

    @property
    def p_value(self) -> float:
        return float(self.row[PREDICTION_COLUMNS.index("p_value")])

    @property
    def is_flagged(self) -> bool:
        return bool(self.row[PREDICTION_COLUMNS.index("is_anomaly")] == "true")

    @property
    def error(self) -> str:
        return str(self.row[PREDICTION_COLUMNS.index("error")])


def _shown(path: str) -> str:
    """`./` keeps a spreadsheet from reading the path as a formula, and keeps it a path."""
    return text.printable(re.sub(r"^(?=[=+\-@\t\r])", "./", path))


def remove(folder: str) -> None:
    """Delete an earlier batch's tables. Several workers may do so at once."""
    for name in (PREDICTIONS, REGIONS):
        with contextlib.suppress(FileNotFoundError):
            files.remove(files.join(folder, name))


@contextlib.contextmanager
def writing(
    folder: str, with_products: bool = False, with_answers: bool = False, with_places: bool = False
) -> Iterator[Callable[[Scored], None]]:
    """Yields a function that adds an image. The tables appear at the end, and never beside another batch's."""
    with (
        files.writing(files.join(folder, PREDICTIONS)) as predictions,
        files.writing(files.join(folder, REGIONS)) as regions,
    ):

        def add(scored: Scored) -> None:
            row = scored.row + [scored.product] * with_products + [scored.answer] * with_answers + [scored.note]
            row += list(scored.place) * with_places
            predictions.write(text.csv_text([row]).encode())
            regions.write(text.csv_text(scored.regions).encode())

        columns = PREDICTION_COLUMNS + ("product",) * with_products + ("answer",) * with_answers + ("note",)
        columns += PLACE_COLUMNS * with_places
        predictions.write(text.csv_text([columns]).encode())
        regions.write(text.csv_text([REGION_COLUMNS]).encode())
        yield add
        remove(folder)
