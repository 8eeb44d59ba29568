"""The view survives a reload, works by touch, and can be read."""

import re
import threading

from playwright.sync_api import expect

from offnorm.base.errors import OffnormError
from offnorm.export.saved_model import batch
from tests import stand_in
from tests.review_page.driving import button, draw_box, open_screen, point_at, press, ready

LONG_NAME = "line-4_station-12_camera-top_lot-20260114-0007_cavity-3_2026-01-14T09-41-07.123456_frame-000417"
# Each piece of text in sight, with its colour and the colours behind it, nearest first.
TEXTS = """() => [...document.querySelectorAll("body *")].filter((node) => node.checkVisibility()).flatMap((node) => {
    const own = [...node.childNodes].filter((child) => child.nodeType === Node.TEXT_NODE);
    const text = node.placeholder ?? own.map((child) => child.data).join("").trim();
    const styles = [];
    for (let above = node; above; above = above.parentElement) styles.push(getComputedStyle(above));
    const colour = getComputedStyle(node, node.placeholder ? "::placeholder" : null).color;
    const opacity = styles.reduce((product, style) => product * style.opacity, 1);
    return text ? [[text, colour, opacity, styles.map((style) => style.backgroundColor)]] : [];
})"""


def luminance(colour):
    """As WCAG 2 defines it."""
    shares = [float(value) / 255 for value in re.findall(r"[\d.]+", colour)]
    red, green, blue = (share / 12.92 if share <= 0.04045 else ((share + 0.055) / 1.055) ** 2.4 for share in shares)
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


def contrast(one, other):
    darker, lighter = sorted([luminance(one), luminance(other)])
    return (lighter + 0.05) / (darker + 0.05)


def contrasts(page):
    found = {}
    for text, colour, opacity, behind in page.evaluate(TEXTS):
        assert opacity == 1, text
        found[text, colour] = contrast(colour, next(one for one in behind if one != "rgba(0, 0, 0, 0)"))
    return found


def test_the_filters_the_place_and_the_rates_are_in_the_address(session, new_tab):
    (session.camera / "a&b #1").mkdir()
    for path in session.camera.glob("stamp-*"):
        path.rename(session.camera / "a&b #1" / path.name)
    page = new_tab(session.start().address)
    page.select_option("#filter-verdict", "all")
    page.select_option("#filter-folder", "camera/a&b #1")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("ArrowDown")
    ready(page, "stamp-2")
    open_screen(page, "Threshold")
    expect(page.locator("#rate-value")).to_have_text("5%, the model's own")
    page.locator("#rate").press("ArrowRight")
    page.check("#use-check")
    expect(page.locator("pre")).to_contain_text("--false-alarm-rate 0.07 --check-rate 0.3")
    page.reload()
    for tab in (page, new_tab(page.url)):
        expect(tab.locator("pre")).to_contain_text("--false-alarm-rate 0.07 --check-rate 0.3")
        open_screen(tab, "Review")
        ready(tab, "stamp-2")
        expect(tab.locator("#position")).to_contain_text("3 of 4")
        expect(tab.locator("#filter-verdict")).to_have_value("all")
        expect(tab.locator("#filter-folder")).to_have_value("camera/a&b #1")
    page.goto(f"{session.address}#review/nothing?verdict=<b>&rate=7")
    ready(page, "hole-0")


def test_the_place_waits_for_its_image_to_be_scored(page, session):
    page.get_by_title("camera/stamp-1.png").click()
    ready(page, "stamp-1")
    session.judge("good", "hole-0")
    session.review.learn()
    session.review.worker.wait()
    go_on = threading.Event()
    batch.shared_model.side_effect = lambda folder: go_on.wait() and stand_in.Model(folder)
    for name in ("stamp-1", "stamp-2"):
        (session.camera / f"{name}.png").touch()  # so their scores are not in the cache
    try:
        session.review.accept(session.review.rounds.proposal.id)
        page.reload()
        expect(page.locator("#empty")).to_contain_text("The image that you were at comes back")
    finally:
        go_on.set()
    ready(page, "stamp-1")


def test_on_a_tablet_long_names_can_be_read_and_a_box_is_drawn_and_removed_by_touch(session, new_tab):
    def is_whole(selector):
        box = page.locator(selector).first.bounding_box()
        fits = page.locator(selector).first.evaluate("(it) => it.scrollWidth <= it.clientWidth + 1")
        return fits and 0 <= box["x"] <= box["x"] + box["width"] <= page.viewport_size["width"]

    (session.camera / "hole-0.png").rename(session.camera / f"{LONG_NAME}.png")
    page = new_tab(session.start().address, "tablet")
    ready(page, LONG_NAME)
    assert is_whole("#path") and is_whole(".row .name span:last-child")
    expect(page.locator(".row .name span:last-child").first).to_contain_text("000417.png")
    fingers = page.context.new_cdp_session(page)
    for count, (start, end) in enumerate((((0.25, 0.25), (0.5, 0.5)), ((0.5, 0.5), (0.75, 0.75))), 1):
        page.tap("#box")
        expect(page.locator("#box")).to_have_attribute("aria-pressed", "true")
        for kind, at in (("touchStart", [start]), ("touchMove", [end]), ("touchEnd", [])):
            points = [dict(zip("xy", point_at(page, shares), strict=True)) for shares in at]
            fingers.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
            page.wait_for_timeout(150)  # or Chromium sees a fling, and spends the next tap on stopping it
        expect(page.locator("#boxes button")).to_have_count(count)
    assert min(button(page, "Remove box 1").bounding_box()[side] for side in ("width", "height")) >= 44
    button(page, "Remove box 1").tap()
    page.tap("#bad")
    ready(page, "hole-1")
    assert [one.details.boxes for one in session.review.verdicts.values()] == [[(48, 48, 24, 24)]]
    assert is_whole("#saved")
    page.tap("#undo")
    session.judge("good", LONG_NAME)
    open_screen(page, "Learn")
    button(page, "Learn").tap()
    expect(page.locator("#changes figcaption").first).to_have_text(f"{LONG_NAME}.png")
    assert is_whole("#changes figcaption") and is_whole("#models table")


def test_all_text_has_a_contrast_of_four_and_a_half(session, learn, new_tab):
    assert contrast("rgb(0, 0, 0)", "rgb(255, 255, 255)") == 21
    assert round(contrast("rgb(118, 118, 118)", "rgb(255, 255, 255)"), 2) == 4.54  # the lightest grey that passes
    (session.camera / "cut.png").write_bytes(b"\x89PNG")
    page, found = new_tab(f"{session.start().address}#learn"), {}
    expect(button(page, "Learn")).to_be_disabled()
    found |= contrasts(page)
    session.judge("good", "hole-1", "stamp-0", "stamp-1")
    session.judge("bad", "hole-2", "smudge", kind="hole")
    session.judge("skip", "plain-0")
    for name, then in (("Learn", ".doubt"), ("Yes, it is good", ".doubt .badge"), ("Learn", "#changes")):
        button(page, name).click()
        page.locator(then).wait_for()
        found |= contrasts(page)
    page.goto(f"{session.address}#threshold?rate=0.1&check=0.5")
    page.locator(".cards .check").first.wait_for()
    found |= contrasts(page)
    learn.side_effect = OffnormError("It failed.")
    session.review.learn()
    for name in ("hole-0", "smudge", "plain-0"):  # each kind of row, on the colour of the current one
        page.goto(f"{session.address}#review/{session.key(name)}?verdict=all")
        ready(page, name)
        found |= contrasts(page)
    draw_box(page)
    press(page, "?")
    expect(page.locator("#failure")).to_be_visible()
    found |= contrasts(page)
    assert {"borderline", "not saved", "Kind of defect (K)", "G", "good → check"} <= {text for text, _ in found}
    assert {text: ratio for text, ratio in found.items() if ratio < 4.5} == {}
