"""`watch`, and the folder of kept images."""

# ruff: noqa: F811

import contextlib
import os
import subprocess

import pytest

from offnorm import OffnormError
from offnorm.base import files
from offnorm.runtime.datasets import manifest
from offnorm.runtime.line import kept
from offnorm.runtime.model.onnx_model import load
from tests import lines, red_model, support
from tests.lines import line, red  # noqa: F401
from tests.red_model import file


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "BMP", "TIFF", "WEBP"])
def test_a_file_that_is_still_being_written_is_scored_once_whole(kind, line, red):
    data, path = file(spot=8, kind=kind), line.camera / f"a.{kind}"
    for size in (0, 10, len(data) // 2, len(data) - 40):
        path.write_bytes(data[:size])
        assert line.after(20) == []
    path.write_bytes(data)
    assert line.after(0.5) == []
    assert line.after(0.5) == line.after(100) == [(path.name, load(red).predict(data)[0].score)]


def test_a_jpeg_that_got_its_size_first_is_waited_for(line):
    data = file(spot=8, kind="JPEG")
    (line.camera / "a.jpg").write_bytes(data[:-50] + bytes(50))
    assert line.after(20) == []


def test_what_counts_as_a_new_image(line):
    (line.camera / "lot 2").mkdir()
    (line.camera / "lot 2/a.png.part").write_bytes(file(spot=1))
    (line.camera / "notes.txt").write_text("no image")
    (line.camera / "cut.png").write_bytes(file()[:99])
    assert line.after(29) == []
    ((name, error),) = line.after(1)
    assert name == "cut.png" and "damaged" in error
    image = (line.camera / "lot 2/a.png.part").rename(line.camera / "lot 2/a.png")
    assert line.after(1)[1:] == [("a.png", 20)]
    os.utime(image, (5, 5))
    line.restart()
    assert line.after(60)[1:] == line.after(60)[1:] == [("a.png", 20)]
    image.write_bytes(file(spot=1, red=150))
    assert line.after(1)[1:] == [("a.png", 20), ("a.png", 15)]
    assert sorted(os.listdir(line.out / "overlays")) == ["000001-a.png", "000002-a.png"]


@pytest.mark.parametrize("written", [0, 15, 10_000])
def test_a_kill_after_the_commit_leaves_one_row(written, line, monkeypatch):
    (line.camera / "a.png").write_bytes(file(spot=1))
    line.after(0)
    table, add = line.out / "predictions.csv", line.watch.ledger.add

    def add_and_die(key, frame, pixels, added):
        add(key, frame, pixels, added)
        table.write_bytes(table.read_bytes() + added[0]["predictions.csv"][:written])
        raise SystemExit

    monkeypatch.setattr(line.watch.ledger, "add", add_and_die)
    with pytest.raises(SystemExit):
        line.after(1)
    line.restart()
    assert line.after(5) == [("a.png", 20)] and len(support.rows(line.out / "regions.csv")) == 1


def test_a_table_may_be_taken_away_or_be_out_of_reach(line):
    (line.camera / "a.png").write_bytes(file(spot=1))
    line.after(1)
    (line.camera / "b.png").write_bytes(file(spot=2))
    (line.out / "predictions.csv").rename(line.out / "monday.csv")
    (line.out / "predictions.csv").mkdir()
    with support.messages() as said:
        for line.now in (2, 4, 6):
            line.step()
    assert len(said) == 1 and "Waiting" in said[0]
    (line.out / "predictions.csv").rmdir()
    assert line.after(1) == [("b.png", 20)]


def test_drift_is_warned_of_once(line):
    for seed in range(30):
        (line.camera / f"{seed}.png").write_bytes(support.encoded(red_model.part(seed) // 2))
    with support.messages() as said:
        line.after(1)
    assert len(said) == 1 and "darker" in said[0]


def test_the_command_scores_each_image_once_through_kills(red, tmp_path):
    camera, table, names = tmp_path / "camera", tmp_path / "out/predictions.csv", []
    camera.mkdir()

    def scored():
        return table.read_text().count("\n") - 1 if table.exists() else 0

    for stop, goal in ((subprocess.Popen.kill, 5), (subprocess.Popen.kill, 50), (lines.ask_to_stop, 120)):
        for number in range(len(names), len(names) + 40):
            names.append(f"{number:03d}.png")
            (camera / names[-1]).write_bytes(file(number, spot=number % 2))
        options = ["--out", table.parent, "--keep", tmp_path / "kept", "--settle", 0.01]
        with red_model.start("watch", red, camera, *options) as process:
            try:
                support.wait_for(lambda goal=goal: scored() >= goal, process, 60)
            finally:
                stop(process)
    assert process.returncode == 0
    assert sorted(row["path"] for row in support.rows(table)) == [(camera / name).as_posix() for name in names]
    for flagged in ("out/regions.csv", "kept/predictions.csv", "kept/regions.csv"):
        assert sorted(row["path"][-7:] for row in support.rows(tmp_path / flagged)) == names[1::2]


def test_kept_images_stay_within_the_quota_across_restarts(red, tmp_path):
    model, folder, quota = load(red), tmp_path / "kept", 20_000
    for first in (0, 15):
        with kept.opened(str(folder), quota) as store:
            for number in range(first, first + 15):
                data = file(number, spot=2)
                store.add(data, f"../=lot,{number}.png", model.predict(data)[0], "first")
                assert sum(path.stat().st_size for path in folder.rglob("*.*[gv]")) <= quota
        with open(folder / "predictions.csv", "a") as table:  # as a kill would leave them
            table.write("images/0123456789abcdef-cut.png,20.")
        (folder / "images/0123456789abcdef-cut.png").write_bytes(data)
    with kept.opened(str(folder), quota):
        pass
    moved = folder.rename(tmp_path / "elsewhere")
    paths = [entry.path for entry in manifest.read_manifest(str(moved / "predictions.csv"), labelled=False)]
    assert sorted(paths) == sorted(path.as_posix() for path in (moved / "images").iterdir()) and 5 < len(paths) < 15
    assert list(map(files.read, paths)) == [file(seed, spot=2) for seed in range(30)][-len(paths) :]
    assert len(support.rows(moved / "regions.csv")) == len(paths)


def test_a_folder_of_other_results_is_not_used_for_keeping(tmp_path):
    support.write_images(tmp_path, ["images/mine.png"])
    with pytest.raises(OffnormError, match="--keep"), contextlib.ExitStack() as stack:
        stack.enter_context(kept.opened(str(tmp_path), 1000))
    assert os.listdir(tmp_path / "images") == ["mine.png"]
