"""All that the operator's page shows."""

import base64
import contextlib
import itertools
import sqlite3
import time
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

from ....base.errors import OffnormError
from ..parts import Result, Shot, Status, Verdict, View
from ..record import Record
from ..rejects import JUDGED, SHOWN, Rejects
from ..settings import Settings
from . import pictures
from .shifts import Shift
from .verdicts import Verdicts

SILENT_S = 3.0
SILENT = "The station is held up. Restart it if this lasts."


class Board:
    """The loop only leaves its news here. The work of showing them is done in the page's own threads."""

    def __init__(self, settings: Settings, record: Record, rejects: Rejects) -> None:
        self._product, self._rejects = settings.product, rejects
        self._shift, self.verdicts = Shift(settings.shifts, record), Verdicts(settings.out)
        self._last: tuple[Result, Sequence[Shot]] | None = None
        self._status, self._heard = Status(), time.monotonic()
        self._run = uuid.uuid4().hex[:8]  # a page outlives a station, whose record may have been replaced

    def show_result(self, result: Result, shots: Sequence[Shot]) -> None:
        self._shift.add(result)
        self._last = result, shots

    def show_status(self, status: Status) -> None:
        self._status, self._heard = status, time.monotonic()

    def state(self, shown: str = "") -> dict[str, Any]:
        """The last part comes with its pictures, so that the two always match, unless its key is that `shown`."""
        start, counts = self._shift.so_far()
        faults = [SILENT] if time.monotonic() > self._heard + SILENT_S else self._status.faults
        last = self._last
        return {
            "product": self._product,
            "faults": faults,
            "notices": self._status.notices,
            "shift": {"start": f"{start:%H:%M}", **{verdict.name.lower(): counts[verdict] for verdict in Verdict}},
            "last": self._of_last(*last, shown) if last else None,
            "rejects": [self._of_reject(*reject) for reject in itertools.islice(self._judged(), SHOWN)],
        }

    def reject(self, key: str) -> View | None:
        return next((view for own_key, _, view in self._judged() if own_key == key), None)

    def _judged(self) -> Iterator[tuple[str, Result, View]]:
        """Each view that a model turned down, with its key, the newest first."""
        for result in reversed(self._rejects.latest.copy()):
            for place, view in enumerate(result.views):
                if view.verdict in JUDGED:
                    yield f"{self._run}-{result.id}-{place}", result, view

    def _of_last(self, result: Result, shots: Sequence[Shot], shown: str) -> dict[str, Any]:
        key = f"{self._run}-{result.id}"
        last = {"key": key, "part": result.number, "time": result.time, "verdict": result.verdict.name.lower()}
        return last if key == shown else last | {"reason": result.reason, "views": list(map(_of_shot, shots))}

    def _of_reject(self, key: str, result: Result, view: View) -> dict[str, Any]:
        label = ""
        with contextlib.suppress(sqlite3.Error, OffnormError):  # the button then says what is wrong
            label = self.verdicts.label_of(view) if view.image else ""
        own = {"key": key, "part": result.number, "time": result.time, "is_kept": bool(view.image), "label": label}
        return _of_view(view) | own


def _of_shot(shot: Shot) -> dict[str, Any]:
    return _of_view(shot.view) | {"picture": base64.b64encode(pictures.of_last_part(shot.inspection)).decode()}


def _of_view(view: View) -> dict[str, Any]:
    length_mm = view.longest.get("length_mm")
    return {"camera": view.camera, "verdict": view.verdict.name.lower(), "reason": view.reason, "length_mm": length_mm}
