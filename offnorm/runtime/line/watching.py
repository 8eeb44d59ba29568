"""`watch`: each image that arrives in a folder is scored once."""

import dataclasses
import time

from ...base import digests, limits, machine, progress
from ...base.errors import UnreadableError
from .. import batch
from ..onnx_model import OnnxModel
from ..picture import Picture
from ..prediction import Prediction, prepare
from . import rows
from .arrivals import Arrival, Inbox
from .ledger import Ledger
from .station import Station

LEAST_REST_S = 0.1
REST_FOR_LISTING = 4  # times as long as a listing took, so that a large folder leaves the cores to scoring


@dataclasses.dataclass(frozen=True)
class _Attempt:
    """What came of reading a file. `found` is None if the file changed meanwhile, or has the bytes that it had."""

    arrival: Arrival
    model: OnnxModel
    data: bytes = b""
    digest: str = ""
    found: Prediction | None = None
    picture: Picture | None = None


class Watcher:
    """Scores what `inbox` offers, into `ledger` and the pictures that `request` asks for."""

    def __init__(self, station: Station, inbox: Inbox, ledger: Ledger, request: batch.Request) -> None:
        self._station, self._inbox, self._ledger, self._request = station, inbox, ledger, request
        self._trouble = ""

    def run(self) -> None:
        """Until it is interrupted."""
        while True:
            began = time.monotonic()
            if not self.step():
                time.sleep(max(LEAST_REST_S, min(REST_FOR_LISTING * (time.monotonic() - began), 10)))

    def step(self) -> int:
        """Deals with the files that are due, and returns their number. A locked table or a lost share only delays."""
        try:
            self._ledger.write_tables()
            due = self._inbox.ready()
            with_digests = ((arrival, self._ledger.digest(arrival.name)) for arrival in due)
            for attempt in machine.side_by_side(lambda pair: self._attempt(*pair), with_digests):
                self._conclude(attempt)
        except OSError as error:
            trouble = error.strerror or str(error)
            if trouble != self._trouble:
                progress.warn(f"Waiting, since a file or folder cannot be used: {error}. No image will be missed.")
            self._trouble = trouble
            return 0
        if self._trouble:
            progress.say("Going on.")
        self._trouble = ""
        return len(due)

    def _attempt(self, arrival: Arrival, scored_digest: str | None) -> _Attempt:
        model = self._station.models.model
        try:
            data, error = limits.read_bounded(arrival.path, limits.IMAGE_BYTES), ""
        except UnreadableError as unreadable:
            data, error = b"", str(unreadable)
        if not arrival.is_unchanged():
            return _Attempt(arrival, model)
        read = _Attempt(arrival, model, data, digests.key_of(data, length=32))
        if read.digest == scored_digest:  # only its time has changed
            return read
        if error or (_lacks_its_end(data) and not arrival.is_overdue):
            return dataclasses.replace(read, found=Prediction(arrival.path, error=error or "it is incomplete"))
        prepared = prepare(data, model.card)
        found = dataclasses.replace(model.score(prepared), path=arrival.path)
        return dataclasses.replace(read, found=found, picture=prepared.picture)

    def _conclude(self, attempt: _Attempt) -> None:
        arrival, model, found = attempt.arrival, attempt.model, attempt.found
        if not attempt.digest or (found and not attempt.picture and not arrival.is_overdue):
            self._inbox.put_off(arrival)
            return
        lines = None
        if found:
            # Done twice after a kill, these two write the same files again.
            scored = batch.write_pictures(self._request, model, self._ledger.count, found, attempt.picture)
            self._station.record(model, found, attempt.data, arrival.name)
            lines = rows.lines(scored, model.card.id)
        self._ledger.add(arrival.name, arrival.stamp, attempt.digest, lines)
        arrival.due = None
        self._ledger.write_tables()
        if found and found.error:
            progress.warn(f"Could not score {arrival.name}: {found.error}.")
        elif found and found.is_anomaly:
            progress.say(f"Flagged {arrival.name}, with a score of {found.score:.2f}.")


def _lacks_its_end(data: bytes) -> bool:
    """Some writers give a file its full size first. A JPEG decodes even so, with the zeros as part of the picture."""
    return data.startswith(b"\xff\xd8") and data.endswith(bytes(16)) and not data.rstrip(b"\0").endswith(b"\xff\xd9")
