"""The review page in Chromium."""

import contextlib
import json
import re
import shutil
import signal

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from offnorm.reviewing import store
from offnorm.runtime.model import card
from offnorm.slides import synthetic
from tests import reviews, support

expect.set_options(timeout=60_000)
# How many of the canvas's pixels have the outlines' colour, and the sum of all its values.
PAINT = """() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(() => {
    const canvas = document.querySelector("#picture");
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    let [cyan, sum] = [0, 0];
    for (let at = 0; at < data.length; at += 4) {
        cyan += data[at] < 60 && data[at + 1] > 200 && data[at + 2] > 200;
        sum += data[at] + data[at + 1] + data[at + 2];
    }
    done({ cyan, sum });
})))"""


@pytest.fixture(scope="module")
def given(once, run, data, load_graph_once):
    with load_graph_once():
        return reviews.inputs(once, run, data)


@pytest.fixture(scope="module")
def window():
    with reviews.browser() as browser:
        context = browser.new_context(viewport={"width": 1000, "height": 600})
        context.new_page()  # keeps the window open, as a new one takes seconds
        yield context


@pytest.fixture
def new_tab(window):
    """Opens an address. No tab may raise an error, show an alert, pass its token on, or ask any other server."""
    wrong = []

    def open_at(address):
        page = window.new_page()
        page.on("pageerror", wrong.append)
        page.on("dialog", wrong.append)
        page.on("console", lambda message: "Content Security" in message.text and wrong.append(message.text))
        page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or wrong.append(request.url))
        page.on("request", lambda request: "token" in request.headers.get("referer", "") and wrong.append(request.url))
        page.goto(address)
        return page

    yield open_at
    for page in window.pages[1:]:
        page.close()
    assert not wrong


@pytest.fixture
def review(given, tmp_path, graphs_kept):
    with reviews.opened(given / "model", [given / "images"], reviews.with_scores(given, tmp_path / "out")) as opened:
        yield opened


@pytest.fixture
def page(review, new_tab):
    with reviews.served(review) as address:
        tab = new_tab(address)
        expect(tab.locator("#answer")).to_have_text("Flagged.")
        yield tab


def saved(folder):
    return list(store.Store(f"{folder}/{store.FILE}").current().values())


def queue(page):
    return page.evaluate("fetch('api/queue').then((answer) => answer.json())")


def drag(page, start, end):
    """Between two points that are given as shares of the square in which the picture lies."""
    box = page.locator("#picture").bounding_box()
    side, centre = min(box["width"], box["height"]), np.array([box["x"], box["y"]]) * 1.0
    centre += box["width"] / 2, box["height"] / 2
    page.mouse.move(*(centre + (np.array(start) - 0.5) * side))
    page.mouse.down()
    page.mouse.move(*(centre + (np.array(end) - 0.5) * side), steps=2)
    page.mouse.up()


def test_the_keyboard_alone_gives_every_verdict_and_users_text_stays_text(page, review):
    keys, kind = [row["key"] for row in queue(page)], "<b onclick=alert(1)>dent"
    page.keyboard.type(f"k{kind}\n")
    expect(page.locator("#kinds")).to_contain_text(kind)
    page.keyboard.type("1bsug")  # faster than the server answers
    page.keyboard.down("g")
    page.keyboard.down("g")  # held down, which counts once
    page.keyboard.up("g")
    page.keyboard.type("sGGGGGG")
    expect(page.locator("#empty")).to_contain_text("All done")
    expect(page.locator("#tally")).to_have_text("8 good, 3 bad")
    labels = [("bad", kind), ("bad", kind), ("bad", ""), ("good", ""), ("good", ""), ("skip", ""), *[("good", "")] * 6]
    assert [(one.key, (one.label, one.kind)) for one in saved(review.folder)] == list(zip(keys, labels, strict=True))

    page.select_option("#filter-verdict", "bad")
    expect(page.locator("#position")).to_contain_text("1 of 3")
    page.keyboard.press("g")  # though the menu has the focus
    expect(page.locator("#position")).to_contain_text("1 of 2")
    page.select_option("#filter-verdict", "all")
    page.select_option("#filter-folder", "painted_hole")
    expect(page.locator(".row")).to_have_count(2)
    page.get_by_text(reviews.ODD_NAME, exact=True).click()
    expect(page.locator("#path")).to_contain_text(reviews.ODD_NAME)
    assert page.locator("img[src=x], b[onclick]").count() == 0
    page.click("#show-problems")
    expect(page.locator("#problems")).to_contain_text(re.compile("cut.png.*damaged"))


def test_the_viewer_zooms_pans_shows_the_map_and_takes_a_box(page, review):
    expect(page.locator("#similar")).to_contain_text("Most similar good image")
    first = page.evaluate(PAINT)
    page.keyboard.press("o")
    plain = page.evaluate(PAINT)
    assert first["cyan"] > 50 and plain["cyan"] == 0
    with page.expect_response(re.compile("/heat")):
        page.keyboard.press("m")
    assert any(page.evaluate(PAINT) != plain for _ in range(100))  # once it is decoded
    page.keyboard.type("m+")
    drag(page, (0.5, 0.5), (0.7, 0.5))
    page.keyboard.press("x")
    drag(page, (0.3, 0.3), (0.7, 0.5))
    page.keyboard.press("b")
    expect(page.locator("#tally")).to_have_text("0 good, 1 bad")
    # At a zoom of 1.6 the square shows 60 of the image's 96 pixels, and the drag has moved them 12 to the right.
    assert saved(review.folder)[0].details.box == pytest.approx((24, 36, 24, 12), abs=1)


def test_a_second_tab_or_a_reload_loses_no_verdict(page, review, new_tab):
    keys, other = [row["key"] for row in queue(page)], new_tab(page.url)
    expect(other.locator("#answer")).to_have_text("Flagged.")
    page.keyboard.type("bb")
    expect(other.locator("#tally")).to_have_text("0 good, 2 bad")
    other.keyboard.press("g")
    expect(other.locator("#error")).to_contain_text("judged bad in another tab")
    expect(other.locator("#standing")).to_have_text("You said bad")
    other.keyboard.type("ug")  # it has nothing of its own to undo, and now knows what it replaces
    expect(page.locator("#tally")).to_have_text("1 good, 1 bad")
    page.reload()
    expect(page.locator("#position")).to_contain_text("1 of 10")
    page.keyboard.press("u")
    expect(other.locator("#tally")).to_have_text("1 good, 0 bad")
    assert [(one.key, one.label) for one in saved(review.folder)] == [(keys[0], "good")]


def test_a_kill_loses_no_verdict_and_the_page_reconnects(given, tmp_path, new_tab):
    images = [path for path in (given / "images").glob("*/*") if path.name != "cut.png"]
    out = tmp_path / "out"

    @contextlib.contextmanager
    def command(port):
        with support.start("review", given / "model", *images, "--out", out, "--port", port, "--no-browser") as process:
            try:
                yield process, re.search(r"http://127.0.0.1:(\d+)/\S+", process.stdout.readline())
            finally:
                process.kill()

    (reviews.with_scores(given, out) / ".offnorm").write_text("cache\n")
    with command(0) as (_, address):
        page = new_tab(address[0])
        expect(page.locator("#position")).to_contain_text("1 of 12")
        page.keyboard.type("bbg")
        expect(page.locator("#tally")).to_have_text("1 good, 2 bad")
    page.keyboard.type("gg")
    expect(page.locator("#error")).to_contain_text("That was not done")
    expect(page.locator("#offline")).to_be_visible()
    assert [one.label for one in saved(out)] == ["bad", "bad", "good"]
    with command(address[1]) as (process, again):
        assert again[0] != address[0]
        expect(page.locator("#offline")).to_be_hidden()
        expect(page.locator("#position")).to_contain_text("1 of 9")
        page.keyboard.press("b")
        expect(page.locator("#tally")).to_have_text("1 good, 3 bad")
        process.send_signal(signal.SIGTERM)
        assert "1 good and 3 bad" in process.communicate()[0] and process.returncode == 0
    assert [row["label"] for row in support.rows(out / "verdicts.csv")] == ["bad", "bad", "good", "bad"]
    written = [path for path in out.rglob("*") if path.is_file() and not path.name.startswith(".offnorm")]
    assert all(path.stat().st_mode & 0o077 == 0 for path in written)
    assert not any(again[0].partition("=")[2].encode() in path.read_bytes() for path in written)


def test_a_long_queue_draws_only_what_is_in_sight(page):
    own = queue(page)
    more = [{"key": f"{n}", "name": f"{n}.png", "folder": "more", "reason": "passed"} for n in range(10_000 - len(own))]
    products = [row | {"product": "ab"[number % 2]} for number, row in enumerate(own + more)]
    page.route("**/api/queue", lambda route: route.fulfill(json=products))
    held = []
    page.route(f"**/api/items/{own[0]['key']}", lambda route: held.append(route))
    page.reload()
    expect(page.locator("#position")).to_contain_text("1 of 10,000")
    page.locator("#list").evaluate("(list) => list.scrollTo(0, list.scrollHeight)")
    # The first picture arrives only now, and must not take the list back to its top.
    expect(page.locator("#words")).to_have_text("Loading…")
    held[0].continue_()
    expect(page.locator("#answer")).to_have_text("Flagged.")
    expect(page.locator(".row").last).to_contain_text(more[-1]["name"])
    assert page.locator(".row").count() < 20
    page.select_option("#filter-product", "b")
    expect(page.locator("#position")).to_contain_text("1 of 5,000")


@pytest.fixture
def review_with_faint_spots(given, tmp_path, graphs_kept):
    """From too faint to count up to plain, so that some lie just below the threshold whatever the good images score."""
    (tmp_path / "faint").mkdir()
    for depth in range(4, 68, 4):
        pixels = np.array(Image.open(given / "images/good/001.png"), np.int16)
        pixels[40:52, 40:52] += depth
        Image.fromarray(np.uint8(pixels.clip(0, 255))).save(tmp_path / f"faint/{depth}.png")
    folder = reviews.with_scores(given, tmp_path / "out")
    images = [given / "images", tmp_path / "faint"]
    with reviews.opened(given / "model", images, folder) as opened, reviews.served(opened) as address:
        yield opened, address


def test_moving_the_rate_shows_what_changes_sides(review_with_faint_spots, new_tab):
    review, address = review_with_faint_spots
    page = new_tab(address)
    expect(page.locator("#answer")).to_have_text("Flagged.")
    own, images = review.findings.card.thresholds, review.findings.images.values()
    between = [image for image in images if own.at_rate(0.5).image < image.score <= own.image]
    page.get_by_role("link", name="Threshold").click()
    expect(page.locator("#rate-results")).to_contain_text("None. Move a slider")
    page.check("#use-check")
    page.locator("#check-rate").press("End")
    expect(page.locator("pre")).to_contain_text("RESULTS --check-rate 0.5")
    expect(page.locator(".count.check b")).to_have_text(str(len(between)))
    page.uncheck("#use-check")
    page.locator("#rate").press("End")
    expect(page.locator("pre")).to_contain_text("RESULTS --false-alarm-rate 0.5")
    expect(page.get_by_text("good → bad")).to_have_count(len(between))
    page.locator(".cards a").first.click()
    expect(page.locator("#answer")).to_have_text("Passed.")


def test_a_slides_regions_get_verdicts_and_export_for_qupath(given, tmp_path, new_tab):
    synthetic.write_array(str(tmp_path / "slide.tiff"), synthetic.tissue_disc(1792))
    results = shutil.copytree(given / "released/slide-result", tmp_path / "results")
    model = given / "released/gan-run/model"
    with reviews.opened(model, [results], tmp_path / "out") as review, reviews.served(review) as address:
        page, (slide,) = new_tab(address), review.findings.slides.values()
        expect(page.locator("#answer")).to_have_text("Whole slide.")
        page.keyboard.press("b")
        expect(page.locator("#error")).to_contain_text("Drag a box")
        page.keyboard.press("x")
        drag(page, (0.05, 0.05), (0.15, 0.15))
        page.keyboard.press("b")
        expect(page.locator("#tally")).to_have_text("0 good, 1 bad")
        with page.expect_response(re.compile("/tiles/0/")) as tile, page.expect_response(re.compile("/heat")) as heat:
            page.keyboard.type("ms")
        assert tile.value.ok and heat.value.ok
        expect(page.locator("#answer")).to_have_text("Outlined.")
        page.keyboard.type("ktumour\n")
        expect(page.locator("#tally")).to_have_text("0 good, 2 bad")
        page.select_option("#filter-verdict", "all")
        with page.expect_download() as download:
            page.click("#geojson")
        drawn, outlined = json.loads(download.value.path().read_text())["features"]
        assert np.ptp(drawn["geometry"]["coordinates"][0], axis=0) == pytest.approx([179, 179], abs=5)
        assert outlined["geometry"] == json.loads(json.dumps(slide.regions[0].outline))
        page.get_by_role("link", name="Learn").click()
        expect(page.locator("#lesson")).to_contain_text("Train it again")


@pytest.mark.thorough
def test_learning_is_shown_accepted_and_taken_back(given, tmp_path, new_tab):
    false_alarm, out = given / "images/painted_stain/000.png", reviews.with_scores(given, tmp_path / "out")
    paths, first = [false_alarm, given / "images/painted_stain/001.png"], card.Card.load(str(given / "model")).id
    with reviews.opened(given / "model", paths, out) as review, reviews.served(review) as address:
        page = new_tab(f"{address}#learn")
        expect(page.get_by_role("button", name="Learn")).to_be_disabled()
        keys = {image.path: key for key, image in review.findings.images.items()}
        for path, label in zip(paths, ("good", "bad"), strict=True):
            review.judge(keys[str(path)], label)
        page.get_by_role("button", name="Learn").click()
        expect(page.locator("#lesson progress")).to_be_visible()
        review.worker.wait()
        expect(page.locator("#lesson")).to_contain_text(re.compile("rejected1 of 1.*missed0 of 1"))
        expect(page.locator("#lesson")).to_contain_text(review.proposal.outcome.effect.describe())
        assert review.findings.card.id == first and not (out / "model").exists()
        page.get_by_role("button", name="Accept").click()
        expect(page.locator("#models tr").nth(1)).to_contain_text(re.compile("Learned from 2 verdicts.*in use"))
        review.worker.wait()
        page.goto(f"{address}#review/{keys[str(false_alarm)]}")
        expect(page.locator("#answer")).to_have_text("Passed.")
    learned = card.Card.load(card.find(str(out))).id
    with reviews.opened(given / "model", paths, out) as review, reviews.served(review) as address:
        assert review.findings.card.id == learned != first
        page = new_tab(f"{address}#learn")
        page.get_by_role("button", name="Bring back").click()
        expect(page.locator("#models tr").nth(2)).to_contain_text(re.compile("Yours.*in use"))
        page.goto(f"{address}#review/{keys[str(false_alarm)]}")
        expect(page.locator("#answer")).to_have_text("Flagged.")
    assert card.Card.load(card.find(str(out))).id == first
