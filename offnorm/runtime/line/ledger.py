"""Which files `watch` has scored, and its tables, kept in step through any kill or power cut."""

import contextlib
import errno
import os
import sqlite3
import urllib.parse
from collections.abc import Sequence

from ...base import files, progress
from ...base.errors import OffnormError
from ...migrations import databases, tables
from ..batch.tables import PREDICTIONS
from . import frozen, rows
from .frames import Frame, Stamp

FILE = ".watch.sqlite"
BUSY_S = 1
KEYS_REMEMBERED = 1000
NAMES_AT_ONCE = 500
_SCHEMA = """
CREATE TABLE IF NOT EXISTS files (name BLOB PRIMARY KEY, size INTEGER, changed INTEGER, digest TEXT) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS unwritten (name TEXT PRIMARY KEY, start INTEGER, lines BLOB);
CREATE TABLE IF NOT EXISTS total AS SELECT 0 AS images;
CREATE TABLE IF NOT EXISTS touched (name BLOB PRIMARY KEY, touched INTEGER) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS cameras (name BLOB PRIMARY KEY, pixels TEXT) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS done (key TEXT, name BLOB, changed INTEGER, digest TEXT);
CREATE INDEX IF NOT EXISTS by_digest ON files (digest, changed);
"""
_FILES = "SELECT name, size, changed, touched, digest FROM files LEFT JOIN touched USING (name)"


class Ledger:
    """One transaction marks a frame as scored and stores its lines with their place in each table.

    Only then are the lines written. After a kill they are written again in that same place, so a table only ever
    grows, and holds each line once. Any call may raise OSError or sqlite3.DatabaseError; `connect` then tries again.
    """

    def __init__(self, out: str) -> None:
        self._out, self._path = out, files.join(out, FILE)
        self._device, self.count = os.stat(out).st_dev, 0
        self._file: tuple[int, int] | None = (0, 0)
        self._db = sqlite3.connect(":memory:")  # until the file can be opened
        self._db.executescript(_SCHEMA)
        self._wide_size = 0  # of the predictions when they last had every column
        self._unsaved: dict[str, Frame] = {}
        try:
            self.connect()
        except sqlite3.OperationalError:  # locked, or on a full disk
            pass
        except sqlite3.DatabaseError as error:
            raise OffnormError(f"{self._path} is damaged. Restore it from a copy, or name another --out.") from error

    def connect(self) -> None:
        """Opens the file anew. If it was deleted, or replaced by a stale copy, it is restored from the open one."""
        try:
            known = _count(self._db)
        except sqlite3.DatabaseError:
            known = None
        if not files.exists(self._path) and (known is None or os.stat(self._out).st_dev != self._device):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), self._path)
        with contextlib.ExitStack() as on_failure:
            new = on_failure.enter_context(contextlib.closing(sqlite3.connect(self._path, BUSY_S)))
            databases.upgrade(new, databases.LEDGER, self._path, _SCHEMA)
            if known and known > _count(new):
                self._db.backup(new)
                progress.warn(f"{self._path} was deleted or replaced, and has been restored.")
            self.count, self._file = _count(new), self._identity()
            on_failure.pop_all()
        self._db.close()
        self._db = new

    def _identity(self) -> tuple[int, int] | None:
        with contextlib.suppress(FileNotFoundError):
            found = os.stat(self._path)
            return found.st_dev, found.st_ino
        return None

    def scored(self, names: Sequence[str]) -> dict[str, tuple[Stamp, str]]:
        """The stamp and the digest of each that has been dealt with. Only this may be called from other threads."""
        found = {}
        with contextlib.closing(sqlite3.connect(f"{_uri(self._path)}?mode=rw", BUSY_S, uri=True)) as db:
            for start in range(0, len(names), NAMES_AT_ONCE):
                some = [os.fsencode(name) for name in names[start : start + NAMES_AT_ONCE]]
                for name, *stamp, digest in db.execute(f"{_FILES} WHERE name IN ({','.join('?' * len(some))})", some):
                    found[os.fsdecode(name)] = Stamp(*stamp), digest
        return found

    def last(self, name: str) -> tuple[int, str] | None:
        """A file's time of change and its digest, when it was last dealt with."""
        if (frame := self._unsaved.get(name)) and frame.stamp:
            return frame.stamp.changed, frame.digest
        found = self._db.execute("SELECT changed, digest FROM files WHERE name = ?", [os.fsencode(name)]).fetchone()
        return (found[0], found[1]) if found else None

    def names_of(self, digest: str, changed: int) -> list[str]:
        """A few under which these bytes, with this time, have been dealt with."""
        query = "SELECT name FROM {} WHERE digest = ? AND changed = ?"
        found = self._db.execute(
            f"{query.format('done')} UNION ALL {query.format('files')} LIMIT 8", [digest, changed] * 2
        )
        return [os.fsdecode(name) for (name,) in found]

    def repeats(self, name: str, pixels: str) -> bool:
        """Whether these are the pixels of the last frame from the camera that saved `name`."""
        query, cameras = "SELECT 1 FROM cameras WHERE name = ? AND pixels = ?", frozen.cameras_of(name)
        return any(self._db.execute(query, [os.fsencode(camera), pixels]).fetchone() for camera in cameras)

    def is_done(self, key: str) -> bool:
        """Whether an entry of the spool has its rows already, as after a kill."""
        return self._db.execute("SELECT 1 FROM done WHERE key = ?", [key]).fetchone() is not None

    def note(self, frame: Frame) -> None:
        """A file that has only been touched or renamed. It is saved with the next rows, or by `save_notes`."""
        self._unsaved[frame.name] = frame

    def save_notes(self) -> None:
        if self._unsaved:
            with self._db:
                self._mark(list(self._unsaved.values()))
            self._unsaved.clear()

    def add(self, key: str, frame: Frame, pixels: str, added: Sequence[dict[str, bytes]]) -> None:
        """Marks a frame as dealt with. `added` has each of its rows' lines. Call `write_tables` before and after."""
        with self._db:
            self._mark([*self._unsaved.values(), frame])
            cameras = frozen.cameras_of(frame.name) if pixels else []
            self._db.executemany("REPLACE INTO cameras VALUES (?, ?)", [(os.fsencode(one), pixels) for one in cameras])
            done = key, os.fsencode(frame.name), frame.stamp and frame.stamp.changed, frame.digest
            number = self._db.execute("INSERT INTO done VALUES (?, ?, ?, ?)", done).lastrowid
            self._db.execute("DELETE FROM done WHERE rowid <= ? - ?", [number, KEYS_REMEMBERED])
            self._db.execute("UPDATE total SET images = images + ?", [len(added)])
            for table in rows.HEADERS:
                if lines := b"".join(one[table] for one in added):
                    self._db.execute("REPLACE INTO unwritten VALUES (?, ?, ?)", [table, self._size(table), lines])
        self._unsaved.clear()
        self.count += len(added)

    def _mark(self, frames: Sequence[Frame]) -> None:
        for frame in frames:
            if stamp := frame.stamp:
                name = os.fsencode(frame.name)
                self._db.execute("REPLACE INTO files VALUES (?, ?, ?, ?)", [name, *stamp[:2], frame.digest])
                self._db.execute("REPLACE INTO touched VALUES (?, ?)", [name, stamp.touched])

    def write_tables(self) -> None:
        """Brings the tables up to date. One that the user has taken away or emptied starts again."""
        if self._identity() != self._file:
            self.connect()
        unwritten = {table: (start, lines) for table, start, lines in self._db.execute("SELECT * FROM unwritten")}
        for table, header in reversed(rows.HEADERS.items()):  # so that an image with a row has its regions
            if not self._size(table):
                self._write_at(table, 0, header)
            if table in unwritten:
                start, lines = unwritten[table]
                self._write_at(table, min(start or len(header), self._size(table)), lines)
        if unwritten:
            with self._db:
                self._db.execute("DELETE FROM unwritten")
        if self._size(PREDICTIONS) != self._wide_size:
            for table, columns in rows.COLUMNS.items():
                tables.widen(files.join(self._out, table), columns)
            self._wide_size = self._size(PREDICTIONS)

    def _write_at(self, table: str, place: int, lines: bytes) -> None:
        with open(files.join(self._out, table), "r+b" if place else "wb") as file:
            file.seek(place)
            file.write(lines)
            file.flush()
            os.fsync(file.fileno())

    def close(self) -> None:
        self._db.close()

    def _size(self, table: str) -> int:
        with contextlib.suppress(FileNotFoundError):
            return os.path.getsize(files.join(self._out, table))
        return 0


def _uri(path: str) -> str:
    """Always without a host. pathlib makes one of a share's server, and SQLite refuses that."""
    return "file:///" + urllib.parse.quote(os.fsencode(files.absolute(path).removeprefix("/")), safe="/:")


def _count(db: sqlite3.Connection) -> int:
    return int(db.execute("SELECT images FROM total").fetchone()[0])
