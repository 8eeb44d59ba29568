"""The queue, the viewer and the Threshold screen."""

import re

import pytest
from playwright.sync_api import expect

from tests import reviews
from tests.review_page.driving import drag, open_screen, painted, press, ready, until


def queue(page):
    return page.evaluate("fetch('api/queue').then((answer) => answer.json())")


def test_the_keyboard_alone_gives_every_verdict_and_users_text_stays_text(session, new_tab):
    (session.camera / "holes").mkdir()
    (session.camera / "hole-0.png").rename(session.camera / "holes" / reviews.ODD_NAME)
    (session.camera / "hole-1.png").rename(session.camera / "holes/hole-1.png")
    (session.camera / "cut.png").write_bytes((session.camera / "hole-2.png").read_bytes()[:500])
    page = new_tab(session.start().address)
    keys, kind = [row["key"] for row in queue(page)], "<b onclick=alert(1)>dent"
    press(page, f"k{kind}\n")
    expect(page.locator("#kinds")).to_contain_text(kind)
    press(page, *"1bsuggsGGGG")
    expect(page.locator("#empty")).to_contain_text("All done")
    expect(page.locator("#tally")).to_have_text("6 good, 3 bad, 1 skipped")
    labels = [("bad", kind), ("bad", kind), ("bad", ""), ("good", ""), ("good", ""), ("skip", ""), *[("good", "")] * 4]
    saved = session.review.records.store.current().values()
    assert [(one.key, (one.label, one.kind)) for one in saved] == list(zip(keys, labels, strict=True))

    page.select_option("#filter-verdict", "bad")
    expect(page.locator("#position")).to_contain_text("1 of 3")
    page.focus("#filter-verdict")
    press(page, "g")  # though the menu has the focus
    expect(page.locator("#position")).to_contain_text("1 of 2")
    page.select_option("#filter-verdict", "all")
    page.select_option("#filter-folder", "camera/holes")
    expect(page.locator(".row")).to_have_count(2)
    page.get_by_text(reviews.ODD_NAME, exact=True).click()
    expect(page.locator("#path")).to_contain_text(reviews.ODD_NAME)
    assert page.locator("img[src=x], b[onclick]").count() == 0
    page.click("#show-problems")
    expect(page.locator("#problems")).to_contain_text(re.compile("cut.png.*damaged"))


def test_the_viewer_zooms_pans_shows_the_map_and_takes_a_box(page, session):
    expect(page.locator("#similar")).to_contain_text("Most similar good image")
    first = painted(page)
    page.keyboard.press("o")
    plain = painted(page)
    assert first["outline"] > 50 and plain["outline"] == 0
    with page.expect_response(re.compile("/heat")):
        page.keyboard.press("m")
    until(page, lambda: painted(page) != plain)  # once it is decoded
    page.keyboard.type("m+")
    drag(page, (0.5, 0.5), (0.7, 0.5))
    page.keyboard.press("x")
    drag(page, (0.3, 0.3), (0.7, 0.5))
    page.keyboard.press("b")
    expect(page.locator("#tally")).to_have_text("0 good, 1 bad")
    # At a zoom of 1.6 the square shows 60 of the image's 96 pixels, and the drag has moved them 12 to the right.
    assert session.review.verdicts[session.key("hole-0")].details.boxes == [pytest.approx((24, 36, 24, 12), abs=1)]


def test_each_region_is_shown_with_its_kind_and_its_reason(page, session):
    expect(page.locator("#words")).to_contain_text("Found: hole (unusual surface).")
    labelled = painted(page)["label"]
    page.keyboard.press("o")
    assert labelled > 500 and painted(page)["label"] == 0
    page.goto(f"{session.address}#review/{session.key('stamp-0')}")
    expect(page.locator("#words")).to_contain_text("Found: unknown kind (unusual surface).")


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
    until(page, lambda: held)
    held[0].continue_()
    expect(page.locator("#answer")).to_have_text("Flagged.")
    expect(page.locator(".row").last).to_contain_text(more[-1]["name"])
    assert page.locator(".row").count() < 20
    page.select_option("#filter-product", "b")
    expect(page.locator("#position")).to_contain_text("1 of 5,000")


def test_moving_the_rate_shows_what_changes_sides(page):
    open_screen(page, "Threshold")
    expect(page.locator("#rate-results")).to_contain_text("None. Move a slider")
    page.check("#use-check")
    page.locator("#check-rate").press("End")
    expect(page.locator("pre")).to_contain_text("RESULTS --check-rate 0.5")
    expect(page.locator(".count.check b")).to_have_text("1")
    page.uncheck("#use-check")
    page.locator("#rate").press("End")
    expect(page.locator("pre")).to_contain_text("RESULTS --false-alarm-rate 0.5")
    expect(page.get_by_text("good → bad")).to_have_count(1)
    page.locator(".cards a").first.click()
    ready(page, "smudge")
    expect(page.locator("#answer")).to_have_text("Passed.")
