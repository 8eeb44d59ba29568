"""The record of every part, in SQLite."""

import collections
import contextlib
import dataclasses
import datetime
import itertools
import json
import os
import sqlite3
import threading
import time
from collections.abc import Iterator

from ...base import files, progress, text
from ...base.errors import OffnormError
from ...migrations import databases
from .parts import Result, Verdict, View

FILE = "parts.sqlite"
INTERRUPTED = "the station stopped before its result"
BUSY_S = 0.1
SYNC_EVERY_S, SYNC_AT_THE_LATEST_S = 2.0, 10.0
MOST_UNSAVED = 20_000
ROWS_AT_ONCE = 500
_SCHEMA = """
CREATE TABLE parts (
    id INTEGER PRIMARY KEY, number INTEGER NOT NULL, time TEXT NOT NULL, product TEXT NOT NULL, views TEXT NOT NULL,
    failure TEXT NOT NULL, ms REAL, verdict INTEGER NOT NULL
);
CREATE INDEX by_time ON parts (time);
CREATE INDEX not_good ON parts (verdict) WHERE verdict != 1
"""


class Record:
    """A saved row outlives a kill at once, and a power cut after the next sync. Threads may share one.

    While the file cannot be written, `problem` says why, and rows wait in memory.
    """

    def __init__(self, out: str) -> None:
        self._path, self._lock = files.join(out, FILE), threading.Lock()
        self.problem, self._synced, self._is_synced = "", time.monotonic(), True
        self._unsaved: dict[int, Result] = {}
        self._lost = 0
        with _explained(self._path):
            self._db, self._file = _connected(self._path), _identity(self._path)
            with self._db:
                interrupted = "UPDATE parts SET verdict = ?, failure = ? WHERE verdict != 1 AND verdict = 0"
                self._db.execute(interrupted, [int(Verdict.UNINSPECTED), INTERRUPTED])
            newest = self._select("ORDER BY id DESC LIMIT 1")
        self.last_before = newest[0] if newest else None  # the last part before this start
        self._ids = itertools.count(newest[0].id + 1 if newest else 1)

    def new_id(self) -> int:
        return next(self._ids)

    def save(self, result: Result) -> bool:
        """Adds it, or replaces the one with its id. Returns whether it is in the file."""
        with self._lock:
            self._unsaved[result.id] = result
            if len(self._unsaved) > MOST_UNSAVED:
                del self._unsaved[next(iter(self._unsaved))]
                self._lost += 1
            if not self.problem:
                with self._noting_trouble():
                    self._flush()
            return not self.problem

    def look_after(self, is_idle: bool) -> None:
        """Tries again after trouble, and syncs. That takes a slow disk long, so it is done between parts."""
        with self._lock, self._noting_trouble():
            if _identity(self._path) != self._file:
                self._restore()
            if self._unsaved:
                self._flush()
            wait = SYNC_EVERY_S if is_idle else SYNC_AT_THE_LATEST_S
            if not self._is_synced and time.monotonic() > self._synced + wait:
                self._synced = time.monotonic()
                self._sync()
            self.problem = ""

    def counts_since(self, start: str) -> collections.Counter[Verdict]:
        with self._lock:
            found = self._db.execute("SELECT verdict, COUNT(*) FROM parts WHERE time >= ? GROUP BY verdict", [start])
            return collections.Counter({Verdict(verdict): count for verdict, count in found})

    def latest_with(self, verdict: Verdict, count: int) -> list[Result]:
        """For a verdict other than good."""
        with self._lock:
            return self._select("WHERE verdict != 1 AND verdict = ? ORDER BY id DESC LIMIT ?", int(verdict), count)

    def close(self) -> None:
        self.look_after(is_idle=True)
        with self._lock:
            if missing := len(self._unsaved):
                progress.warn(f"The record lacks {text.count(missing, 'part')}: {self.problem}.")
            self._db.close()

    @contextlib.contextmanager
    def _noting_trouble(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error, OffnormError) as error:
            self.problem = str(error)

    def _flush(self) -> None:
        with self._db:
            rows = map(_row, self._unsaved.values())
            self._db.executemany("REPLACE INTO parts VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)
        self._unsaved.clear()
        self._is_synced = False
        if self._lost:
            progress.warn(f"The record lacks {text.count(self._lost, 'part')}. None of them has passed.")
            self._lost = 0

    def _sync(self) -> None:
        self._db.execute("PRAGMA wal_checkpoint(PASSIVE)")
        # The first write after a checkpoint waits for the disk too, and that should not be a part's.
        self._db.execute(f"PRAGMA user_version = {self._db.execute('PRAGMA user_version').fetchone()[0]}")
        self._is_synced = True

    def _restore(self) -> None:
        """The open file was deleted or replaced, so that rows would go nowhere."""
        with contextlib.closing(sqlite3.connect("")) as copy:
            self._db.backup(copy)
            with files.writing(self._path):
                for suffix in ("-wal", "-shm"):
                    files.remove(self._path + suffix)
            with contextlib.closing(sqlite3.connect(self._path)) as target:
                copy.backup(target)
        self._db.close()
        self._db, self._file = _connected(self._path), _identity(self._path)
        progress.warn(f"{self._path} was deleted or replaced, and has been restored.")

    def _select(self, condition: str, *values: object) -> list[Result]:
        return _selected(self._db, condition, *values)


def read(out: str, since: str = "") -> Iterator[Result]:
    """Every part from that time on, oldest first. The station may be running."""
    path, last = files.join(out, FILE), 0
    if not files.exists(path):
        raise OffnormError(f"{out} holds no {FILE}. Name a station's file or its out folder, once it has run.")
    while True:
        # In short reads, since the file's journal grows for as long as one lasts.
        with _explained(path), contextlib.closing(sqlite3.connect(path)) as db:
            databases.upgrade(db, databases.PARTS, path)
            found = _selected(db, "WHERE id > ? AND +time >= ? ORDER BY id LIMIT ?", last, since, ROWS_AT_ONCE)
        if not found:
            return
        yield from found
        last = found[-1].id


def time_text(moment: datetime.datetime) -> str:
    """As the record has its times. A moment without a zone is in local time."""
    return moment.astimezone(datetime.timezone.utc).isoformat(timespec="milliseconds")


def _connected(path: str) -> sqlite3.Connection:
    db = sqlite3.connect(path, BUSY_S, check_same_thread=False)
    databases.upgrade(db, databases.PARTS, path, _SCHEMA)
    for pragma in ("journal_mode = WAL", "synchronous = NORMAL", "wal_autocheckpoint = 0"):
        db.execute(f"PRAGMA {pragma}")
    return db


@contextlib.contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise OffnormError(f"Cannot use {path} ({error}). Check its permissions, and its disk.") from error
    except sqlite3.DatabaseError as error:
        raise OffnormError(f"{path} is damaged ({error}). Restore it from a copy, or move it away.") from error


def _identity(path: str) -> tuple[int, int] | None:
    with contextlib.suppress(FileNotFoundError):
        found = os.stat(path)
        return found.st_dev, found.st_ino
    return None


def _row(result: Result) -> tuple[object, ...]:
    views = json.dumps([vars(view) for view in result.views], separators=(",", ":"))
    return result.id, result.number, result.time, result.product, views, result.failure, result.ms, int(result.verdict)


def _selected(db: sqlite3.Connection, condition: str, *values: object) -> list[Result]:
    found = []
    for *start, views, failure, ms, _ in db.execute(f"SELECT * FROM parts {condition}", values):
        seen = [View(**view | {"verdict": Verdict(view["verdict"])}) for view in json.loads(views)]
        found.append(dataclasses.replace(Result(*start), views=seen, failure=failure, ms=ms))
    return found
