"""Which files `watch` has scored, and its tables, kept in step through any kill or power cut."""

import contextlib
import os
import sqlite3

from ...base import files
from ...base.errors import OffnormError
from . import rows

FILE = ".watch.sqlite"
FORMAT_VERSION = 1
Stamp = tuple[int, int]  # a file's size, and its time of last change
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS files (name BLOB PRIMARY KEY, size INTEGER, changed INTEGER, digest TEXT) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS unwritten (name TEXT PRIMARY KEY, start INTEGER, lines BLOB);
CREATE TABLE IF NOT EXISTS total AS SELECT 0 AS images;
PRAGMA user_version = {FORMAT_VERSION};
"""


class Ledger:
    """One transaction marks a file as scored and stores its lines with their place in each table.

    Only then are the lines written. After a kill they are written again in that same place, so a table only ever
    grows, and holds each line once.
    """

    def __init__(self, out: str) -> None:
        self._out, path = out, files.join(out, FILE)
        self._db = sqlite3.connect(path)
        try:
            if self._db.execute("PRAGMA user_version").fetchone()[0] > FORMAT_VERSION:
                raise OffnormError(f"{path} is from a newer offnorm. Upgrade, or name another --out.")
            self._db.executescript(_SCHEMA)
            (self.count,) = self._db.execute("SELECT images FROM total").fetchone()
        except sqlite3.OperationalError:  # such as a full disk
            raise
        except sqlite3.DatabaseError as error:
            raise OffnormError(f"{path} is damaged. Restore it from a copy, or name another --out.") from error

    def stamp(self, name: str) -> Stamp | None:
        """That of the file when it was last dealt with."""
        found = self._db.execute("SELECT size, changed FROM files WHERE name = ?", [os.fsencode(name)]).fetchone()
        return (found[0], found[1]) if found else None

    def digest(self, name: str) -> str | None:
        """That of the file's bytes when it was last scored."""
        found = self._db.execute("SELECT digest FROM files WHERE name = ?", [os.fsencode(name)]).fetchone()
        return str(found[0]) if found else None

    def add(self, name: str, stamp: Stamp, digest: str, lines: dict[str, bytes] | None) -> None:
        """Marks a file as scored. Call `write_tables` before and after. Without `lines`, only its stamp is new."""
        with self._db:
            self._db.execute("REPLACE INTO files VALUES (?, ?, ?, ?)", [os.fsencode(name), *stamp, digest])
            if lines:
                self._db.execute("UPDATE total SET images = images + 1")
                places = [(table, self._size(table), added) for table, added in lines.items() if added]
                self._db.executemany("REPLACE INTO unwritten VALUES (?, ?, ?)", places)
        self.count += bool(lines)

    def write_tables(self) -> None:
        """Brings the tables up to date. One that the user has taken away or emptied starts again."""
        unwritten = {table: (start, lines) for table, start, lines in self._db.execute("SELECT * FROM unwritten")}
        for table, header in rows.HEADERS.items():
            path = files.join(self._out, table)
            if not self._size(table):
                files.write(path, header)
            if table in unwritten:
                start, lines = unwritten[table]
                with open(path, "r+b") as file:
                    file.seek(min(max(start, len(header)), self._size(table)))
                    file.write(lines)
                    file.flush()
                    os.fsync(file.fileno())
        if unwritten:
            with self._db:
                self._db.execute("DELETE FROM unwritten")

    def close(self) -> None:
        self._db.close()

    def _size(self, table: str) -> int:
        with contextlib.suppress(FileNotFoundError):
            return os.path.getsize(files.join(self._out, table))
        return 0
