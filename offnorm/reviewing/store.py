"""The verdicts of a review folder, in SQLite. A verdict is only ever added or marked as undone, never overwritten."""

import contextlib
import datetime
import pathlib
import sqlite3
from collections.abc import Iterable, Iterator
from typing import Any, Literal

import pydantic

from offnorm.base import files
from offnorm.base.errors import OffnormError
from offnorm.migrations import databases
from offnorm.runtime.datasets.entries import Entry

FILE = "verdicts.sqlite"
SCHEMA = """
CREATE TABLE verdicts (
    id INTEGER PRIMARY KEY, key TEXT NOT NULL, label TEXT NOT NULL, kind TEXT NOT NULL, path TEXT NOT NULL,
    time TEXT NOT NULL, model_id TEXT NOT NULL, details TEXT NOT NULL, undone INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE notes (name TEXT PRIMARY KEY, value TEXT NOT NULL);
"""
Label = Literal["good", "bad", "skip"]
Box = tuple[int, int, int, int]  # x, y, width and height, in the image's pixels


def now() -> str:
    return datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds")


class Details(pydantic.BaseModel):
    """What only some verdicts have."""

    box: Box | None = None
    product: str = ""
    stamp: tuple[int, int] | None = None  # an image file's size and time of last change, when it was judged
    copies: list[str] = []  # below the review folder: the image, or some tiles of the region
    mask: str = ""  # likewise: the box, painted
    outline: dict[str, Any] | None = None  # a region's, as a GeoJSON geometry


class Verdict(pydantic.BaseModel):
    """What a person said of an image, or of a region of the slide at `path`. `key` is a digest of its content."""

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

    def entries(self, folder: str) -> list[Entry]:
        """The image's own file while that is unchanged, and otherwise the copies in the review folder."""
        if self.label == "skip":
            return []
        copies = {files.join(files.absolute(folder), name): name for name in self.details.copies}
        is_unchanged = self.details.stamp is not None and self.details.stamp == stamp_of(self.path)
        is_bad = self.label == "bad"
        kind = (self.kind or "bad") if is_bad else ""
        named = {self.path: self.path} if is_unchanged else copies
        mask = files.join(files.absolute(folder), self.details.mask) if self.details.mask else ""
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

    def __init__(self, path: str, create: bool = False) -> None:
        self._path = path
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
                f"Cannot use {self._path} ({error}). Check its permissions, and the space on its disk."
            ) from error
        except sqlite3.DatabaseError as error:
            raise OffnormError(f"{self._path} is damaged ({error}). Restore it from a copy.") from error

    def add(self, verdict: Verdict) -> Verdict:
        """Returns it with its id."""
        values = verdict.model_dump() | {"details": verdict.details.model_dump_json(exclude_defaults=True)}
        with self._connected() as database:
            added = database.execute(
                "INSERT INTO verdicts (key, label, kind, path, time, model_id, details) "
                "VALUES (:key, :label, :kind, :path, :time, :model_id, :details)",
                values,
            )
        return verdict.model_copy(update={"id": added.lastrowid})

    def undo(self, verdict_id: int, key: str) -> None:
        """The image's verdict before this one, if any, counts again."""
        with self._connected() as database:
            database.execute("UPDATE verdicts SET undone = 1 WHERE id = ? AND key = ?", [verdict_id, key])

    def current(self) -> dict[str, Verdict]:
        """The newest verdict that stands for each key, oldest first."""
        with self._connected() as database:
            rows = database.execute(
                "SELECT * FROM verdicts WHERE id IN (SELECT MAX(id) FROM verdicts WHERE NOT undone GROUP BY key) "
                "ORDER BY id"
            ).fetchall()
        return {row["key"]: Verdict(**{**row, "details": Details.model_validate_json(row["details"])}) for row in rows}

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
    with files.downloaded(files.join(folder, FILE)) as local:
        return entries_of(Store(local).current().values(), folder)


def entries_of(verdicts: Iterable[Verdict], folder: str) -> list[Entry]:
    """Two regions may share a tile, and then the later verdict counts."""
    return list({entry.path: entry for verdict in verdicts for entry in verdict.entries(folder)}.values())
