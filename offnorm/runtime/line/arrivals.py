"""Taking the bytes of each file that changes in a watched folder, before the camera overwrites or deletes it."""

import dataclasses
import os
import threading
from collections.abc import Callable

from ...base import limits
from ...base.errors import UnreadableError
from ..images import discovery
from . import frames
from .camera_folder import CameraFolder
from .changes import Change, Changes, Urgency
from .frames import Frame, Seen, Stamp
from .spool import Spool

QUIET_S = 0.05  # after a change that is not known to be a write's last
RENAME_S = 0.2
RETRY_S = 0.5


class Inbox:
    """Events and listings report changes, from any thread. One thread calls `take_due`.

    Each finished write leads to a frame in the spool, or is counted there as missed. `on_unheard` gets each name
    whose frame no event has announced, and whether the name has been used before.
    """

    def __init__(self, folder: CameraFolder, spool: Spool, patience: float, clock: Callable[[], float]) -> None:
        self._folder, self._spool, self._patience, self._clock = folder, spool, patience, clock
        self._changes, self._lock, self.has_news = Changes(), threading.RLock(), threading.Event()
        self._taking: Change | None = None
        self._has_lost_events = False
        self.seen: dict[str, Seen] = {}
        self.on_unheard: Callable[[str, bool], None] = lambda name, is_reused: None

    def changing(self, name: str, is_write: bool) -> None:
        """An event: the file is new, or has changed. `is_write` if that cannot have been a touch."""
        with self._lock:
            change = self._heard(name)
            change.is_closed = False
            change.is_open |= is_write
            change.is_written |= is_write
            self._put(change, min(QUIET_S, max(0, change.since + self._patience - self._clock())))

    def closed(self, name: str) -> None:
        """An event: a program has closed the file, which it may have written."""
        with self._lock:
            change = self._heard(name)
            change.writes, change.is_open, change.is_closed = change.writes + change.is_open, False, True
            self._put(change, 0)

    def moved(self, source: str, target: str) -> None:
        """An event. `source` is empty if the file comes from elsewhere, or had a name that is passed over."""
        with self._lock:
            change, earlier = self._heard(target), self._changes.by_name.pop(source, None)
            change.writes, change.is_open, change.former_name = change.writes + change.is_open, False, source
            if earlier:
                change.writes += earlier.writes
                change.is_open, change.is_written = earlier.is_open, earlier.is_written
                change.former_name = earlier.former_name or source
            if source:  # or a listing that is under way would take it for a new file that has vanished
                self.seen.setdefault(source, Seen(None))
            if self._taking and self._taking.name == source:
                self._taking.name = target  # in case it is put back
            elif not earlier and not self.seen.get(source, Seen(None)).digest:
                change.writes += 1
            self._put(change, 0)

    def overflowed(self) -> None:
        """An event: others have been dropped."""
        self._has_lost_events = True

    def _heard(self, name: str) -> Change:
        urgency = Urgency.REUSED if name in self.seen else Urgency.HEARD
        change = self._changes.by_name.get(name) or Change(name, self._clock(), urgency)
        change.urgency, change.stamp = min(change.urgency, urgency), None
        return change

    def listed(self, name: str, stamp: Stamp | None, urgency: Urgency) -> None:
        """A look at the folder has shown that the file is new, or has changed."""
        with self._lock:
            if not self.is_in_hand(name):
                self._put(Change(name, self._clock(), urgency, stamp=stamp), QUIET_S)

    def is_in_hand(self, name: str) -> bool:
        with self._lock:
            return name in self._changes.by_name or (self._taking is not None and self._taking.name == name)

    def _put(self, change: Change, delay: float) -> None:
        self._changes.put(change, self._clock() + delay)
        if not delay:
            self.has_news.set()

    def take_due(self) -> bool:
        """Reads one file, if any is due. A backlog leaves room in the spool for the frames that cannot wait."""
        if self._has_lost_events:
            self._has_lost_events = False
            self._spool.add(Frame("", problem=frames.EVENTS_LOST))
        used = self._spool.share_used
        least = Urgency.RECHECKED if used < 0.5 else Urgency.HEARD if used < 0.75 else Urgency.REUSED
        with self._lock:
            change = self._changes.pop(self._clock(), least) if used < 1 else None
            if change is None:
                return False
            self._taking, name = change, change.name
        try:
            self._take(name, change)
        finally:
            with self._lock:
                self._taking = None
        return True

    def _take(self, name: str, change: Change) -> None:
        path = self._folder.path(name)
        stamp = Stamp.of(path)
        if not self._folder.is_there():
            self._put_back(change, RETRY_S)
        elif stamp is None:
            self._take_gone(name, change)
        elif os.path.isdir(path) or not discovery.is_image(path) or self._folder.is_result(name):
            self.seen[name] = Seen(stamp)
        elif not self._take_renamed(name, change, stamp):
            self._take_file(name, change, stamp)

    def _take_file(self, name: str, change: Change, stamp: Stamp) -> None:
        path, found, data, problem = self._folder.path(name), None, b"", ""
        try:
            found = os.stat(path)
            data = limits.read_bounded(path, limits.IMAGE_BYTES) if stamp.size else b""
        except (OSError, UnreadableError) as error:
            problem = str(error)
        latest = Stamp.of(path)
        is_changing = latest not in (None, stamp) or change.stamp not in (None, stamp)
        if found and not is_changing and not problem:
            self._take_bytes(name, change, stamp, found, data)
        elif self._clock() >= change.since + self._patience:
            self._give_up(name, change, stamp, problem or "it changes too often to be read whole")
        else:
            change.stamp = latest
            self._put_back(change, QUIET_S if is_changing else RETRY_S)

    def _put_back(self, change: Change, delay: float) -> None:
        with self._lock:
            if later := self._changes.by_name.get(change.name):
                if change.is_open and not (later.writes or later.is_open):  # the later events are of the same write
                    later.writes, later.is_open = int(later.is_closed), not later.is_closed
                later.writes, later.since = later.writes + change.writes, change.since
                later.is_written |= change.is_written
            else:
                self._put(change, delay)

    def _take_gone(self, name: str, change: Change) -> None:
        """The event of a rename may still be on its way, so the file gets a moment to turn up."""
        if not change.was_gone or change.name != name:
            change.was_gone = True
            self._put_back(change, RENAME_S)
            return
        before = self.seen.get(change.former_name or name)
        is_unread = change.writes or change.is_open or change.stamp or not (before and before.stamp)
        was_image = discovery.suffix(name) in discovery.IMAGE_SUFFIXES or (before and before.digest)
        if is_unread and was_image and not self._folder.is_result(name):
            self._give_up(name, change, None, frames.VANISHED)

    def _give_up(self, name: str, change: Change, stamp: Stamp | None, problem: str) -> None:
        self._spool.add(Frame(name, stamp, problem=problem, missed=max(0, change.writes + change.is_open - 1)))
        self.seen[name] = Seen(stamp)

    def _take_renamed(self, name: str, change: Change, stamp: Stamp) -> bool:
        """A file that was read under its former name needs no reading, so that a whole folder is renamed quickly."""
        before = self.seen.get(change.former_name, Seen(None))
        if change.writes or change.is_open or not (before.digest and before.stamp and before.stamp[:2] == stamp[:2]):
            return False
        self._spool.add(Frame(name, stamp, before.digest, former_name=change.former_name))
        self.seen[name] = dataclasses.replace(before, stamp=stamp)
        return True

    def _take_bytes(self, name: str, change: Change, stamp: Stamp, found: os.stat_result, data: bytes) -> None:
        digest, before = frames.digest_of(data), self.seen.get(name, Seen(None))
        is_finished = bool(change.writes and data) and not change.is_open
        missed, is_written, is_restamped = change.writes - is_finished, False, before.is_restamped
        is_single = before.is_single
        if (stamp, digest) != (before.stamp, before.digest):
            # Some writers close a new file once it has its size, or after each piece.
            is_single = not before.digest and frames.is_numbered(name) and frames.was_made_at_once(found)
            # Where no event tells a write from a touch, one new time is a touch, and more are a frozen camera.
            has_new_time = before.stamp is not None and before.stamp.changed != stamp.changed
            is_restamped = digest == before.digest and has_new_time and not frames.was_touched(found)
            is_replaced = is_finished and before.inode not in (None, found.st_ino)
            is_written = change.is_written or is_replaced or (is_restamped and before.is_restamped)
        elif not before.is_finished and (is_finished or (change.is_closed and before.is_open)):
            is_finished = True  # which is news to the scoring
        else:
            # These bytes were read for an earlier event, whose own frame they had overwritten.
            if change.writes and not is_single:
                self._spool.add(Frame(name, missed=change.writes))
            return
        self.seen[name] = Seen(stamp, digest, found.st_ino, change.is_open, is_finished, is_restamped, is_single)
        frame = Frame(
            name,
            stamp,
            digest,
            has_bytes=True,
            missed=0 if is_single else missed,
            is_written=is_written,
            is_finished=is_finished,
            former_name=change.former_name,
            mode=self._folder.mode_for_copy(name),
        )
        self._spool.add(frame, data)
        if not is_finished:
            self.on_unheard(name, bool(before.digest))
