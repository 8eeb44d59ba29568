"""Finding the changes that no event tells of: those on a share, and those from before a start."""

import collections
import contextlib
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from ...base import limits
from ...base.errors import UnreadableError
from ..images import discovery
from . import frames
from .arrivals import Inbox
from .camera_folder import CameraFolder
from .changes import Urgency
from .frames import Seen, Stamp

LEAST_COMPARED, LISTINGS_FOR_ALL = 500, 20  # files in each listing, and listings until each has had its turn
LIVE_NAMES, NEWEST_READ = 32, 4
LEAST_REST_S = 0.5
REST_FOR_READING = 20  # times as long as it took
COMPRESSED = (".png", ".jpg", ".jpeg", ".webp")  # whose size changes with the picture

Scored = Callable[[Sequence[str]], Mapping[str, tuple[Stamp, str]]]


class Lister:
    """Lists names, which is quick, and compares the times of only some old files each time, which is slow.

    `scored` gives the stamp and the digest of those names that the ledger has.
    """

    def __init__(self, folder: CameraFolder, inbox: Inbox, scored: Scored) -> None:
        self._folder, self._inbox, self._scored = folder, inbox, scored
        self._place, self._is_first = 0, True

    def look(self) -> None:
        seen = self._inbox.seen
        before, names = seen.copy(), self._folder.names()
        for name in before.keys() - set(names):
            if seen.get(name) is before[name]:
                del seen[name]
        if new := [name for name in names if name not in seen and not self._inbox.is_in_hand(name)]:
            self._meet(new)
        self._is_first = False
        self._place = self._place if self._place < len(names) else 0
        turn = names[self._place : self._place + max(LEAST_COMPARED, len(names) // LISTINGS_FOR_ALL)]
        self._place += len(turn)
        for name, stamp in _changed(self._folder, self._inbox, turn):
            self._inbox.listed(name, stamp, self._urgency(name, stamp))

    def _urgency(self, name: str, stamp: Stamp) -> Urgency:
        """A touch or a chmod of the whole folder must not hold new frames up."""
        before = self._inbox.seen.get(name, Seen(None)).stamp
        with contextlib.suppress(OSError):
            if (before and before[:2] == stamp[:2]) or frames.was_touched(os.stat(self._folder.path(name))):
                return Urgency.RECHECKED
        return Urgency.REUSED

    def _meet(self, names: list[str]) -> None:
        # Asking only saves reading, and a locked ledger must not hold new frames up.
        scored = self._scored(names) if self._is_first or len(names) > LEAST_COMPARED else {}
        stamps = {name: Stamp.of(self._folder.path(name)) for name in names}
        oldest_first = sorted(names, key=lambda name: (stamps[name] or Stamp(0, 0)).changed)
        for name in oldest_first:
            stamp, (then, digest) = stamps[name], scored.get(name, (None, ""))
            if name in self._inbox.seen:  # an event was quicker
                continue
            if then is None:
                # No event would tell of this frame if the next overwrote it while it waited behind a backlog.
                can_wait = self._is_first or frames.is_numbered(name)
                self._inbox.listed(name, stamp, Urgency.LISTED if can_wait else Urgency.REUSED)
                continue
            is_same = stamp is None or then in (stamp, stamp._replace(touched=None))
            self._inbox.seen.setdefault(name, Seen(stamp if is_same else then, digest))
            if stamp and not is_same:
                self._inbox.listed(name, stamp, Urgency.RECHECKED if stamp.size == then.size else Urgency.LISTED)
        for name in oldest_first:
            self._inbox.on_unheard(name, False)


def _changed(folder: CameraFolder, inbox: Inbox, names: Sequence[str]) -> Iterator[tuple[str, Stamp]]:
    """Those whose size or times are not as when they were read."""
    for name in names:
        if not inbox.is_in_hand(name) and (seen := inbox.seen.get(name)):
            stamp = Stamp.of(folder.path(name))
            if stamp and stamp != seen.stamp:
                yield name, stamp


class LiveNames:
    """The few names that a camera is likely to write again. They are looked at often, however long a listing takes."""

    def __init__(self, folder: CameraFolder, inbox: Inbox, clock: Callable[[], float]) -> None:
        self._folder, self._inbox, self._clock = folder, inbox, clock
        self._newest, self._unnumbered, self._reused = (collections.deque[str](maxlen=LIVE_NAMES) for _ in range(3))
        self._next_reading = 0.0
        inbox.on_unheard = self._add

    def _add(self, name: str, is_reused: bool) -> None:
        names = self._reused if is_reused else self._newest if frames.is_numbered(name) else self._unnumbered
        if name not in names.copy():
            names.append(name)

    def look(self) -> None:
        newest, unnumbered, reused = (list(names.copy()) for names in (self._newest, self._unnumbered, self._reused))
        for name, stamp in _changed(self._folder, self._inbox, [*reused, *unnumbered, *newest]):
            self._inbox.listed(name, stamp, Urgency.REUSED)
        if self._clock() >= self._next_reading:
            began = time.monotonic()
            for name in {*reused, *unnumbered[-NEWEST_READ:], *newest[-NEWEST_READ:]}:
                self._compare_bytes(name)
            self._next_reading = self._clock() + max(LEAST_REST_S, REST_FOR_READING * (time.monotonic() - began))

    def _compare_bytes(self, name: str) -> None:
        """Some shares and memory cards keep times so coarsely that a new BMP has the stamp of the last."""
        seen, path = self._inbox.seen.get(name), self._folder.path(name)
        if seen and seen.digest and discovery.suffix(name) not in COMPRESSED and not self._inbox.is_in_hand(name):
            with contextlib.suppress(UnreadableError):
                if frames.digest_of(limits.read_bounded(path, limits.IMAGE_BYTES)) != seen.digest:
                    self._inbox.listed(name, Stamp.of(path), Urgency.REUSED)
