"""`offnorm review` of a study: how soon the first slide is on the screen, with the page opened at once.

    python benchmarks/study.py [--slides 200] [--starts 3]

Each slide has 60,201 x 30,801 pixels, 10,000 scored tiles and 20 outlines. Its JPEG tiles all point at the same bytes,
so the study is quick to make and as slow to decode as a real one. It needs Chromium, and no trained model.
"""

import argparse
import io
import json
import os
import pathlib
import random
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time

import numpy as np
import psutil
import shapely
import tifffile
from common import OFFNORM, show
from PIL import Image
from playwright.sync_api import Page, sync_playwright

sys.path.append(str(pathlib.Path(__file__).parents[1]))

from offnorm.slides import synthetic
from offnorm.slides.reading.grid import Grid
from tests import red_model, reviews, slide_results

WIDTH, HEIGHT, PITCH = 60_201, 30_801, 224
TISSUE = (10_000, 5_000, 38_000, 22_900)
WAIT = """async (selector) => {
    while (!document.querySelector(selector)?.checkVisibility()) await new Promise((done) => setTimeout(done, 10));
    await new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)));
}"""


def write_slide(path: pathlib.Path) -> None:
    encoded = io.BytesIO()
    Image.fromarray(synthetic.tissue_disc(512)[128:384, 128:384]).save(encoded, "JPEG", quality=80)
    with tifffile.TiffWriter(path) as tiff:
        for step in (1, 4, 16):
            shape = HEIGHT // step, WIDTH // step, 3
            tiles = [encoded.getvalue()] + [b""] * (-(-shape[0] // 256) * -(-shape[1] // 256) - 1)
            layout = {"shape": shape, "dtype": np.uint8, "tile": (256, 256), "subfiletype": int(step > 1)}
            tiff.write(iter(tiles), compression="jpeg", photometric="ycbcr", metadata=None, **layout)
    with tifffile.TiffFile(path, mode="r+b") as tiff:
        for page in tiff.pages:
            count = len(page.dataoffsets)
            page.tags["TileOffsets"].overwrite([page.dataoffsets[0]] * count)
            page.tags["TileByteCounts"].overwrite([page.databytecounts[0]] * count)


def write_study(root: pathlib.Path, count: int) -> list[str]:
    """Returns the slides' names, highest score first."""
    first, slide = root / "first", root / "first.tiff"
    write_slide(slide)
    outlines = [shapely.Point(12_000 + 5_000 * (n % 5), 7_000 + 4_000 * (n // 5)).buffer(1_200, 64) for n in range(20)]
    slide_results.write_results(
        first, slide, outlines, (10_000, 5_000, 11_000, 6_000), Grid(WIDTH, HEIGHT, PITCH, 1), TISSUE
    )
    Image.fromarray(np.tile(synthetic.tissue_disc(800), (1, 2, 1))).save(first / "overlay.png")
    result, names = json.loads((first / "slide.json").read_text()), [f"case-{n:03}.tiff" for n in range(count)]
    (first / "slide.json").unlink()
    random.Random(0).shuffle(names)
    for place, name in enumerate(names):
        (root / name).write_bytes(slide.read_bytes() + name.encode())
        os.truncate(root / name, 4 << 20)  # a review reads a slide's first and last MiB
        folder = shutil.copytree(first, root / "results" / name.removesuffix(".tiff"), copy_function=os.link)
        (folder / "slide.json").write_text(json.dumps(result | {"slide": str(root / name), "score": count - place}))
    return names


def start(root: pathlib.Path, out: str, names: list[str], page: Page) -> None:
    command = [*OFFNORM, "review", root / "model", root / "results", "--out", root / out, "--port", "0", "--no-browser"]
    began, seconds = time.perf_counter(), {}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = re.search(r"http://\S+", server.stdout.readline())[0]
            seconds["address_s"] = time.perf_counter() - began
            page.goto(address)
            page.evaluate(WAIT, "#scale")
            seconds["first_slide_s"] = time.perf_counter() - began
            assert page.locator("#path").inner_text().endswith(names[0])
            page.get_by_text(f"1 of {21 * len(names):,},").wait_for(timeout=600_000)
            seconds["all_listed_s"] = time.perf_counter() - began
            rows = page.evaluate("fetch('api/queue').then((answer) => answer.json())")
            assert [row["name"] for row in rows if row["key"] == row["slide"]] == names
            # Many slides read at once, far more than stay open.
            paths = [f"api/items/{row['key']}/tiles/0/{n}/9" for n, row in enumerate(rows[::21])]
            fetch_all = "(paths) => Promise.all(paths.map((path) => fetch(path).then((answer) => answer.status)))"
            assert set(page.evaluate(fetch_all, paths)) == {200}
            memory = psutil.Process(server.pid).memory_info().rss >> 20
        finally:
            page.goto("about:blank")
            server.send_signal(signal.SIGINT)
    assert server.returncode == 0
    show("study", slides=len(names), **{name: round(value, 1) for name, value in seconds.items()}, memory_mib=memory)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--slides", type=int, default=200)
    parser.add_argument("--starts", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        root = pathlib.Path(scratch)
        red_model.write(root / "model")
        (root / "model/saved_model.pb").touch()
        names = write_study(root, args.slides)
        program = shutil.which(os.environ.get("OFFNORM_BROWSER", "chromium"))
        page = playwright.chromium.launch(executable_path=program, args=reviews.BROWSER_FLAGS).new_page()
        for number in range(args.starts):
            start(root, f"verdicts-{number}", names, page)


if __name__ == "__main__":
    main()
