"""Slides on the page: verdicts in a pathologist's words, marks that are never lost, and a viewer to find one's way."""

import json
import re
import shutil

import pytest
import shapely
import shapely.geometry
from playwright.sync_api import expect

from offnorm.slides.reading.grid import Grid
from offnorm.updating import verdicts
from tests import slide_results, stand_in, support
from tests.review_page.driving import Session, between_two_polls, button, open_screen, painted, press, ready, until
from tests.review_page.test_page_looks import contrasts
from tests.slide_results import BLURRED, SPECK, TUMOUR

# The canvas's pixels as RGBA, in a rectangle around its centre.
PIXELS = """async ([left, top, width, height]) => {
    await new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)));
    const canvas = document.querySelector("#picture");
    const [x, y] = [left + canvas.width / 2, top + canvas.height / 2].map(Math.floor);
    return [...canvas.getContext("2d").getImageData(x, y, width, height).data];
}"""


@pytest.fixture
def session(once, learn, tmp_path):
    results = shutil.copytree(once("study", slide_results.study) / "results", tmp_path / "results")
    running = Session(stand_in.write(tmp_path / "model"), results, tmp_path / "out").start()
    yield running
    running.stop()


def look_at(page, x, y, scale):
    """Through the address. Gives a function from the slide's pixels to the page's."""

    def on_the_page(*point):
        box = page.locator("#picture").bounding_box()
        return box["x"] + box["width"] / 2 + (point[0] - x) * scale, box["y"] + box["height"] / 2 + (
            point[1] - y
        ) * scale

    ready(page)
    page.evaluate(
        "(spot) => { location.hash = `${location.hash.split('&x=')[0]}&${spot}`; }", f"x={x}&y={y}&scale={scale}"
    )
    ready(page)
    until(page, lambda: page.url.endswith(f"&x={x}&y={y}&scale={scale}"))
    expect(page.locator("#magnification")).to_have_text(f"{20 * scale:.2g}×")
    return on_the_page


def drag(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=2)
    page.mouse.up()


def showing(page, name):
    expect(page.locator(".row[aria-current]")).to_have_attribute("title", name)
    ready(page)


def lesions(session):
    """From the disk: the class and the bounds of each of the first slide's."""
    path = session.out / "regions/tumour.geojson"
    features = json.loads(path.read_text())["features"] if path.exists() else []
    return [
        (one["properties"]["classification"]["name"], shapely.geometry.shape(one["geometry"]).bounds)
        for one in features
    ]


def near(*bounds):
    return pytest.approx(bounds, abs=3)


def test_outlines_and_whole_slides_are_judged_lesion_or_normal_tissue(session, learn, new_tab):
    page = new_tab(session.address)
    press(page, "g", "b")
    expect(page.locator("#hasty")).to_contain_text("press L for a lesion, or N for normal tissue")
    expect(page.locator("#controls .solid")).to_have_text(["Normal tissue N", "Lesion L"])
    assert not session.review.verdicts
    press(page, "l", "k<b>tumour\n", "n")
    expect(page.locator("#answer")).to_have_text("Whole slide: not fully scored.")
    expect(page.locator("#words")).to_contain_text("6 of 200 tiles not scored")
    press(page, "s", "l")
    button(page, "Undo the last verdict").click()
    press(page, "n")
    expect(page.locator("#tally")).to_have_text("2 normal tissue, 2 lesion, 1 skipped")
    assert [row["verdict"] for row in support.rows(session.out / "slide-verdicts.csv")] == ["lesion", "normal tissue"]

    page.select_option("#filter-verdict", label="Lesion")
    expect(page.locator(".row .badge")).to_have_text(["lesion", "<b>tumour"])
    ready(page, "tumour")
    for link, bounds in (("lesions", TUMOUR), ("rejected outlines", SPECK)):
        with page.expect_download() as download:
            page.get_by_role("link", name=link).click()
        (feature,) = json.loads(download.value.path().read_text())["features"]
        assert shapely.geometry.shape(feature["geometry"]).bounds == bounds

    def doubting(model, entries, out, **options):
        raise verdicts.DoubtError([verdicts.Doubt(entries[-1], "It looks like a lesion.")])

    learn.side_effect = doubting
    open_screen(page, "Learn")
    button(page, "Learn").click()
    button(page, "No, it is lesion").click()
    expect(page.locator(".doubt")).to_contain_text("Now you said lesion")
    assert lesions(session) == [("<b>tumour", TUMOUR), ("Anomaly", SPECK)]


def test_marks_are_drawn_anywhere_and_changed_and_deleted_later(session, new_tab):
    page = new_tab(session.address)
    press(page, "s")
    showing(page, "tumour.tiff, outline 1")
    at = look_at(page, 1400, 600, 0.5)
    page.keyboard.press("x")
    drag(page, at(1000, 500), at(1200, 700))
    showing(page, "tumour.tiff, mark 1")
    assert lesions(session) == [("Anomaly", near(1000, 500, 1200, 700))]
    drag(page, at(1200, 700), at(1300, 650))
    expect(page.locator("#saved")).to_have_text("Saved: the change to the mark")

    press(page, "p")
    for corner in ((1420, 620), (1680, 620), (1750, 500)):  # on tissue that was not scored
        page.mouse.click(*at(*corner))
    page.keyboard.type("n")
    expect(page.locator("#hasty")).to_contain_text("Finish the polygon first")
    page.keyboard.press("Escape")
    page.mouse.dblclick(*at(1550, 780))
    showing(page, "tumour.tiff, mark 2")
    expect(page.locator("#words")).to_contain_text("No tile is kept for learning")
    drag(page, at(1550, 620), at(1550, 520))  # the middle of an edge
    expect(page.locator("#saved")).to_have_text("Saved: the change to the mark")
    press(page, "kpolyp\n")
    showing(page, "tumour.tiff, outline 1")  # still to be judged
    both = [("Anomaly", near(1000, 500, 1300, 650)), ("polyp", near(1420, 520, 1680, 780))]
    assert lesions(session) == both

    with between_two_polls(page):
        session.start()
    at = look_at(page, 1400, 600, 0.5)
    page.mouse.click(*at(1100, 600))
    showing(page, "tumour.tiff, mark 1")
    page.keyboard.press("Delete")
    showing(page, "tumour.tiff")
    assert lesions(session) == both[1:]
    press(page, "u")
    showing(page, "tumour.tiff, mark 1")
    assert lesions(session) == both
    press(page, "u", "u", "u")  # the class, the polygon's new corner, and the polygon
    expect(page.locator("#tally")).to_have_text("0 normal tissue, 1 lesion, 1 skipped")
    assert lesions(session) == both[:1]


def test_no_mark_vanishes_with_a_lost_connection_or_a_closed_tab(session, new_tab):
    page = new_tab(session.address)
    at = look_at(page, 1000, 600, 0.5)
    page.route("**/api/marks", lambda route: route.abort())
    for left in (600, 900):
        page.keyboard.press("x")
        drag(page, at(left, 500), at(left + 200, 700))
        expect(page.locator("#unsent")).to_contain_text("not saved yet")
    expect(page.locator("#unsent")).to_contain_text("2 marks not saved yet")
    page.keyboard.type("n")  # which would be taken for a verdict on the mark
    page.keyboard.type("p")
    for corner in ((1200, 500), (1400, 500), (1300, 700)):
        page.mouse.click(*at(*corner))
    assert painted(page)["unsaved"] > 0 and not session.review.verdicts
    found = contrasts(page)
    page.close()

    clear = next(key for key, slide in session.review.findings.slides.items() if slide.name == "clear.tiff")
    other = new_tab(f"{session.address}#review/{clear}")
    expect(other.locator("#tally")).to_have_text("0 normal tissue, 2 lesion")
    ready(other, "clear")
    other.get_by_text("1 place with a polygon or a class that is not saved").click()
    ready(other, "tumour")
    button(other, "Finish").click()
    showing(other, "tumour.tiff, mark 3")
    assert sorted(bounds[0] for _, bounds in lesions(session)) == pytest.approx([600, 900, 1200], abs=3)

    *_, mark = session.review.verdicts.values()
    at = look_at(other, 1300, 600, 0.6)
    with between_two_polls(other):
        session.review.mark(mark.key, [(0, 0), (90, 0), (0, 90)], replaces=mark.id)  # as from another tab
        drag(other, at(1300, 700), at(1300, 750))
        expect(other.locator("#error")).to_contain_text("changed or deleted in another tab")
    assert lesions(session)[-1][1] == (0, 0, 90, 90) and other.evaluate("localStorage.length") == 0
    other.keyboard.press("m")
    found |= contrasts(other)
    assert {"not scored", "suspicious", "Finish", "Delete mark"} <= {text for text, _ in found}
    assert {text: ratio for text, ratio in found.items() if ratio < 4.5} == {}


def test_the_viewer_tells_where_it_is_and_what_is_missing(session, new_tab):
    def dark_share():
        reds = page.evaluate(PIXELS, [-30, -30, 60, 60])[::4]
        return sum(red < 110 for red in reds) / len(reds)

    page = new_tab(session.address)
    look_at(page, 700, 700, 0.4)
    assert dark_share() == 0
    expect(page.locator("#bar")).to_have_text("100 µm")
    assert page.locator("#bar").bounding_box()["width"] == pytest.approx(100 / 0.5 * 0.4, abs=1)
    page.keyboard.press("o")  # the hatching stays
    button(page, "6 tiles not scored").click()
    until(page, lambda: f"&x={(BLURRED[0] + BLURRED[2]) // 2}&y=700&" in page.url)
    assert 0.03 < dark_share() < 0.3

    button(page, "40×").click()
    overview = page.locator("#overview").bounding_box()
    page.mouse.click(overview["x"] + overview["width"] / 4, overview["y"] + overview["height"] / 2)
    until(page, lambda: re.search(r"&x=[45]\d\d&y=[45]\d\d&scale=2$", page.url))
    page.route("**/tiles/**", lambda route: route.abort())
    page.reload()
    expect(page.locator("#magnification")).to_have_text("40×")
    expect(page.locator("#bar")).to_have_text("20 µm")
    expect(page.locator("#unloaded")).to_contain_text("did not load. Trying again")
    until(page, lambda: dark_share() > 0.8)
    page.unroute_all(behavior="ignoreErrors")
    expect(page.locator("#picture")).to_have_attribute("aria-busy", "false")
    expect(page.locator("#unloaded")).to_be_hidden()
    assert dark_share() == 0
    page.keyboard.press("m")
    expect(page.locator("#key")).to_contain_text(re.compile("lesion.*normal tissue.*not scored.*map", re.DOTALL))
    expect(page.locator("#key .ramp")).to_be_visible()


def test_the_heat_lies_exactly_on_its_tissue_at_the_far_end_of_a_large_slide(learn, new_tab, tmp_path):
    def edge(is_across):
        """Where red changes most on a line through the centre of the canvas, in its pixels."""
        expect(page.locator("#picture")).to_have_attribute("aria-busy", "false")
        reds = page.evaluate(PIXELS, [-30, -20, 60, 1] if is_across else [-20, -30, 1, 60])[::4]
        return sum(abs(red - reds[-1]) > abs(red - reds[0]) for red in reds)

    width, height, hot = 60_201, 30_801, (53_760, 24_640, 57_344, 28_224)
    slide_results.write_large(tmp_path / "large.tiff", width, height, hot)
    grid, around = Grid(width, height, 224, 1.0), (53_000, 24_000, width, height)
    slide_results.write_results(tmp_path / "results", tmp_path / "large.tiff", [shapely.box(*hot)], None, grid, around)
    session = Session(stand_in.write(tmp_path / "model"), tmp_path / "results", tmp_path / "out").start()
    try:
        page = new_tab(session.address)
        press(page, "o")
        for scale in (0.015, 0.4):
            look_at(page, *hot[2:], scale)
            painted(page)
            assert [edge(True), edge(False)] == pytest.approx([30, 30], abs=1)
        page.route("**/tiles/**", lambda route: route.fulfill(body=support.encoded(support.noise(0) * 0)))
        page.reload()  # with black tissue, so that only the map has an edge
        press(page, "om")
        for scale in (0.1, 0.4):
            look_at(page, *hot[2:], scale)
            painted(page)
            assert [edge(True), edge(False)] == pytest.approx([30, 30], abs=1)
            assert page.evaluate(PIXELS, [-20, -20, 1, 1])[0] > 100
    finally:
        session.stop()


@pytest.mark.thorough
def test_on_a_tablet_a_polygon_is_drawn_and_deleted_by_touch(session, new_tab):
    page = new_tab(session.address, "tablet")
    at = look_at(page, 1000, 650, 0.5)
    page.tap("#polygon")
    for corner in ((600, 500), (900, 500), (900, 800), (600, 500)):
        page.touchscreen.tap(*at(*corner))
    showing(page, "tumour.tiff, mark 1")
    assert lesions(session) == [("Anomaly", near(600, 500, 900, 800))]
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
    page.tap("#delete")
    showing(page, "tumour.tiff")
    assert not lesions(session)
