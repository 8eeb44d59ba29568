"""Frames that may be only a stage of a file's writing wait here for the next, so that each file is scored once."""

import collections
import dataclasses
from collections.abc import Callable

from . import unfinished
from .spool import Entry

NAMES_REMEMBERED = 4
BLANK_MARGIN = 1.5


@dataclasses.dataclass(frozen=True)
class Held:
    """`since` is when the file's bytes last changed. `was_allocated` if it had its size before it had them."""

    entry: Entry
    since: float
    was_allocated: bool = False


class Holding:
    """The entries stay in the spool meanwhile. `by_name` has them by their files' present names."""

    def __init__(self, patience: float, clock: Callable[[], float]) -> None:
        self._patience, self._clock = patience, clock
        self.by_name: dict[str, Held] = {}
        self._former: collections.OrderedDict[str, bytes] = collections.OrderedDict()  # the last uncompressed frames
        self._closed_midway: collections.deque[str] = collections.deque(maxlen=NAMES_REMEMBERED)
        self._usual_blank = 0.0

    def keys(self) -> set[str]:
        return {held.entry.key for held in self.by_name.values()}

    def overdue(self) -> list[str]:
        return [name for name, held in self.by_name.items() if self._clock() >= held.since + self._patience]

    def closes_midway(self, name: str) -> bool:
        """Whether this file's writer has closed it unfinished. It may do so many times, and those are no frames."""
        return name in self._closed_midway

    def begin(self, entry: Entry) -> Held:
        """For an entry that is the first of its frame."""
        if self.closes_midway(entry.frame.name):
            self._closed_midway.remove(entry.frame.name)
        return Held(entry, entry.taken)

    def join(self, held: Held, stage: bytes, entry: Entry, data: bytes) -> Held | None:
        """Both as one frame, if the held entry, with the bytes `stage`, has grown into `entry`."""
        earlier, later = held.entry.frame, entry.frame
        if stage == data:
            is_closing = later.is_finished and not earlier.is_finished
            if earlier.is_written and later.is_written and not is_closing:
                return None
        elif not unfinished.is_stage_of(stage, data, b"" if earlier.is_finished else self._former.get(later.name, b"")):
            return None
        elif earlier.is_finished and not self.closes_midway(later.name):
            self._closed_midway.append(later.name)
        missed = earlier.missed + (0 if self.closes_midway(later.name) else later.missed)
        frame = dataclasses.replace(later, missed=missed, is_written=later.is_written or earlier.is_written)
        joined = dataclasses.replace(entry, frame=frame)
        if stage == data:
            return dataclasses.replace(held, entry=joined)
        return Held(joined, entry.taken, len(stage) == len(data))

    def seems_unfilled(self, held: Held, data: bytes) -> bool:
        """For a file that decodes."""
        frame = held.entry.frame
        is_open = frame.is_written and not frame.is_finished
        if is_open and unfinished.has_old_end(data, self._former.get(frame.name, b"")):
            return True
        return unfinished.lacks_its_end(data) or unfinished.blank_end(data, held.was_allocated) > self._usual_blank

    def learn(self, name: str, data: bytes) -> None:
        """From a frame that proved whole. A camera whose pictures end in black is waited for only once."""
        self._usual_blank = max(self._usual_blank, BLANK_MARGIN * unfinished.blank_end(data, was_allocated=True))
        self._former.pop(name, None)
        if data.startswith(unfinished.UNCOMPRESSED):
            self._former[name] = data
        if len(self._former) > NAMES_REMEMBERED:
            self._former.popitem(last=False)
