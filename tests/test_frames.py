"""`watch` accounts for every frame: those that are overwritten, deleted, frozen or written in stages."""

# ruff: noqa: F811

import contextlib
import os
import shutil
import sqlite3
import stat
import subprocess
import sys
import time

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from offnorm.base import access, digests
from offnorm.runtime.line import frames, frozen, kept, ledger, spool
from tests import lines, support
from tests.lines import Line, line, red  # noqa: F401
from tests.red_model import file, part

with_inotify = pytest.mark.skipif(sys.platform != "linux", reason="needs events for closed files")
BMP_HEADER = 54


def bad(number, kind="PNG"):
    """It scores 12 + `number`."""
    return file(number, spot=2, red=120 + 10 * number, kind=kind)


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def spooled(folder):
    return list((folder / spool.FOLDER).glob(f"*{spool.SUFFIX}"))


def test_frames_that_are_overwritten_during_a_backlog_are_scored_even_after_a_kill(line):
    for number in range(6):
        (line.camera / "live.png").write_bytes(bad(number))
        line.take()
    if not lines.WINDOWS:
        assert {mode_of(path) for path in spooled(line.out)} == {0o600} and mode_of(line.out / spool.FOLDER) == 0o700
    line.restart()
    assert line.after(1) == line.after(60) == [("live.png", 12 + number) for number in range(6)]
    assert not spooled(line.out)


def test_on_a_share_a_new_name_without_a_number_is_read_ahead_of_a_backlog(line):
    line.take()
    for name in ("001.png", "002.png", "live.png"):
        (line.camera / name).write_bytes(bad(len(name)))
    line.watch.lister.look()
    line.now += 1
    line.watch.inbox.take_due()
    assert list(line.watch.inbox.seen) == ["live.png"]


def test_a_full_spool_leaves_the_backlog_in_the_folder_and_takes_the_live_frames(line, monkeypatch):
    monkeypatch.setattr(spool, "DISK_BYTES", 12 * spool.ENTRY_BYTES)
    (line.camera / "live.png").write_bytes(bad(0))
    line.after(1)
    for number in range(20):
        (line.camera / f"{number:02d}.png").write_bytes(file(number))
    line.take()
    assert len(spooled(line.out)) < 6
    (line.camera / "19.png").unlink()
    (line.camera / "live.png").write_bytes(bad(1))
    line.take()
    (line.camera / "live.png").write_bytes(bad(2))
    for _ in range(8):
        rows = line.after(1)
    assert [score for name, score in rows if name == "live.png"] == [12, 13, 14]
    assert len(rows) == 23 and dict(rows)["19.png"] == frames.VANISHED


def test_a_file_that_vanishes_unread_is_rejected_and_one_that_was_read_is_scored(line):
    (line.camera / "read.png").write_bytes(bad(0))
    line.take()
    for name in ("unread.png", "notes.txt"):
        (line.camera / name).write_bytes(bad(1))
    line.watch.lister.look()
    for name in ("read.png", "unread.png", "notes.txt"):
        (line.camera / name).unlink()
    assert line.after(1) == line.after(60) == [("read.png", 12), ("unread.png", frames.VANISHED)]


def test_frozen_frames_are_told_by_their_pixels_for_each_camera_and_across_a_restart(line):
    def save(name, seed):
        stamped = PngImagePlugin.PngInfo()
        stamped.add_text("time", name)
        Image.fromarray(part(seed)).save(line.camera / name, pnginfo=stamped)
        return line.after(1)[-1][1] == frozen.REASON

    assert [save("cam1_0001.png", 0), save("cam2_0001.png", 1), save("cam2_0002.png", 2)] == [False] * 3
    line.restart()
    assert [save("cam1_0002.png", 0), save("cam1_0003.png", 3), save("other.png", 3)] == [True, False, True]


def test_on_a_share_a_name_that_keeps_getting_the_same_bytes_is_frozen(line):
    image = line.camera / "live.png"
    for second in range(4):
        image.write_bytes(bad(0))
        os.utime(image, (1, 100 + second))
        rows = line.after(1)
    assert rows == [("live.png", 12), *[("live.png", frozen.REASON)] * 2]


def test_a_touch_a_rename_and_a_restart_are_no_new_frames(line):
    image = line.camera / "a.png"
    image.write_bytes(bad(0))
    line.after(1)
    for second in range(1 if lines.WINDOWS else 3):  # there, more look like a frozen camera
        os.utime(image, (second, second))
        line.after(1)
    image = image.rename(line.camera / "b.png")
    line.after(1)
    image.rename(line.camera / "c.png").chmod(0o600)
    line.restart()
    assert line.after(60) == [("a.png", 12)]


def test_a_frame_that_is_renamed_to_make_way_for_the_next_is_scored_once(line):
    image = line.camera / "live.png"
    for number in range(3):
        if number:
            image.replace(line.camera / "previous.png")
        image.write_bytes(bad(number))
        os.utime(image, (0, 10 - number))  # so that the new one is read first
        line.after(1)
    assert line.after(60) == [("live.png", 12), ("live.png", 13), ("live.png", 14)]


@pytest.mark.parametrize("has_coarse_times", [False, True])
def test_a_bmp_of_the_same_size_and_time_is_a_new_frame(has_coarse_times, line, monkeypatch):
    if has_coarse_times:
        exact = frames.Stamp.of
        monkeypatch.setattr(frames.Stamp, "of", lambda path: (one := exact(path)) and one._replace(touched=0))
    for number in range(3):
        (line.camera / "live.bmp").write_bytes(bad(number, "BMP"))
        os.utime(line.camera / "live.bmp", (5, 5))
        line.after(1), line.after(1)
    assert line.after(60) == [("live.bmp", 12), ("live.bmp", 13), ("live.bmp", 14)]


@pytest.mark.parametrize("kind", ["BMP", "TIFF", "PPM", "PNG", "JPEG"])
@pytest.mark.parametrize("shares", [(0, 0.1, 0.6, 0.98), (0.5,)])
def test_a_file_that_is_allocated_before_it_is_filled_is_scored_once_and_whole(kind, shares, line):
    data, image = bad(3, kind), line.camera / f"a.{kind}"
    for share in shares:
        image.write_bytes(data[: int(share * len(data))].ljust(len(data), b"\0"))
        assert line.after(20) == []
    image.write_bytes(data)
    assert line.after(1) == line.after(60) == [(image.name, line.inspector.models.model.predict(data)[0].score)]


def test_a_bmp_that_is_never_filled_is_rejected_and_black_pictures_are_not_held_up(line):
    (line.camera / "blank.bmp").write_bytes(bad(0, "BMP")[:BMP_HEADER].ljust(len(bad(0, "BMP")), b"\0"))
    on_black = np.pad(part(spot=1), ((8, 8), (8, 8), (0, 0)))
    (line.camera / "on black.bmp").write_bytes(support.encoded(on_black, "BMP"))
    (line.camera / "bar 1.bmp").write_bytes(support.encoded(np.pad(part(1, 1), ((4, 0), (0, 0), (0, 0))), "BMP"))
    assert line.after(1) == [("on black.bmp", 20)]
    found = dict(line.after(30))
    assert "never filled" in found["blank.bmp"] and found["bar 1.bmp"] == 20
    (line.camera / "bar 2.bmp").write_bytes(support.encoded(np.pad(part(2, 1), ((4, 0), (0, 0), (0, 0))), "BMP"))
    assert line.after(1)[3:] == [("bar 2.bmp", 20)]


def test_a_frame_of_another_kind_is_rejected_at_once_and_a_note_is_in_its_row(line):
    (line.camera / "a.png").write_bytes(support.encoded(part()[..., 1]))
    (line.camera / "b.png").write_bytes(file(side=64))
    assert "grey" in line.after(1)[0][1]
    grey, large = support.rows(line.out / "predictions.csv")
    assert (line.out / grey["map"]).exists() and "64" in large["note"] and not large["error"]


def test_a_frame_that_is_overwritten_before_it_is_whole_is_rejected(line):
    (line.camera / "live.png").write_bytes(bad(0)[:-200])
    line.after(1)
    (line.camera / "live.png").write_bytes(bad(1))
    (_, error), whole = line.after(1)
    assert "cut off" in error and whole == ("live.png", 13)


@pytest.mark.parametrize("fault", ["locked", "deleted", "folder gone"])
def test_a_ledger_out_of_reach_is_waited_out_and_no_frame_is_lost(fault, red, tmp_path, monkeypatch):
    if lines.WINDOWS and fault != "locked":
        pytest.skip("Windows lets nobody delete or move an open ledger")
    monkeypatch.setattr(ledger, "BUSY_S", 0.01)
    line = Line(red, tmp_path)
    (line.camera / "a.png").write_bytes(bad(0))
    line.after(1)
    with contextlib.ExitStack() as outage, support.messages() as said:
        if fault == "locked":
            outage.enter_context(contextlib.closing(sqlite3.connect(line.out / ledger.FILE))).execute("BEGIN EXCLUSIVE")
        elif fault == "deleted":
            (line.out / ledger.FILE).unlink()
        else:
            outage.callback(line.out.rename(tmp_path / "away").rename, line.out)
        for number in (1, 2):
            (line.camera / "live.png").write_bytes(bad(number))
            line.after(1)
    assert sum("Waiting" in one or "restored" in one for one in said) == 1
    assert line.after(1) == [("a.png", 12), ("live.png", 13), ("live.png", 14)]
    line.restart()
    assert len(line.after(60)) == 3


def test_the_first_releases_ledger_and_tables_go_on_with_nothing_scored_again(red, tmp_path):
    out, image = tmp_path / "camera/out", tmp_path / "camera/a.png"
    out.mkdir(parents=True)
    image.write_bytes(bad(0))
    header, row = "path,score,p_value,is_anomaly,map,error,product,answer,time,model\n", ",12.0,0.01,true,,,,,t,first\n"
    table = f'{header}"/line\nbreak.png"{row}'
    (out / "predictions.csv").write_text(table + str(image)[:9], newline="")  # killed while it wrote a row
    with contextlib.closing(sqlite3.connect(out / ledger.FILE)) as old, old:
        old.executescript("""
            CREATE TABLE files (name BLOB PRIMARY KEY, size INTEGER, changed INTEGER, digest TEXT) WITHOUT ROWID;
            CREATE TABLE unwritten (name TEXT PRIMARY KEY, start INTEGER, lines BLOB);
            CREATE TABLE total AS SELECT 2 AS images;
            PRAGMA user_version = 1;""")
        stamp = image.stat().st_size, image.stat().st_mtime_ns
        old.execute("INSERT INTO files VALUES (?, ?, ?, ?)", [b"a.png", *stamp, digests.key_of(bad(0), length=32)])
        old.execute("INSERT INTO unwritten VALUES ('predictions.csv', ?, ?)", [len(table), f"{image}{row}".encode()])
    (tmp_path / "camera/b.png").write_bytes(bad(1))
    assert Line(red, tmp_path).after(60) == [("line\nbreak.png", 12), ("a.png", 12), ("b.png", 13)]
    assert all(None not in row and row["note"] == "" for row in support.rows(out / "predictions.csv"))
    assert os.listdir(out / "maps") == ["000002-b.npy"]


def test_maps_and_overlays_stay_within_the_quota_across_restarts(red, tmp_path):
    line = Line(red, tmp_path, quota=30_000)
    for number in range(12):
        (line.camera / f"{number}.png").write_bytes(file(number))
        line.after(1)
        assert 0 < sum(path.stat().st_size for path in line.out.glob("[mo]*/*")) <= 30_000
        if number == 6:
            line.restart()
    assert (line.out / support.rows(line.out / "predictions.csv")[-1]["map"]).exists()
    assert not (line.out / "maps/000000-0.npy").exists()


@lines.with_modes
def test_copies_are_no_more_readable_than_their_sources_and_rejections_are_kept(red, tmp_path):
    with kept.opened(str(tmp_path / "kept"), 10**6) as store:
        line = Line(red, tmp_path, kept=store)
        (line.camera / "closed").mkdir(0o700)
        sources = {"open.png": 0o644, "own.png": 0o600, "group.png": 0o640, "closed/inner.png": 0o644}
        for number, (name, mode) in enumerate(sources.items()):
            (line.camera / name).write_bytes(bad(number))
            (line.camera / name).chmod(mode)
            line.after(1)
        (line.camera / "cut.png").write_bytes(bad(0)[:99])
        for number in range(3):
            (line.camera / f"frozen{number}.png").write_bytes(bad(3))
        line.after(31)
    (tmp_path / "new").touch()
    for stem, widest in {"open": 0o666, "own": 0o600, "group": 0o660, "inner": 0o600}.items():
        copies = list(tmp_path.rglob(f"*-{stem}.*"))
        assert len(copies) == 3 and {mode_of(path) for path in copies} == {widest & mode_of(tmp_path / "new")}
    assert {mode_of(path) for path in tmp_path.glob("kept/*.csv")} == {access.PRIVATE}
    rejected = [row for row in support.rows(tmp_path / "kept/predictions.csv") if row["error"]]
    assert sorted(row["path"].split("-")[1] for row in rejected) == ["cut.png", "frozen0.png"]
    assert all(row["is_anomaly"] == "true" for row in rejected)


@with_inotify
def test_events_account_for_frames_that_came_and_went_while_the_process_stood_still(red, tmp_path):
    with lines.command(red, tmp_path) as watch:
        with watch.stalled():
            for number in range(4):
                (watch.camera / "live.png").write_bytes(bad(number))
                (watch.camera / "next.tmp").write_bytes(bad(number + 4))
                (watch.camera / "next.tmp").rename(watch.camera / "placed.png")
            for data in (bytes(len(bad(8, "BMP"))), bad(8, "BMP")):
                (watch.camera / "0001.bmp").write_bytes(data)
            (watch.camera / "gone.png").write_bytes(bad(9))
            (watch.camera / "gone.png").unlink()
        watch.rows(10)
        lost = [(name, frames.OVERWRITTEN) for name in ("live.png", "placed.png") for _ in range(3)]
        expected = [*lost, ("live.png", 15), ("placed.png", 19), ("0001.bmp", 20), ("gone.png", frames.VANISHED)]
        assert sorted(watch.all_rows(), key=str) == sorted(expected, key=str)


@with_inotify
def test_events_tell_a_frozen_camera_from_a_touch_or_a_rename(red, tmp_path):
    with lines.command(red, tmp_path, "--settle", 0.05) as watch:
        image = watch.camera / "lot/live.png"
        image.parent.mkdir()
        image.write_bytes(bad(0))
        watch.rows(1)
        image.write_bytes(bad(0))
        watch.rows(2)
        os.replace(shutil.copy2(image, tmp_path / "elsewhere.png"), image)
        watch.rows(3)
        for change in (
            lambda: subprocess.run(["touch", image], check=True),
            lambda: image.rename(tmp_path / "elsewhere.png").rename(image),
            lambda: image.rename(image.with_name("renamed.png")),
            lambda: image.parent.rename(watch.camera / "done"),
        ):
            change()
            time.sleep(0.2)
        assert watch.all_rows() == [("live.png", 12), *[("live.png", frozen.REASON)] * 2]


@with_inotify
def test_writers_that_pause_get_one_row_for_each_frame(red, tmp_path):
    def write(target, data, pieces=3):
        target.seek(0)
        for piece in np.array_split(np.frombuffer(data, np.uint8), pieces):
            target.write(piece)
            time.sleep(0.2)

    with lines.command(red, tmp_path, "--settle", 0.05) as watch:
        with open(watch.camera / "live.bmp", "wb", buffering=0) as held_open:
            held_open.truncate(len(bad(0, "BMP")))
            write(held_open, bad(0, "BMP"))
            write(held_open, bad(1, "BMP"))
            assert watch.rows(2) == [("live.bmp", 12), ("live.bmp", 13)]
        for piece in np.array_split(np.frombuffer(bad(2), np.uint8), 3):
            with open(watch.camera / "appended.png", "ab") as reopened:
                reopened.write(piece)
            time.sleep(0.2)
        assert watch.all_rows()[2:] == [("appended.png", 14)]


@with_inotify
def test_an_overflow_of_events_gets_a_row_and_the_files_that_remain_are_found(red, tmp_path):
    with open("/proc/sys/fs/inotify/max_queued_events") as setting:
        room = int(setting.read())
    with lines.command(red, tmp_path, "--settle", 0.05) as watch:
        (watch.camera / "live.png").write_bytes(bad(0))
        watch.rows(1)
        with watch.stalled():
            for _ in range(room // 2 + 1):
                with open(watch.camera / "log.tmp", "a") as log:
                    log.write("two events")
            (watch.camera / "live.png").write_bytes(bad(1))
            (watch.camera / "new.png").write_bytes(bad(2))
        assert sorted(watch.rows(4)) == [("", frames.EVENTS_LOST), ("live.png", 12), ("live.png", 13), ("new.png", 14)]
