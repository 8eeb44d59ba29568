"""What only Windows does to the light runtime. `make test-windows` runs these under Wine."""

# ruff: noqa: F811

import contextlib
import os
import shutil
import subprocess
import sys
import threading

import pytest

from offnorm.base import files, windows
from offnorm.runtime.line import frames, kept, ledger
from offnorm.runtime.line.latest import Latest
from offnorm.runtime.model.onnx_model import load
from offnorm.runtime.model.options import Options
from tests import lines, red_model, support
from tests.lines import Line, line, red  # noqa: F401
from tests.red_model import file

pytestmark = pytest.mark.skipif(not lines.WINDOWS, reason="needs Windows")
NOTHING, READING = 0, 1  # what others may do with an open file
# Wine cannot send Ctrl-Break, so the process raises the signal that Windows makes of it.
BREAK_ON_A_CUE = """
import os, signal, sys, threading, time
from offnorm_runtime.runtime import cli
def press():
    while not os.path.exists("cue"):
        time.sleep(0.05)
    signal.raise_signal(signal.SIGBREAK)
threading.Thread(target=press, daemon=True).start()
sys.exit(cli.main())
"""


@contextlib.contextmanager
def held(path, allowing):
    """As a camera holds a file that it writes, or Excel a table."""
    import _winapi

    access = _winapi.GENERIC_READ | _winapi.GENERIC_WRITE
    handle = _winapi.CreateFile(str(path), access, allowing, 0, _winapi.OPEN_EXISTING, 0, 0)
    try:
        yield
    finally:
        _winapi.CloseHandle(handle)


def installed(*args, cwd):
    """The package that `pip install ./runtime` makes."""
    command = [sys.executable, "-m", "offnorm_runtime", *map(str, args)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", cwd=cwd, timeout=300)


def on_a_share(path):
    return type(path)(f"//localhost/{path.drive[0]}$", *path.parts[1:])


@pytest.mark.parametrize("name", ["learned", "products"])
def test_a_real_export_gives_the_results_that_it_gave_on_linux(name, tmp_path):
    for archive in support.ROOT.glob("tests/released/a1e3b4c/*.tar.xz"):
        shutil.unpack_archive(archive, tmp_path, filter="data")
    before = support.rows(tmp_path / "predicted/onnx" / name / "predictions.csv")
    images = [os.path.normpath(row["path"].removeprefix("/tmp/offnorm-release/")) for row in before]
    result = installed("predict", rf"onnx\{name}", *images, "--out", "now", "--maps", "--overlays", cwd=tmp_path)
    assert "Flagged" in result.stdout, result.stderr
    now = support.rows(tmp_path / "now/predictions.csv")
    assert [float(row["score"]) for row in now] == pytest.approx(
        [float(row["score"]) for row in before], abs=2e-3, rel=1e-4
    )
    for row, old in zip(now, before, strict=True):
        assert row["is_anomaly"] == ("true" if row["error"] else old["is_anomaly"])
        assert row.get("product") == old.get("product") and (tmp_path / "now" / row["map"]).exists()


def test_long_paths_and_names_in_any_script(tmp_path):
    folder = tmp_path / "検査 ä".ljust(240 - len(str(tmp_path)), "x")  # Wine cannot resolve a longer folder
    good, bad = (f"{word * 20}.png" for word in ("良品", "不良"))
    red_model.write(tmp_path / "model").rename(tmp_path / "модель")
    files.write(str(folder / good), file(spot=1))
    files.write(str(folder / bad), b"no image")
    result = installed("predict", "модель", folder, "--out", folder / "結果", "--overlays", cwd=tmp_path)
    support.one_message(result, bad)
    assert dict(lines.results(folder / "結果"))[good] == 20


def test_predict_names_a_table_that_is_open_elsewhere_and_loses_nothing(red, tmp_path):
    (tmp_path / "a.png").write_bytes(file(spot=1))
    command = ["predict", red, "a.png", "--out", "out"]
    assert installed(*command, cwd=tmp_path).returncode == 0
    (tmp_path / "a.png").write_bytes(file(spot=1, red=150))
    with held(tmp_path / "out/predictions.csv", READING):
        support.one_message(installed(*command, cwd=tmp_path), "predictions.csv", "Close")
    assert "scored earlier" in installed(*command, cwd=tmp_path).stdout
    assert lines.results(tmp_path / "out") == [("a.png", 15)]


def test_a_camera_may_rename_and_delete_a_file_that_is_being_read(tmp_path):
    (tmp_path / "a.png").write_bytes(b"frame")
    with files.opened(str(tmp_path / "a.png")) as reading:
        (tmp_path / "a.png").rename(tmp_path / "b.png").unlink()
        assert reading.read() == b"frame"
    with pytest.raises(FileNotFoundError, match=r"b\.png"):
        files.read(str(tmp_path / "b.png"))


def test_a_file_that_a_virus_scanner_holds_is_replaced_after_it(tmp_path, monkeypatch):
    (tmp_path / "a").write_text("old")
    with contextlib.ExitStack() as scanner:
        scanner.enter_context(held(tmp_path / "a", READING))
        monkeypatch.setattr(windows.time, "sleep", lambda _: scanner.close())
        files.write(str(tmp_path / "a"), "new")
    assert (tmp_path / "a").read_text() == "new"


def test_watch_waits_for_a_frame_or_a_table_that_is_locked(line):
    (line.camera / "a.png").write_bytes(file(1, spot=1))
    with held(line.camera / "a.png", NOTHING):
        assert line.after(5) == []
    line.after(1)
    assert line.after(1) == [("a.png", 20)]
    (line.camera / "b.png").write_bytes(file(2, spot=1))
    with held(line.out / "predictions.csv", READING), support.messages() as said:
        line.after(1)
    assert sum("Waiting" in one and "predictions.csv" in one for one in said) == 1
    assert line.after(1) == [("a.png", 20), ("b.png", 20)]
    (line.camera / "c.png").write_bytes(file(3))
    with held(line.camera / "c.png", NOTHING):
        assert "cannot be read" in dict(line.after(31))["c.png"]


def test_a_picture_that_is_open_in_a_viewer_does_not_stop_the_later_ones(red, tmp_path):
    with kept.opened(str(tmp_path / "kept"), 15_000) as store, contextlib.ExitStack() as viewer:
        line = Line(red, tmp_path, quota=30_000, kept=store)
        for number in range(12):
            (line.camera / f"{number}.png").write_bytes(file(number, spot=1))
            line.after(1)
            for path in [] if number else [*line.out.glob("overlays/*"), *tmp_path.glob("kept/images/*")]:
                viewer.enter_context(held(path, READING))
    assert (line.out / "overlays/000011-11.png").exists() and list(tmp_path.glob("kept/images/*-11.png"))


def test_a_new_model_that_was_locked_is_taken_up_once_it_is_free(tmp_path):
    red_model.write(tmp_path / "1")
    models = Latest(str(tmp_path), Options())
    with held(red_model.write(tmp_path / "2", "second") / "model.onnx", NOTHING):
        models.look(), models.look()
    assert models.model.card.id == "first"
    models.look(), models.look()
    assert (models.model.card.id, models.problem) == ("second", "")


def test_a_model_in_use_can_be_deleted(tmp_path):
    model = load(red_model.write(tmp_path / "1"))
    files.remove(str(tmp_path / "1"))
    assert model.predict(file(spot=1))[0].score == 20


def test_watch_goes_on_after_a_restart_with_its_results_on_a_share(red, tmp_path):
    line = Line(red, on_a_share(tmp_path))
    (line.camera / "a.png").write_bytes(file(spot=1))
    line.after(1)
    line.restart()
    assert line.after(60) == [("a.png", 20)] and (tmp_path / "camera/out" / ledger.FILE).exists()


def test_dropped_events_get_a_row(line, monkeypatch):
    from watchdog.observers import read_directory_changes

    real, has_overflowed = read_directory_changes.read_events, threading.Event()

    def overflow_once(*args, **options):
        return real(*args, **options) if has_overflowed.is_set() else has_overflowed.set() or []

    monkeypatch.setattr(read_directory_changes, "read_events", overflow_once)
    line.watch.events.follow()
    lines.until(lambda: line.after(1))
    line.watch.events.close()
    assert line.after(1) == [("", frames.EVENTS_LOST)]


def test_watch_follows_events_takes_up_a_new_model_and_stops_on_ctrl_c(tmp_path):
    red_model.write(tmp_path / "models/1")
    with lines.command(tmp_path / "models", tmp_path, "--settle", 0.05, "--overlays") as watch:
        (watch.camera / "lot 1").mkdir()
        (watch.camera / "lot 1/a.png").write_bytes(file(1, spot=1))
        watch.rows(1)
        second = installed("watch", "models", "camera", "--out", "OUT", cwd=tmp_path)
        support.one_message(second, "already running")
        red_model.write(tmp_path / "models/2", "second", 5.0)
        assert any("Now scoring" in said for said in watch.process.stdout)
        for count in (2, 3):
            (watch.camera / "next.tmp").write_bytes(file(count, spot=1))
            (watch.camera / "next.tmp").replace(watch.camera / "live.png")
            watch.rows(count)
        assert watch.all_rows() == [("a.png", 20), ("live.png", 40), ("live.png", 40)]
        lines.ask_to_stop(watch.process)
        assert watch.process.wait(30) == 0 and "Stopped." in watch.process.stdout.read()


def test_a_folder_in_another_case_is_the_same_folder(red, tmp_path):
    (tmp_path / "camera").mkdir()
    support.one_message(installed("watch", red, "camera", "--out", "CAMERA", cwd=tmp_path), "different folders")


@pytest.mark.parametrize("arguments", [["serve", "--port", "0"], ["watch", "camera", "--out", "out"]])
def test_ctrl_break_stops_it_in_good_order(arguments, red, tmp_path):
    (tmp_path / "camera").mkdir()
    command = [sys.executable, "-c", BREAK_ON_A_CUE, arguments[0], red, *arguments[1:]]
    with subprocess.Popen(command, cwd=tmp_path, text=True, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            (tmp_path / "cue").touch()
            assert process.wait(60) == 0 and "Stopped." in process.stdout.read()
        finally:
            process.kill()


def test_watch_goes_on_when_nobody_reads_its_output(red, tmp_path):
    with lines.command(red, tmp_path, "--settle", 0.05) as watch:
        watch.process.stdout.close()
        watch.process.stderr.close()
        (watch.camera / "a.png").write_bytes(file(spot=1))
        assert watch.all_rows() == [("a.png", 20)]


def test_it_runs_without_a_console_as_a_scheduled_task_does(red, tmp_path):
    (tmp_path / "a.png").write_bytes(file(spot=1))
    windowless = os.path.join(os.path.dirname(sys.executable), "pythonw.exe")
    command = [windowless, "-m", "offnorm_runtime", "predict", red, "a.png", "--out", "out"]
    assert subprocess.run(command, cwd=tmp_path, creationflags=subprocess.DETACHED_PROCESS).returncode == 0
    assert lines.results(tmp_path / "out") == [("a.png", 20)]
