"""The verdicts of a review folder, in SQLite. A verdict is only ever added or marked as undone, never changed."""

import contextlib
import pathlib
import sqlite3
import tempfile
from collections.abc import Iterator

from offnorm.base import files
from offnorm.base.errors import OffnormError
from offnorm.migrations import databases
from offnorm.reviewing import examples
from offnorm.reviewing.verdict import Details, Verdict
from offnorm.runtime.datasets.entries import Entry
from offnorm.runtime.datasets.verdict_folder import FILE, SCHEMA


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

    def set_details(self, verdict: Verdict) -> None:
        """For a region whose tiles have been cut out again."""
        details = verdict.details.model_dump_json(exclude_defaults=True)
        with self._connected() as database:
            database.execute("UPDATE verdicts SET details = ? WHERE id = ?", [details, verdict.id])

    def is_undone(self, verdict_id: int, key: str) -> bool:
        return bool(self._where("id = ? AND key = ? AND undone", verdict_id, key))

    def current(self) -> dict[str, Verdict]:
        """The newest verdict that stands for each key, oldest first."""
        return {
            one.key: one for one in self._where("id IN (SELECT MAX(id) FROM verdicts WHERE NOT undone GROUP BY key)")
        }

    def latest(self, key: str) -> list[Verdict]:
        """The one that stands for that key, or none."""
        return self._where("id = (SELECT MAX(id) FROM verdicts WHERE key = ? AND NOT undone)", key)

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
        return examples.entries_of(Store(local, copy=files.join(scratch, FILE)).current().values(), folder)


def judged_paths(folder: str) -> list[str]:
    """Where the images lay that have a verdict in this folder, if it is a review's."""
    return [entry.name for entry in entries(folder)] if is_review(folder) else []
