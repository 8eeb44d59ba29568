"""The mechanism that upgrades SQLite files. The `test_released*.py` files open what the releases really wrote."""

import contextlib
import re
import sqlite3

import pytest

from offnorm.base.errors import OffnormError
from offnorm.migrations import databases
from offnorm.reviewing import store
from offnorm.runtime.line import ledger
from tests import released


def contents(path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        return database.execute("PRAGMA user_version").fetchone()[0], list(database.iterdump())


def upgrade(path, steps, schema=None):
    with contextlib.closing(sqlite3.connect(path)) as database:
        databases.upgrade(database, steps, str(path), schema)


def test_steps_run_once_and_in_order_or_not_at_all(tmp_path):
    path = tmp_path / "a.sqlite"
    upgrade(path, [], "CREATE TABLE counts AS SELECT 3 AS count")
    first = contents(path)
    steps = ["UPDATE counts SET count = count + 1; CREATE TABLE more (a)", "UPDATE counts SET count = count * 10"]
    with pytest.raises(sqlite3.OperationalError, match="no such table"):
        upgrade(path, [*steps, "DROP TABLE missing"])
    assert contents(path) == first and first[0] == 1
    for known in (1, 2, 2):
        upgrade(path, steps[:known])
    version, dump = contents(path)
    assert version == 3 and 'INSERT INTO "counts" VALUES(40);' in dump


def test_an_empty_file_is_no_store_unless_one_is_to_be_made(tmp_path):
    (tmp_path / store.FILE).touch()
    with pytest.raises(OffnormError, match="which no offnorm writes"):
        store.entries(str(tmp_path))
    assert store.Store(str(tmp_path / store.FILE), create=True).current() == {}


@pytest.mark.parametrize(
    ("folder", "file", "opened"),
    [
        ("review", store.FILE, lambda folder: store.Store(str(folder / store.FILE), create=True)),
        ("watched", ledger.FILE, lambda folder: ledger.Ledger(str(folder)).close()),
    ],
)
def test_an_old_store_gets_the_schema_of_a_new_one_and_a_newer_is_refused(folder, file, opened, once, tmp_path):
    def schema(path):
        version, dump = contents(path)
        return version, sorted(line for line in dump if line.startswith("CREATE"))

    old, new = tmp_path / "old" / file, tmp_path / "new" / file
    for path in (old, new):
        path.parent.mkdir()
    old.write_bytes((released.shared(once) / folder / file).read_bytes())
    inserts = (line for line in contents(old)[1] if line.startswith("INSERT"))
    rows = {re.sub(r'"box":(\[.*?\]),(.*)}', r'\2,"boxes":[\1]}', line) for line in inserts}  # which may now be several
    opened(old.parent)
    opened(new.parent)
    assert schema(old) == schema(new) and rows and rows < set(contents(old)[1])

    with contextlib.closing(sqlite3.connect(old)) as database:
        database.execute(f"PRAGMA user_version = {schema(new)[0] + 1}")
    newer = old.read_bytes()
    with pytest.raises(OffnormError, match="from a newer offnorm"):
        opened(old.parent)
    assert old.read_bytes() == newer
