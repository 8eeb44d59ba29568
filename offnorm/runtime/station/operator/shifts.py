"""The count of the shift that is running."""

import collections
import datetime
import threading
from collections.abc import Callable, Sequence

from .. import record
from ..parts import Result, Verdict

Counts = collections.Counter[Verdict]


def start_of_shift(starts: Sequence[datetime.time], now: datetime.datetime) -> datetime.datetime:
    """In local time, as are `starts`."""
    days = (now.date(), now.date() - datetime.timedelta(days=1))
    return max(start for day in days for time in starts if (start := datetime.datetime.combine(day, time)) <= now)


class Shift:
    """It goes on from the record after a restart. Threads may share one."""

    def __init__(
        self,
        starts: Sequence[datetime.time],
        parts: record.Record,
        now: Callable[[], datetime.datetime] = datetime.datetime.now,
    ) -> None:
        self._starts, self._now, self._lock = starts, now, threading.Lock()
        self._start = start_of_shift(starts, now())
        self._counts = parts.counts_since(record.time_text(self._start))

    def add(self, result: Result) -> None:
        with self._lock:
            self._move_on()
            if result.time >= record.time_text(self._start):
                self._counts[result.verdict] += 1

    def so_far(self) -> tuple[datetime.datetime, Counts]:
        """Its start, and its parts by verdict."""
        with self._lock:
            self._move_on()
            return self._start, self._counts.copy()

    def _move_on(self) -> None:
        # The end of summer time sets the clock back, perhaps into the shift before.
        if (start := start_of_shift(self._starts, self._now())) > self._start:
            self._start, self._counts = start, collections.Counter()
