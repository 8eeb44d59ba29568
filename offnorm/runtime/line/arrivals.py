"""Which files in a watched folder are new, and have stopped changing.

The folder is listed again and again, since network shares send no events, and none arrive while the watcher is down.
"""

import dataclasses
import os
import time
from collections.abc import Callable, Iterator, Sequence

from ...base import files
from .. import discovery
from .ledger import Stamp

UNFINISHED = (".tmp", ".temp", ".part", ".partial", ".filepart", ".crdownload", ".download", "~")


@dataclasses.dataclass
class Arrival:
    """A file as it was last seen. The times are on the inbox's clock."""

    name: str  # below the folder
    path: str
    stamp: Stamp
    since: float
    due: float | None  # when to read it; None once it has been dealt with
    is_overdue: bool = False  # whether it has had all the time that a slow writer gets

    def is_unchanged(self) -> bool:
        try:
            return files.stat(self.path) == self.stamp
        except OSError:
            return False


class Inbox:
    """`scored_stamp` gives a file's stamp when it was scored, by its name. `written` are folders of results."""

    def __init__(
        self,
        folder: str,
        written: Sequence[str],
        scored_stamp: Callable[[str], Stamp | None],
        settle: float,
        patience: float,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.folder, self._scored_stamp, self._settle, self._patience = folder, scored_stamp, settle, patience
        self._prefix, self._clock = files.join(folder, ""), clock
        self._results = tuple(files.join(one, "") for one in written if one.startswith(self._prefix))
        self._listed: dict[str, Arrival] = {}

    def ready(self) -> list[Arrival]:
        """Looks at the folder. Returns the images that are due to be read, the oldest first."""
        self._listed = {path: self._arrival(path, stamp) for path, stamp in self._stamps()}
        now, found = self._clock(), []
        for arrival in self._listed.values():
            if arrival.due is None or now < arrival.due:
                continue
            arrival.is_overdue = now >= arrival.since + self._patience
            if discovery.is_image(arrival.path):
                found.append(arrival)
            else:
                arrival.due = None
        return sorted(found, key=lambda arrival: (arrival.stamp[1], arrival.name))

    def put_off(self, arrival: Arrival) -> None:
        """Try a file that seems incomplete again, after as long as it has been waiting, or when it changes."""
        arrival.due = min(2 * self._clock() - arrival.since, arrival.since + self._patience)

    def _arrival(self, path: str, stamp: Stamp) -> Arrival:
        known = self._listed.get(path)
        if known and known.stamp == stamp:
            return known
        name, now = path.removeprefix(self._prefix), self._clock()
        return Arrival(name, path, stamp, now, None if self._scored_stamp(name) == stamp else now + self._settle)

    def _stamps(self) -> Iterator[tuple[str, Stamp]]:
        if not os.path.isdir(self.folder):
            raise FileNotFoundError(f"{self.folder} is gone")
        for path in files.walk(self.folder, discovery.OUTPUT_MARK, past_errors=True):
            if path.startswith(self._results) or path.lower().endswith(UNFINISHED):
                continue
            try:
                yield path, files.stat(path)
            except OSError:  # moved away since the listing
                continue
