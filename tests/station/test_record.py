"""The record of parts, its export, and the kept rejects."""

import contextlib
import datetime
import shutil
import signal
import sqlite3

import pytest

from offnorm import OffnormError
from offnorm.runtime.station import export, record
from offnorm.runtime.station.operator.shifts import Shift
from offnorm.runtime.station.parts import Result, Verdict, View
from tests import lines, support
from tests.station import rig
from tests.station.rig import BAD, GOOD, UNINSPECTED, Rig


def result(number, time, *verdicts):
    views = [View(f"camera {place}", Verdict(one), "=why", 5.0 + place, 4.0, "m") for place, one in enumerate(verdicts)]
    return Result(number, number, record.time_text(datetime.datetime.fromisoformat(time)), "=cap", views)


def test_a_part_in_hand_has_a_row_and_a_restart_fails_it(tmp_path):
    with Rig(rig.write_station(tmp_path, [3, 0])) as line:
        assert line.plc.inspect(1) == [BAD]
        with lines.held_up(line.model) as (entered, go_on):
            line.plc.ask(2)
            assert entered.wait(60)
            (tmp_path / "killed").mkdir()
            for name in (record.FILE, f"{record.FILE}-wal"):  # as a kill leaves them
                shutil.copy(line.out / name, tmp_path / "killed")
            go_on.set()
    assert [one.verdict for one in line.results()] == [BAD, GOOD]
    record.Record(str(tmp_path / "killed")).close()
    found = [(one.number, one.verdict, one.failure) for one in record.read(str(tmp_path / "killed"))]
    assert found == [(1, BAD, ""), (2, UNINSPECTED, record.INTERRUPTED)]


def test_a_locked_or_deleted_record_loses_no_row_and_passes_no_part_unrecorded(tmp_path):
    with Rig(rig.write_station(tmp_path, [0] * 5)) as line:
        assert line.plc.inspect(1) == [GOOD]
        with contextlib.closing(sqlite3.connect(line.out / record.FILE)) as other:
            other.execute("BEGIN IMMEDIATE")
            assert line.plc.inspect(2) == [UNINSPECTED] and not line.has_heartbeat()
        line.ready()
        assert line.plc.inspect(3) == [GOOD]
        for path in line.out.glob(f"{record.FILE}*"):
            path.unlink()
        line.ready()
        assert line.plc.inspect(4) == [GOOD]
        assert [one.verdict for one in line.results()] == [GOOD, UNINSPECTED, GOOD, GOOD]
    assert len(line.results()) == 4


def test_rejects_stay_within_the_quota_and_every_row_stays(tmp_path):
    with Rig(rig.write_station(tmp_path, [3] * 20, quota=0.012)) as line:
        assert line.plc.inspect(*range(1, 21)) == [BAD] * 20
    kept = line.out / "rejects/top"
    assert 6000 < sum(path.stat().st_size for path in kept.rglob("*.*") if path.name[0] != ".") <= 12_000
    is_there = [(line.out / one.views[0].image).is_file() for one in line.results()]
    assert len(is_there) == 20 and is_there == sorted(is_there) and is_there[-1] and not is_there[0]


def test_the_export_has_a_row_for_each_part_or_camera_and_no_formula(tmp_path):
    parts, target = record.Record(str(tmp_path)), tmp_path / "parts.csv"
    for number in range(1, record.ROWS_AT_ONCE + 1):
        parts.save(result(number, "2030-01-30T10:00", GOOD, GOOD))
    parts.save(result(501, "2030-01-31T14:00", BAD, GOOD))

    def exported(since=None, by_camera=False):
        count = export.write_csv(str(tmp_path), str(target), since, by_camera)
        rows = support.rows(target)
        assert count == len(rows)
        return rows

    assert [int(row["part"]) for row in exported()] == list(range(1, 502))
    (row,) = exported("2030-01-31")
    assert (row["verdict"], row["rejected_by"], row["score"], row["product"]) == ("bad", "camera 0", "5.0", "'=cap")
    rows = exported("2030-01-31 14:00", by_camera=True)
    assert [(row["verdict"], row["camera_verdict"]) for row in rows] == [("bad", "bad"), ("bad", "good")]
    assert exported("2030-01-31T14:01") == []
    with pytest.raises(OffnormError, match=r"--since 31\.1\.2030 is not a time"):
        exported("31.1.2030")
    target.write_text("my notes")
    with pytest.raises(OffnormError, match="is not an export"):
        exported()
    assert target.read_text() == "my notes"
    parts.close()
    (tmp_path / record.FILE).write_bytes(b"no database" * 100)
    with pytest.raises(OffnormError, match="is damaged"):
        record.Record(str(tmp_path))


def test_a_shift_goes_on_from_the_record_over_midnight_and_then_starts_anew(tmp_path):
    now = [datetime.datetime(2030, 1, 31, 5, 59)]
    with contextlib.closing(record.Record(str(tmp_path))) as parts:
        for number, time in enumerate(["2030-01-30T21:59", "2030-01-30T22:00", "2030-01-31T01:00"], 1):
            parts.save(result(number, time, GOOD))
        shift = Shift([datetime.time(22), datetime.time(6)], parts, lambda: now[0])
    shift.add(result(4, "2030-01-31T05:59", BAD))
    assert shift.so_far() == (datetime.datetime(2030, 1, 30, 22), {GOOD: 2, BAD: 1})
    now[0] = datetime.datetime(2030, 1, 31, 6, 0)
    shift.add(result(5, "2030-01-31T05:59:59", GOOD))
    shift.add(result(6, "2030-01-31T06:00", BAD))
    assert shift.so_far() == (now[0], {BAD: 1})


@pytest.mark.thorough
def test_the_command_stops_in_good_order_and_a_second_one_is_refused(tmp_path):
    file = rig.write_station(tmp_path, [3])
    with rig.command(file) as (process, plc, _):
        with pytest.raises(OffnormError, match="already running"):
            Rig(file).__enter__()
        plc.ask(1)
        process.send_signal(signal.SIGTERM)
        assert process.communicate() == ("Stopped.\n", "") and process.returncode == 0
    (found,) = record.read(str(tmp_path / "results"))
    assert found.verdict == BAD and (tmp_path / "results" / found.views[0].image).is_file()
