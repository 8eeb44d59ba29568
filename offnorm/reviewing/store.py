"""The verdicts of a review folder, in SQLite. A verdict is only ever added or marked as undone, never overwritten."""

import contextlib
import datetime
import pathlib
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any, Literal

import pydantic

from offnorm.base import digests, files
from offnorm.base.errors import OffnormError
from offnorm.migrations import databases
from offnorm.runtime.datasets.entries import Entry

FILE = "verdicts.sqlite"
SCHEMA = """
CREATE TABLE verdicts (
    id INTEGER PRIMARY KEY, key TEXT NOT NULL, label TEXT NOT NULL, kind TEXT NOT NULL, path TEXT NOT NULL,
    time TEXT NOT NULL, model_id TEXT NOT NULL, details TEXT NOT NULL, undone INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE requests (name TEXT PRIMARY KEY, verdict INTEGER NOT NULL);
CREATE TABLE notes (name TEXT PRIMARY KEY, value TEXT NOT NULL);
"""
Label = Literal["good", "bad", "skip"]
Box = tuple[int, int, int, int]  # x, y, width and height, in the image's pixels


def now() -> str:
    return datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds")


class Details(pydantic.BaseModel):
    """What only some verdicts have."""

    boxes: list[Box] = []
    product: str = ""
    stamp: tuple[int, int] | None = None  # an image file's size and time of last change, when it was judged
    copies: list[str] = []  # below the review folder: the image, or some tiles of the region
    mask: str = ""  # likewise: the boxes, painted
    outline: dict[str, Any] | None = None  # a region's, as a GeoJSON geometry


class Verdict(pydantic.BaseModel):
    """What a person said of an image, or of a region of the slide at `path`. `key` is a digest of its pixels.

    The label, the kind and the boxes are one record: a change to any of them is a new verdict, with a new `id`.
    """

    model_config = pydantic.ConfigDict(protected_namespaces=())

    id: int = 0
    key: str
    label: Label
    kind: str = ""
    path: str
    time: str = pydantic.Field(default_factory=now)
    model_id: str
    details: Details = Details()

    @property
    def slide_key(self) -> str:
        """A region's key begins with its slide's. Empty for any other verdict."""
        return self.key.partition("-")[0] if self.details.outline else ""

    @property
    def content(self) -> str:
        """The same for two verdicts that say the same of the same image."""
        return digests.key_of(self.key, self.label, self.kind, repr(sorted(self.details.boxes)))

    def entries(self, folder: str) -> list[Entry]:
        """The copies in the review folder, since a camera writes over its files. Each is named as its original."""
        if self.label == "skip":
            return []
        root, is_bad = files.absolute(folder), self.label == "bad"
        named = {files.join(root, copy): copy if self.slide_key else self.path for copy in self.details.copies}
        if self.details.stamp and not any(map(files.exists, named)) and self.details.stamp == stamp_of(self.path):
            named = {self.path: self.path}  # the copy has been deleted
        kind = (self.kind or "bad") if is_bad else ""
        mask = files.join(root, self.details.mask) if self.details.mask else ""
        facts: dict[str, Any] = {"kind": kind, "mask": mask, "image_class": self.details.product}
        return [Entry(path, name, "train", is_bad, confirmed=not is_bad, **facts) for path, name in named.items()]


def stamp_of(path: str) -> tuple[int, int] | None:
    """Changes when the file does. None if it is gone."""
    try:
        return files.stat(path)
    except OSError:
        return None


class Store:
    """Each call is one transaction on a connection of its own, which is on the disk when the call returns."""

    def __init__(self, path: str, create: bool = False, copy: str | None = None) -> None:
        """With `copy`, the store is copied to that file, and `path` is left as it is."""
        self._name = self._path = path
        if copy:
            with self._connected() as database, contextlib.closing(sqlite3.connect(copy)) as target:
                database.backup(target)
            self._path = copy
        with self._connected("rwc" if create else "rw") as database:
            databases.upgrade(database, databases.VERDICTS, path, SCHEMA if create else None)

    @contextlib.contextmanager
    def _connected(self, mode: str = "rw") -> Iterator[sqlite3.Connection]:
        address = f"{pathlib.Path(self._path).absolute().as_uri()}?mode={mode}"
        try:
            with contextlib.closing(sqlite3.connect(address, timeout=20, uri=True)) as database, database:
                database.row_factory = sqlite3.Row
                yield database
        except sqlite3.OperationalError as error:
            raise OffnormError(
                f"Cannot use {self._name} ({error}). Check its permissions, and the space on its disk."
            ) from error
        except sqlite3.DatabaseError as error:
            raise OffnormError(f"{self._name} is damaged ({error}). Restore it from a copy.") from error

    def add(self, verdict: Verdict, request: str = "") -> Verdict:
        """Returns it with its id. `request` is the caller's name for this call, by which `given_by` finds it."""
        values = verdict.model_dump() | {"details": verdict.details.model_dump_json(exclude_defaults=True)}
        with self._connected() as database:
            added = database.execute(
                "INSERT INTO verdicts (key, label, kind, path, time, model_id, details) "
                "VALUES (:key, :label, :kind, :path, :time, :model_id, :details)",
                values,
            )
            if request:
                database.execute("INSERT INTO requests VALUES (?, ?)", [request, added.lastrowid])
        return verdict.model_copy(update={"id": added.lastrowid})

    def given_by(self, request: str) -> Verdict | None:
        return next(iter(self._where("id IN (SELECT verdict FROM requests WHERE name = ?)", request)), None)

    def undo(self, verdict_id: int) -> None:
        """The image's verdict before this one, if any, counts again."""
        with self._connected() as database:
            database.execute("UPDATE verdicts SET undone = 1 WHERE id = ?", [verdict_id])

    def is_undone(self, verdict_id: int, key: str) -> bool:
        return bool(self._where("id = ? AND key = ? AND undone", verdict_id, key))

    def current(self) -> dict[str, Verdict]:
        """The newest verdict that stands for each key, oldest first."""
        return {
            one.key: one for one in self._where("id IN (SELECT MAX(id) FROM verdicts WHERE NOT undone GROUP BY key)")
        }

    def _where(self, condition: str, *values: object) -> list[Verdict]:
        with self._connected() as database:
            rows = database.execute(f"SELECT * FROM verdicts WHERE {condition} ORDER BY id", values).fetchall()
        return [Verdict(**{**row, "details": Details.model_validate_json(row["details"])}) for row in rows]

    def note(self, name: str) -> str | None:
        """What else the review remembers, such as its models."""
        with self._connected() as database:
            row = database.execute("SELECT value FROM notes WHERE name = ?", [name]).fetchone()
        return row["value"] if row else None

    def set_note(self, name: str, value: str) -> None:
        with self._connected() as database:
            database.execute("REPLACE INTO notes VALUES (?, ?)", [name, value])


def is_review(folder: str) -> bool:
    """Whether `offnorm review` wrote this folder."""
    return files.exists(files.join(folder, FILE))


def entries(folder: str) -> list[Entry]:
    """An image file for each good or bad verdict that stands. A slide's region gives a few of its tiles."""
    # From a copy, since opening a store may upgrade it, and the folder may be another's or read-only.
    with files.downloaded(files.join(folder, FILE)) as local, tempfile.TemporaryDirectory() as scratch:
        return entries_of(Store(local, copy=files.join(scratch, FILE)).current().values(), folder)


def judged_paths(folder: str) -> list[str]:
    """Where the images lay that have a verdict in this folder, if it is a review's."""
    return [entry.name for entry in entries(folder)] if is_review(folder) else []


def entries_of(verdicts: Iterable[Verdict], folder: str) -> list[Entry]:
    """Two regions may share a tile, and then the later verdict counts."""
    return list({entry.path: entry for verdict in verdicts for entry in verdict.entries(folder)}.values())
