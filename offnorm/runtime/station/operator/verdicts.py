"""The operator's word that a reject is fine, in a folder that `offnorm review` and `offnorm learn` open."""

import contextlib
import datetime
import json
import posixpath
import sqlite3
from collections.abc import Iterator

from ....base import access, files, outputs
from ....migrations import databases
from ...datasets.verdict_folder import COPIES, FILE, SCHEMA
from ..parts import View

FOLDER = "verdicts"
_STANDING = "SELECT id, label FROM verdicts WHERE key = ? AND NOT undone ORDER BY id DESC LIMIT 1"


class Verdicts:
    """A folder for each camera, since each has its own model. Only views with a kept image can be judged."""

    def __init__(self, out: str) -> None:
        self._out = out

    def label_of(self, view: View) -> str:
        """The verdict that stands, be it from here or from a review; empty if there is none."""
        if not files.exists(self._at(view, FILE)):
            return ""
        with self._connected(view) as db:
            return _standing(db, view)[1]

    def call_fine(self, view: View) -> None:
        """With a copy of the image, which the quota does not delete. It is safe to repeat."""
        original, copy = files.join(self._out, view.image), f"{COPIES}/{view.pixels}{posixpath.splitext(view.image)[1]}"
        data = files.read(original)
        if not files.exists(self._at(view, FILE)):
            with outputs.claim(self._at(view), (FILE, COPIES), "out"):
                files.write(self._at(view, FILE), b"", access.PRIVATE)
        files.write(self._at(view, copy), data, access.PRIVATE)
        now = datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds")
        details = json.dumps({"copies": [copy], "product": view.product})
        with self._connected(view) as db:
            if _standing(db, view)[1] != "good":
                db.execute(
                    "INSERT INTO verdicts (key, label, kind, path, time, model_id, details) "
                    "VALUES (?, 'good', '', ?, ?, ?, ?)",
                    [view.pixels, original, now, view.model, details],
                )

    def undo(self, view: View) -> None:
        if self.label_of(view) == "good":
            with self._connected(view) as db:
                db.execute("UPDATE verdicts SET undone = 1 WHERE id = ? AND label = 'good'", [_standing(db, view)[0]])

    @contextlib.contextmanager
    def _connected(self, view: View) -> Iterator[sqlite3.Connection]:
        with contextlib.closing(sqlite3.connect(path := self._at(view, FILE))) as db:
            databases.upgrade(db, databases.VERDICTS, path, SCHEMA)
            with db:
                yield db

    def _at(self, view: View, *steps: str) -> str:
        return files.join(self._out, FOLDER, view.camera, *steps)


def _standing(db: sqlite3.Connection, view: View) -> tuple[int, str]:
    return db.execute(_STANDING, [view.pixels]).fetchone() or (0, "")
