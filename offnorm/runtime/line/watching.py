"""`watch`: each frame that was taken from the camera's folder gets one row."""

import contextlib
import dataclasses
import time
from collections.abc import Callable

from ...base import files, machine, progress
from ..batch.tables import Scored
from ..model.prediction import Prediction
from . import frames, frozen, rows, unfinished
from .camera_folder import CameraFolder
from .frames import Frame, Stamp
from .holding import Held, Holding
from .inspector import Inspection, Inspector
from .ledger import Ledger
from .pictures import Pictures
from .spool import Entry, Spool
from .trouble import Trouble

REST_S, REST_IN_TROUBLE_S = 0.05, 0.5
FRAMES_IN_A_STEP = 64


@dataclasses.dataclass(frozen=True)
class _Attempt:
    """What came of scoring an entry's bytes. `inspection` is None if it has none, or was not scored."""

    entry: Entry
    data: bytes = b""
    inspection: Inspection | None = None
    pixels: str = ""  # their digest


@dataclasses.dataclass
class Watcher:
    """Scores what is in `spool`, into `ledger` and `pictures`. A frame must `settle` unless known to be finished."""

    inspector: Inspector
    folder: CameraFolder
    spool: Spool
    holding: Holding
    ledger: Ledger
    pictures: Pictures
    settle: float
    clock: Callable[[], float]

    def __post_init__(self) -> None:
        self._trouble = Trouble()

    def run(self, check: Callable[[], None]) -> None:
        """Until it is interrupted, or `check` raises an error."""
        while True:
            check()
            self.spool.has_news.clear()
            is_busy = self.step()
            if self._trouble.reason:
                time.sleep(REST_IN_TROUBLE_S)
            elif not is_busy:
                self.spool.has_news.wait(REST_S)

    def step(self) -> int:
        """Deals with some frames that are due, and returns their number. A locked file or a lost share only delays."""
        due: list[Entry] = []
        with self._trouble.waited_out():
            if self._trouble.reason:
                self.ledger.connect()
            self.ledger.write_tables()
            due = self._due()
            seem_old = ((entry, self._is_old(entry.frame)) for entry in due)
            for attempt in machine.side_by_side(lambda pair: self._attempt(*pair), seem_old):
                self._conclude(attempt)
            self.ledger.save_notes()
            for name in self.holding.overdue()[:FRAMES_IN_A_STEP]:
                if not self.spool.has_successor(self.holding.by_name[name].entry):
                    self._release(name)
        return len(due)

    def _due(self) -> list[Entry]:
        """In the order of their arrival, up to the first that has yet to settle."""
        due = []
        for entry in self.spool.oldest(FRAMES_IN_A_STEP, self.holding.keys()):
            is_sure = entry.frame.is_finished or not entry.frame.has_bytes or self.spool.has_successor(entry)
            if not is_sure and self.clock() < entry.taken + self.settle:
                break
            due.append(entry)
        return due

    def _is_old(self, frame: Frame) -> bool:
        """Whether the file has had its row, and has only been touched or renamed since."""
        if frame.is_written or not frame.has_bytes or frame.stamp is None:
            return False
        changed, digest = self.ledger.last(frame.name) or (None, None)
        if digest == frame.digest:
            return changed == frame.stamp.changed or not frame.is_finished
        other_names = set(self.ledger.names_of(frame.digest, frame.stamp.changed)) - {frame.name}
        stamps = (Stamp.of(self.folder.path(name)) for name in other_names)
        return any(stamp is None or stamp.changed != frame.stamp.changed for stamp in stamps)

    def _attempt(self, entry: Entry, is_old: bool = False) -> _Attempt:
        data = self._bytes(entry) if entry.frame.has_bytes else b""
        if data is None:
            lost = Frame(entry.frame.name, problem="its copy was lost before it was scored", missed=entry.frame.missed)
            return _Attempt(dataclasses.replace(entry, frame=lost))
        if is_old or not entry.frame.has_bytes:
            return _Attempt(entry, data)
        inspection = self.inspector.examine(data)
        return _Attempt(entry, data, inspection, inspection.picture.digest() if inspection.picture else "")

    def _bytes(self, entry: Entry) -> bytes | None:
        """From the spool or, if that was deleted or hit by a power cut, from the camera's file."""
        for read in (lambda: self.spool.read(entry), lambda: files.read(self.folder.path(entry.frame.name))):
            with contextlib.suppress(OSError):
                if frames.digest_of(data := read()) == entry.frame.digest:
                    return data
        self.spool.make_folder()  # fails, so that it is waited out, if all of --out is gone
        return None

    def _conclude(self, attempt: _Attempt) -> None:
        entry, frame = attempt.entry, attempt.entry.frame
        if self.ledger.is_done(entry.key):
            self.spool.remove(entry)
            return
        if frame.former_name in self.holding.by_name:
            self._release(frame.name)
            self.holding.by_name[frame.name] = self.holding.by_name.pop(frame.former_name)
        if not frame.has_bytes:
            self._conclude_news(attempt)
            return
        held = self._joined(entry, attempt.data)
        attempt = dataclasses.replace(attempt, entry=held.entry)
        if self._is_old(held.entry.frame):
            self._conclude_news(dataclasses.replace(attempt, inspection=None))
            return
        attempt = attempt if attempt.inspection else self._attempt(held.entry)
        is_undecoded = attempt.inspection and attempt.inspection.found.size is None
        if is_undecoded or self._goes_on(entry) or self.holding.seems_unfilled(held, attempt.data):
            self.holding.by_name[frame.name] = held
        else:
            self._record(attempt)

    def _conclude_news(self, attempt: _Attempt) -> None:
        """For an entry that brings no new image."""
        entry, frame = attempt.entry, attempt.entry.frame
        if frame.problem:
            self._release(frame.name)
        if frame.problem or (frame.missed and not self.holding.closes_midway(frame.name)):
            self._record(attempt)
            return
        if frame.stamp and frame.name not in self.holding.by_name:
            self.ledger.note(frame)
        self.spool.remove(entry)

    def _joined(self, entry: Entry, data: bytes) -> Held:
        """Settles the entry that is held under the same name: it is a stage of this one, or a frame of its own."""
        held = self.holding.by_name.get(entry.frame.name)
        stage = self._bytes(held.entry) if held else None
        if held and stage is not None and (joined := self.holding.join(held, stage, entry, data)):
            self.spool.remove(self.holding.by_name.pop(entry.frame.name).entry)
            return joined
        self._release(entry.frame.name)
        return self.holding.begin(entry)

    def _goes_on(self, entry: Entry) -> bool:
        """Whether a file that was not known to be finished has changed since it was read."""
        if entry.frame.is_finished:
            return False
        stamp = Stamp.of(self.folder.path(entry.frame.name))
        return self.spool.has_successor(entry) or stamp not in (None, entry.frame.stamp)

    def _release(self, name: str) -> None:
        """The entry that is held under this name, if any, is all that there will be of its frame."""
        if held := self.holding.by_name.get(name):
            self._record(self._attempt(held.entry))
            del self.holding.by_name[name]

    def _record(self, attempt: _Attempt) -> None:
        entry, frame = attempt.entry, attempt.entry.frame
        model = attempt.inspection.model if attempt.inspection else self.inspector.models.model
        self.ledger.write_tables()
        if self.ledger.is_done(entry.key):
            self.spool.remove(entry)
            return
        path = self.folder.path(frame.name)
        missed = [model.judge.rejected(Prediction(path, error=frames.OVERWRITTEN))] * frame.missed
        scored = [Scored.for_result(path, one) for one in missed]
        inspection = attempt.inspection
        if reason := self._objection(attempt):
            inspection = Inspection(model, attempt.data, Prediction()).rejected(reason)
        if inspection:
            # Done twice after a kill, these two write the same files again.
            scored.append(self.pictures.write(inspection, path, self.ledger.count + len(missed), frame.mode))
            self.inspector.record(inspection, frame.name, frame.mode)
        pixels = "" if unfinished.was_never_filled(attempt.data) else attempt.pixels
        self.ledger.add(entry.key, frame, pixels, [rows.lines(one, model.card.id) for one in scored])
        self.spool.remove(entry)
        if pixels:
            self.holding.learn(frame.name, attempt.data)
        for one in filter(None, [*missed, inspection.found if inspection else None]):
            if one.error:
                progress.warn(f"Rejected {frame.name or path}: {one.error}.")
            elif one.is_anomaly:
                progress.say(f"Flagged {frame.name}, with a score of {one.score:.2f}.")
        self.ledger.write_tables()

    def _objection(self, attempt: _Attempt) -> str:
        """Why the frame is rejected whatever its score, if it is."""
        frame = attempt.entry.frame
        if frame.has_bytes and not attempt.data:
            return "the file is empty"
        if unfinished.was_never_filled(attempt.data):
            return "it is incomplete, since it ends in zeros that were never filled"
        return frozen.REASON if attempt.pixels and self.ledger.repeats(frame.name, attempt.pixels) else frame.problem
