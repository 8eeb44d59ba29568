"""`offnorm-runtime watch`: whether each frame gets its row, and how soon, in an empty folder and beside old files.

    python benchmarks/watch.py ONNX_FOLDER GOOD_IMAGES BAD_IMAGES [--old 20000] [--share] [--python PYTHON]

The old files are entered in a ledger of the first release's format, so `--python` may name that release's.
With `--share` the frames are saved below a link, which sends no events.
"""

import argparse
import contextlib
import csv
import datetime
import hashlib
import io
import os
import pathlib
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

import numpy as np
import psutil
from common import show
from PIL import Image

FRAMES, FRAME_EVERY_S = 8, 2
BACKLOG, BACKLOG_FRAME_EVERY_S = 100, 0.7
LONGEST_WAIT_S = 120


class Camera:
    """Saves real images, each with one pixel of its own, so that no two are alike."""

    def __init__(self, folder: pathlib.Path, good: pathlib.Path, bad: pathlib.Path) -> None:
        self.folder, self._count = folder, 0
        self._images = {False: sorted(good.iterdir()), True: sorted(bad.iterdir())}

    def frame(self, is_bad: bool = False) -> bytes:
        self._count += 1
        pixels = np.array(Image.open(self._images[is_bad][self._count % len(self._images[is_bad])]).convert("RGB"))
        pixels[0, 0] ^= np.uint8([self._count % 8, self._count // 8 % 8, self._count // 64 % 8])
        buffer = io.BytesIO()
        Image.fromarray(pixels).save(buffer, "PNG", compress_level=1)
        return buffer.getvalue()

    def save(self, name: str, data: bytes) -> float:
        (self.folder / name).write_bytes(data)
        return time.time()


def add_old_files(watched: pathlib.Path, camera: pathlib.Path, out: pathlib.Path, count: int) -> None:
    buffer = io.BytesIO()
    Image.new("L", (8, 8)).save(buffer, "PNG")
    digest, below = hashlib.sha256(buffer.getvalue()).hexdigest()[:32], camera.relative_to(watched)
    with contextlib.closing(sqlite3.connect(out / ".watch.sqlite")) as ledger, ledger:
        ledger.execute("CREATE TABLE files (name BLOB PRIMARY KEY, size, changed, digest) WITHOUT ROWID")
        ledger.execute(f"CREATE TABLE total AS SELECT {count} AS images")
        ledger.execute("PRAGMA user_version = 1")
        for number in range(count):
            path = camera / f"old-{number:06d}.png"
            path.write_bytes(buffer.getvalue())
            row = os.fsencode(below / path.name), path.stat().st_size, path.stat().st_mtime_ns, digest
            ledger.execute("INSERT INTO files VALUES (?, ?, ?, ?)", row)


@contextlib.contextmanager
def watching(args: argparse.Namespace, old: int) -> Iterator[tuple[Camera, pathlib.Path, psutil.Process]]:
    """From the moment at which the command says that it watches."""
    with tempfile.TemporaryDirectory() as scratch:
        watched, out, share = (pathlib.Path(scratch, name) for name in ("camera", "out", "share"))
        for folder in (watched, out, share):
            folder.mkdir()
        if args.share:
            (watched / "share").symlink_to(share)
        camera = Camera(watched / "share" if args.share else watched, args.good, args.bad)
        add_old_files(watched, camera.folder, out, old)
        command = [args.python, "-m", "offnorm.runtime", "watch", args.model.resolve(), watched, "--out", out]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, cwd=scratch) as process:
            try:
                assert process.stdout and process.stdout.readline().startswith(b"Watching")
                yield camera, out / "predictions.csv", psutil.Process(process.pid)
            finally:
                process.kill()


def rows_of(table: pathlib.Path, name: str, count: int, seconds: float = LONGEST_WAIT_S) -> list[dict[str, str]]:
    """Once there are `count` of them, or the time is over."""
    deadline = time.monotonic() + seconds
    while True:
        lines = table.read_text().splitlines() if table.exists() else []
        rows = [row for row in csv.DictReader(lines) if row["path"].endswith(name) and row["model"]]
        if len(rows) >= count or time.monotonic() > deadline:
            return rows
        time.sleep(0.1)


def delay(table: pathlib.Path, camera: Camera, name: str, data: bytes) -> float:
    """From the end of the write to the row's time, scoring included."""
    saved = camera.save(name, data)
    (row,) = rows_of(table, name, 1)
    return datetime.datetime.fromisoformat(row["time"]).timestamp() - saved


def live(args: argparse.Namespace, old: int) -> None:
    with watching(args, old) as (camera, table, process):
        first = delay(table, camera, "new-000.png", camera.frame())
        for _ in range(FRAMES):
            camera.save("live.png", camera.frame())
            time.sleep(FRAME_EVERY_S)
        scored = sum(not row["error"] for row in rows_of(table, "live.png", FRAMES, 5))
        delays = [delay(table, camera, f"new-{number:03d}.png", camera.frame()) for number in range(1, 11)]
        idle = process.cpu_percent(5)
        figures = {"first_s": first, "median_s": statistics.median(delays), "longest_s": max(delays)}
        rounded = {name: round(seconds, 2) for name, seconds in figures.items()}
        show("live", old_files=old, frames=FRAMES, scored=scored, **rounded, idle_cpu_percent=idle)


def backlog(args: argparse.Namespace) -> None:
    with watching(args, 0) as (camera, table, _):
        waiting, frames = [camera.frame() for _ in range(BACKLOG)], [camera.frame(number < 5) for number in range(6)]
        for number, data in enumerate(waiting):
            camera.save(f"{number:03d}-waiting.png", data)
        for data in frames:
            time.sleep(BACKLOG_FRAME_EVERY_S)
            camera.save("live.png", data)
        behind = BACKLOG - len(rows_of(table, "waiting.png", 0))
        rows_of(table, "waiting.png", BACKLOG, 600)
        verdicts = [row["error"] or row["is_anomaly"] for row in rows_of(table, "live.png", len(frames), 15)]
        show("backlog", waiting_at_the_last_frame=behind, five_bad_then_one_good=verdicts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("model", "good", "bad"):
        parser.add_argument(name, type=pathlib.Path)
    parser.add_argument("--old", type=int, default=20_000)
    parser.add_argument("--share", action="store_true")
    parser.add_argument("--python", default=sys.executable)
    args = parser.parse_args()
    for old in (0, args.old):
        live(args, old)
    backlog(args)


if __name__ == "__main__":
    main()
