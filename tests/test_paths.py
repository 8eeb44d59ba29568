"""A path names one file or none, on Linux and on Windows, wherever it was written."""

# ruff: noqa: F811

import functools
import os
import pickle
import sys
from pathlib import Path

import pytest

from offnorm import OffnormError
from offnorm.base import files
from offnorm.runtime.batch import batch_job
from offnorm.runtime.datasets import manifest
from offnorm.runtime.model.onnx_model import load
from tests import support
from tests.lines import red  # noqa: F401
from tests.red_model import file

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's names")
on_windows = pytest.mark.skipif(sys.platform != "win32", reason="needs Windows")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(images):
    """Each with its score."""
    for name, score in images.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(file(spot=2, red=10 * score))


def listing(*cells, at="data/list.csv"):
    files.write(at, "\n".join(["path", *cells]))
    return at


@pytest.fixture
def predict(red):
    """Each row's score, or its error, which must reject the part."""

    def results(*paths):
        model, request = load(red), batch_job.Request(str(red), files.absolute("out"))
        as_a_worker_gets_them = pickle.loads(pickle.dumps(batch_job.expand(list(map(str, paths)))))
        score = functools.partial(batch_job.score_and_save, request, model)
        batch_job.score_files(request, model.card, as_a_worker_gets_them, score, lambda _: "")
        rows = support.rows("out/predictions.csv")
        assert all(row["is_anomaly"] == "true" and not row["score"] for row in rows if row["error"])
        return [row["error"] or float(row["score"]) for row in rows]

    return results


def trained_on(path):
    entries = manifest.read_manifest(path, warn=lambda _: None)
    return [None if manifest.missing_files([entry]) else os.path.relpath(entry.path) for entry in entries]


@pytest.mark.parametrize(
    ("cell", "on_linux", "on_windows"),
    [
        (r"Y:\line2\001.png", "Windows PC", "does not exist"),
        (r"Y:\line2\im\001.png", "Windows PC", "does not exist"),
        ("y:/line2/data/001.png", "Windows PC", "does not exist"),
        (r"\\localhost\line2\001.png", "Windows PC", "does not exist"),
        ("//localhost/line2/im/001.png", "Windows PC", "does not exist"),
        (r"\\?\Y:\001.png", "Windows PC", "does not exist"),
        (r"\im\001.png", "Windows PC", "no drive"),
        ("/im/001.png", "does not exist", "no drive"),
        ("C:001.png", "does not exist", "colon"),
        ("001.png.", "does not exist", "last dot"),
        ("im /001.png", "does not exist", "last dot or space"),
        ("002.png", "does not exist", "does not exist"),
        ("other/001.png", "does not exist", "does not exist"),
    ],
)
def test_a_file_that_is_not_here_is_never_stood_in_for(cell, on_linux, on_windows, predict):
    write(dict.fromkeys(["data/001.png", "data/im/001.png", "001.png", "002.png", "other/001.png"], 5))
    absent, present = predict(listing(cell, "001.png"))
    assert (on_windows if sys.platform == "win32" else on_linux) in absent and present == 5


def test_rows_count_from_the_manifest_however_it_is_named(predict, tmp_path, monkeypatch):
    write({"data/im/a.png": 12, "data/b.png": 13, "c.png": 14, "line2/a.png": 15, "im/a.png": 5, "b.png": 5})
    listing(r"IM\A.PNG", "./b.png", r"..\c.png", str(tmp_path / "line2/a.png"))
    for given in ("data/list.csv", Path("data/list.csv"), tmp_path / "data/list.csv"):
        assert predict(given) == [12, 13, 14, 15]
    monkeypatch.chdir("data")
    assert predict("list.csv") == [12, 13, 14, 15]


def test_rows_count_from_the_folder_above_only_where_that_is_plain(predict):
    write({"visa/candle/0.png": 12, "data/a.png": 13, "both/a.png": 5, "both/both/b.png": 5})
    assert predict(listing("candle/0.png", at="visa/split_csv/1cls.csv"), listing("data/a.png")) == [12, 13]
    assert predict(listing("both/a.png", at="both/list.csv")) == ["the file does not exist"]


@pytest.mark.parametrize(("stored", "other"), [("a.png", "A.png"), ("im/a.png", "IM/a.png"), ("é.png", "e\u0301.png")])
def test_two_spellings_in_one_list_are_two_files(stored, other, predict):
    write({f"data/{stored}": 12})
    assert predict(listing(other)) == predict(listing(stored, stored.replace("/", "\\"))) == [12]
    refused, scored = predict(listing(other, stored))
    assert "another row differs" in refused and scored == 12
    with pytest.raises(OffnormError, match=r"list\.csv: line 2 has .*another row differs"):
        trained_on("data/list.csv")


@on_linux
def test_a_row_that_fits_two_files_is_rejected_and_stops_a_training(predict):
    write({"data/a.png": 12, "data/A.png": 13, "data/im/b.png": 5, "data/im\\b.png": 5, "data/im\\c.png": 14})
    assert predict(listing("a.png", "A.png", "im\\c.png")) == [12, 13, 14]
    for cell, cause in (("A.PNG", "data/A.png, data/a.png, which differ only in case"), ("im\\b.png", "fits both")):
        assert cause in predict(listing(cell))[0]
        with pytest.raises(OffnormError, match=f"line 2 has .*{cause}"):
            trained_on("data/list.csv")


@on_linux
def test_training_follows_a_list_from_windows_only_if_it_moved_as_a_whole():
    write(dict.fromkeys(["data/1.png", "data/im/1.png", "data/im/2.png", "data/lot/im/2.png"], 5))
    assert trained_on(listing(r"D:\scans\IM\1.png", r"D:\scans\1.png")) == ["data/im/1.png", "data/1.png"]
    assert trained_on(listing(r"\\pc\share\data\1.png")) == ["data/1.png"]
    assert trained_on(listing(r"D:\line2\1.png")) == [None]
    assert trained_on(listing(r"D:\line1\im\1.png", r"D:\line2\im\1.png")) == [None, None]
    assert trained_on(listing(r"D:\lot\im\2.png")) == [None]  # both D:\ and D:\lot would fit
    with support.messages() as said:
        manifest.read_manifest("data/list.csv")
    assert "Windows PC" in said[0]


@on_linux
def test_the_folder_above_a_link_is_the_one_that_the_system_means(tmp_path):
    (tmp_path / "lines/2/today").mkdir(parents=True)
    (tmp_path / "today").symlink_to("lines/2/today")
    assert files.absolute("today/../model") == f"{tmp_path}/lines/2/model"
    assert files.absolute("today/model") == f"{tmp_path}/today/model"


def test_a_drives_bin_is_not_scored(predict):
    write({"stick/a.png": 12, "stick/$RECYCLE.BIN/S-1/$R1.png": 5})
    assert predict("stick") == [12]


@on_windows
def test_every_way_to_write_a_path_on_windows(predict, tmp_path):
    write({"data/im/a.png": 12, "data/im/[b].png": 13})
    listing(r"im\a.png", r"im\[b].png")
    drive, below = os.path.splitdrive(tmp_path)
    for start in (
        f"{tmp_path}\\".upper(),
        drive,
        f"{below}\\",
        f"\\\\?\\{tmp_path}\\",
        f"\\\\localhost\\{drive[0]}${below}\\",
    ):
        assert predict(rf"{start}data\list.csv") == [12, 13], start
        assert predict(rf"{start}data\im") == predict(rf"{start}data\im\*.png") == [13, 12], start
    assert predict(listing(rf"\\?\{tmp_path}\data\im\a.png")) == [12]
    assert predict(r"data\im\[b]*") == [13] and len(predict("*.bmp")) == 1
