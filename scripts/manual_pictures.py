"""Makes docs/pictures from the run that docs/first-model.md trains on synthetic images.

Follow that page's first two steps in an empty folder, and then run this script there. It needs Chromium.
"""

import io
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont
from playwright.sync_api import Browser, expect, sync_playwright

import offnorm
from offnorm.runtime.batch import overlays

PICTURES = Path(__file__).parents[1] / "docs" / "pictures"
EXAMPLES = ("good", "painted_scratch", "painted_stain", "painted_hole")
WIDTH, SIDE, GAP, CAPTION = 960, 200, 8, 26  # in pixels
OFFLINE = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


def save(screenshot: bytes, name: str) -> None:
    """A palette keeps the file small and the text sharp."""
    image = Image.open(io.BytesIO(screenshot)).convert("RGB")
    image.quantize(128, Image.Quantize.MAXCOVERAGE, kmeans=3).save(PICTURES / name, optimize=True)


def draw_examples() -> None:
    """One test image of each kind, above its overlay."""
    model = offnorm.load("run")
    sheet = Image.new("RGB", (len(EXAMPLES) * (SIDE + GAP) - GAP, 2 * SIDE + GAP + CAPTION), "white")
    for column, kind in enumerate(EXAMPLES):
        path, left = f"parts/test/{kind}/000.png", column * (SIDE + GAP)
        (found,) = model.predict(path)
        image = Image.open(path).resize((SIDE, SIDE))
        sheet.paste(image, (left, 0))
        sheet.paste(overlays.draw(image, found.anomaly_map, model.thresholds.pixel), (left, SIDE + GAP))
        caption = f"{'rejected' if found.is_anomaly else 'passed'}, score {found.score:.1f}"
        ImageDraw.Draw(sheet).text((left, 2 * SIDE + GAP + 4), caption, "black", ImageFont.load_default(16))
    sheet.save(PICTURES / "examples.jpg", quality=70)


def photograph_report(browser: Browser) -> None:
    """What it starts with, and its histogram."""
    page = browser.new_page(viewport={"width": WIDTH, "height": 600})
    html = Path("run/report.html").read_text()
    page.set_content(html.replace(f"{Path.cwd()}/", ""))  # the picture is not to show this machine's folders
    figures, table = page.locator(".headlines").bounding_box(), page.locator("#identity").bounding_box()
    height = table["y"] + table["height"] - figures["y"] + 2 * GAP
    clip = {"x": 0, "y": figures["y"] - GAP, "width": WIDTH, "height": height}
    save(page.screenshot(full_page=True, clip=clip), "report.png")
    save(page.get_by_alt_text("Histogram").screenshot(), "scores.png")


def photograph_review(browser: Browser) -> None:
    with tempfile.TemporaryDirectory() as out:
        arguments = ["review", "run", "parts/test", "--out", out, "--port", "0", "--no-browser"]
        with subprocess.Popen([sys.executable, "-m", "offnorm.pipeline", *arguments], stdout=subprocess.PIPE) as review:
            try:
                address = next(word for line in review.stdout for word in line.split() if word.startswith(b"http"))
                page = browser.new_page(viewport={"width": 1100, "height": 640})
                page.goto(address.decode())
                expect(page.locator("#position")).to_contain_text("of 36", timeout=600_000)
                page.goto(f"{address.decode()}#review?verdict=todo")  # all are scored now, so to the highest
                expect(page.locator("#similar")).to_contain_text("Most similar", timeout=600_000)
                page.wait_for_timeout(5000)  # for the thumbnails
                save(page.screenshot(), "review.png")
            finally:
                review.terminate()


if __name__ == "__main__":
    draw_examples()
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        photograph_report(chromium)
        photograph_review(chromium)
