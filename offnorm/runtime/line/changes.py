"""The files of a watched folder that have changed and are still to be read, the most urgent first."""

import dataclasses
import enum
import heapq
import itertools
from collections.abc import Iterator

from .frames import Stamp


class Urgency(enum.IntEnum):
    """The lowest is read first."""

    REUSED = 0  # the next frame will overwrite it
    HEARD = 1
    LISTED = 2
    RECHECKED = 3  # it was scored before a restart, and may only have been touched


@dataclasses.dataclass
class Change:
    """All that has happened to one name since it was last read. The times are on the inbox's clock."""

    name: str
    since: float
    urgency: Urgency
    due: float = 0
    stamp: Stamp | None = None  # when a listing saw it
    writes: int = 0  # how many frames were finished
    is_written: bool = False
    is_open: bool = False  # whether a further one has been begun
    is_closed: bool = False  # whether the last event was a closing
    was_gone: bool = False  # at an attempt to read it
    former_name: str = ""


class Changes:
    """One change for each name, so that memory does not grow with the number of events."""

    def __init__(self) -> None:
        self.by_name: dict[str, Change] = {}
        self._heaps: dict[Urgency, list[tuple[float, int, Change]]] = {urgency: [] for urgency in Urgency}
        self._numbers: Iterator[int] = itertools.count()

    def put(self, change: Change, due: float) -> None:
        """Its earlier places in the queue lapse."""
        change.due, self.by_name[change.name] = due, change
        heap = self._heaps[change.urgency]
        heapq.heappush(heap, (due, next(self._numbers), change))
        if len(heap) > 2 * len(self.by_name) + 1000:
            heap[:] = sorted(place for place in heap if self._holds(place))

    def pop(self, now: float, least: Urgency) -> Change | None:
        """The first that is due, of those that are at least so urgent."""
        for heap in (heap for urgency, heap in self._heaps.items() if urgency <= least):
            while heap and heap[0][0] <= now:
                if self._holds(place := heapq.heappop(heap)):
                    return self.by_name.pop(place[2].name)
        return None

    def _holds(self, place: tuple[float, int, Change]) -> bool:
        due, _, change = place
        return self.by_name.get(change.name) is change and change.due == due
