"""The steps that bring each SQLite file up to date. Its version is SQLite's `user_version`."""

import sqlite3
from collections.abc import Sequence

from . import versions

Script = str  # SQL statements, with a semicolon between them and nowhere else

# Appending a script raises that file's version.
VERDICTS: tuple[Script, ...] = (
    # Version 1 had at most one box for a verdict, and did not record requests.
    """
    UPDATE verdicts SET details = json_remove(
        json_set(details, '$.boxes', json_array(json(json_extract(details, '$.box')))), '$.box'
    ) WHERE json_type(details, '$.box') = 'array';
    CREATE TABLE requests (name TEXT PRIMARY KEY, verdict INTEGER NOT NULL);
    """,
)
LEDGER: tuple[Script, ...] = (
    # Version 1 did not record when a file was touched, so its files have no row in `touched`.
    """
    CREATE TABLE touched (name BLOB PRIMARY KEY, touched INTEGER) WITHOUT ROWID;
    CREATE TABLE cameras (name BLOB PRIMARY KEY, pixels TEXT) WITHOUT ROWID;
    CREATE TABLE done (key TEXT, name BLOB, changed INTEGER, digest TEXT);
    CREATE INDEX by_digest ON files (digest, changed);
    """,
)
PARTS: tuple[Script, ...] = ()  # a station's record


def upgrade(database: sqlite3.Connection, steps: Sequence[Script], source: str, schema: Script | None = None) -> None:
    """In one transaction, so a kill leaves the file as it was. An empty one gets today's `schema`, if that is given."""
    current = versions.current_version(steps)
    if _version(database) == current:  # which needs no right to write
        return
    with database:
        database.execute("BEGIN EXCLUSIVE")
        version = _version(database)  # another process may have been quicker
        scripts = [schema] if schema and not version else versions.steps_from(version, steps, source)
        # `executescript` would commit first.
        for statement in ";".join([*scripts, f"PRAGMA user_version = {current}"]).split(";"):
            database.execute(statement)


def _version(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])
