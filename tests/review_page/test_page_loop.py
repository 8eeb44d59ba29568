"""The whole loop with a real model: judge, learn, accept, and the light runtime serves the result."""

import re
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from offnorm.data import synthetic
from offnorm.runtime.model import card
from tests import red_model, support
from tests.review_page.driving import button, open_screen, press, ready

PATIENCE = {"timeout": 600_000}


def stamped(source, target, seed):
    pixels = np.array(Image.open(source))
    top, left = np.random.default_rng(seed).integers(10, 60, 2)
    pixels[top : top + 20, left : left + 20] = 20, 40, 220
    target.parent.mkdir(exist_ok=True)
    Image.fromarray(pixels).save(target)


@pytest.mark.thorough
def test_false_alarms_that_are_judged_good_stop_on_the_line(run, data, tmp_path, new_tab):
    def on_the_line(images):
        results = tmp_path / f"results-{images.name}-{card.served_id(str(line))}"
        with red_model.start("predict", line, images, "--out", results) as runtime:
            assert runtime.wait() == 0, runtime.stderr.read()
        return [row["is_anomaly"] == "true" for row in support.rows(results / "predictions.csv")]

    camera, later, out, line = (tmp_path / name for name in ("camera", "later", "out", "line"))
    synthetic.write_set(str(tmp_path / "more"), train=46, test=1, side=96)
    for number, path in enumerate(sorted((tmp_path / "more/train/good").iterdir())[30:]):  # the run has the first 30
        stamped(path, (camera if number < 10 else later) / f"stamp-{number}.png", number)
    shutil.copy(data / "test/painted_hole/000.png", camera / "hole.png")
    first = card.Card.load(str(run / "model")).id
    with support.start("review", run, camera, "--out", out, "--release", line, "--port", 0, "--no-browser") as review:
        try:
            page = new_tab(re.search(r"http://\S+", review.stdout.readline())[0])
            expect(page.locator("#position")).to_contain_text("of 11", **PATIENCE)
            for _ in range(11):
                ready(page)
                expect(page.locator("#answer")).to_have_text("Flagged.")
                press(page, "khole\n" if "hole" in page.locator("#path").inner_text() else "g")
            open_screen(page, "Learn")
            button(page, "Learn").click()
            expect(page.locator("#changes h2")).to_have_text("What changes: 10 images", **PATIENCE)
            assert not (out / "model").exists() and not line.exists()
            button(page, "Accept").click()
            expect(page.get_by_role("row", name="Learned from 11 verdicts")).to_contain_text("on the line", **PATIENCE)
            assert card.served_id(str(line)) == card.Card.load(str(out / "model")).id != first
            assert sum(on_the_line(later)) <= 1 and all(on_the_line(data / "test/painted_hole"))
            page.get_by_role("navigation").get_by_role("link", name="Threshold").click()
            expect(page.locator("#memorised")).to_have_text(re.compile("^The model has learned from 11 images[^:]*$"))

            open_screen(page, "Learn")
            button(page, "Bring back").click()
            expect(page.get_by_role("row", name="Yours")).to_contain_text("on the line", **PATIENCE)
            assert all(on_the_line(later)) and card.Card.load(str(out / "model")).id == first
        finally:
            review.terminate()
