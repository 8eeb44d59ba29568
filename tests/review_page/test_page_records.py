"""A verdict, its kind and its boxes are one record, with one draft. None is given unseen."""

import numpy as np
import pytest
from playwright.sync_api import expect

from offnorm.runtime.images import masks
from tests import support
from tests.review_page.driving import button, draw_box, painted, press, ready, until

# Does something in the very moment in which the next picture appears.
AT_THE_NEXT_PICTURE = """new MutationObserver((_, observer) => { observer.disconnect(); ACTION; })
    .observe(document.querySelector("#path"), { childList: true })"""


def test_a_box_joins_the_kind_and_shows_that_it_is_unsaved_until_it_is_saved(page, session):
    press(page, "khole\n")
    ready(page, "hole-1")
    page.goto(f"{session.address}#review/{session.key('hole-0')}")
    ready(page, "hole-0")
    expect(page.locator("#kind")).to_have_value("hole")
    draw_box(page)
    draw_box(page, (0.75, 0.75), (1.1, 1.1))
    expect(page.locator("#unsaved")).to_be_visible()
    expect(page.locator(".row[aria-current]")).to_contain_text("not saved")
    assert painted(page)["saved"] == 0 < painted(page)["unsaved"] and session.saved() == {"hole-0": ("bad", "hole", 0)}
    press(page, "b")
    ready(page, "hole-1")
    page.goto(f"{session.address}#review/{session.key('hole-0')}")
    ready(page, "hole-0")
    expect(page.locator("#unsaved")).to_be_hidden()
    assert painted(page)["saved"] > 0 == painted(page)["unsaved"] and session.saved() == {"hole-0": ("bad", "hole", 2)}
    expected = np.zeros((96, 96), bool)
    expected[24:48, 24:48] = expected[72:, 72:] = True
    assert np.array_equal(masks.read(support.rows(session.out / "verdicts.csv")[0]["mask"]), expected)

    press(page, "kcrack\n")  # another kind keeps the boxes
    ready(page, "hole-1")
    assert session.saved() == {"hole-0": ("bad", "crack", 2)}


def test_a_draft_stays_with_its_image_through_a_reload_and_a_slip(page, session):
    draw_box(page)
    press(page, "kdent")
    page.get_by_title("camera/hole-1.png").click()
    ready(page, "hole-1")
    expect(page.locator("#kind")).to_have_value("")
    assert painted(page)["unsaved"] == 0
    press(page, "b")
    ready(page, "hole-2")
    page.reload()
    page.get_by_text("1 image with a box or a kind that is not saved").click()
    ready(page, "hole-0")
    press(page, "g", "u")
    expect(page.locator("#saved")).to_have_text("Undone: hole-0.png")
    expect(page.locator("#kind")).to_have_value("dent")
    press(page, "b")
    expect(page.locator("#tally")).to_have_text("0 good, 2 bad")
    assert session.saved() == {"hole-1": ("bad", "", 0), "hole-0": ("bad", "dent", 1)}
    expect(page.locator("#drafts")).to_be_hidden()


def test_a_double_tap_judges_one_image(page, session):
    page.dblclick("#bad")
    ready(page, "hole-1")
    page.evaluate(AT_THE_NEXT_PICTURE.replace("ACTION", "document.querySelector('#bad').click()"))
    page.click("#bad")
    ready(page, "hole-2")
    expect(page.locator("#hasty")).to_contain_text("did not count")
    held = []
    page.route("**/api/verdicts", lambda route: held.append(route) if route.request.post_data else route.continue_())
    page.keyboard.type("bgs1")  # ahead of the server's answer
    until(page, lambda: held)
    expect(page.locator("#hasty")).to_be_visible()
    held[0].continue_()
    ready(page, "stamp-0")
    assert session.saved() == {f"hole-{number}": ("bad", "", 0) for number in range(3)}
    page.dblclick("#undo")
    ready(page, "hole-2")
    assert len(session.saved()) == 2
    page.unroute_all(behavior="ignoreErrors")
    page.evaluate("sooner[300] = 600_000")  # the next picture is not on show for long enough
    page.keyboard.press("b")
    expect(page.locator("#words")).to_contain_text("unknown kind")
    page.keyboard.press("b")
    expect(page.locator("#hasty")).to_contain_text("did not count")
    assert len(session.saved()) == 3


@pytest.mark.thorough
def test_a_held_key_judges_one_image_at_most(page, session):
    def hold(key):
        """Down, and repeated on two pictures that have been seen."""
        for _ in range(3):
            ready(page)
            page.keyboard.down(key)
        page.keyboard.up(key)
        ready(page)

    page.click("#good")
    hold("Enter")
    assert list(session.saved()) == ["hole-0"]
    page.focus("#good")  # as by the Tab key
    hold("Enter")
    hold("b")
    assert [label for label, *_ in session.saved().values()] == ["good", "good", "bad"]


@pytest.mark.thorough
def test_a_kind_keeps_its_number_through_corrections_a_reload_and_a_restart(page, session):
    press(page, "kdent\n", "kcrack\n", "kBurr\n")
    ready(page, "stamp-0")
    session.judge("bad", "hole-0", kind="dent", boxes=[(1, 1, 5, 5)])  # so it is no longer the oldest verdict
    session.judge("good", "hole-1")
    session.start()
    page.reload()
    expect(page.locator("#kinds button")).to_have_text(["1 dent", "3 Burr"])
    press(page, "2", "3", "1", "kburr\n", "kcrack\n")
    expect(page.locator("#kinds button")).to_have_text(["1 dent", "2 crack", "3 Burr"])
    assert [kind for _, kind, _ in session.saved().values()][3:] == ["Burr", "dent", "Burr", "crack"]


def test_the_arrow_keys_move_in_the_queue_after_a_filter_was_used(page):
    page.focus("#filter-verdict")
    page.select_option("#filter-verdict", "all")
    page.keyboard.press("ArrowDown")
    page.focus("#filter-verdict")  # as after choosing what was chosen already
    page.keyboard.press("ArrowRight")
    ready(page, "hole-2")
    expect(page.locator("#filter-verdict")).to_have_value("all")


def test_skipped_images_and_copies_are_counted(session, new_tab):
    for name in ("hole-0-again", "hole-0-more"):
        (session.camera / f"{name}.png").write_bytes((session.camera / "hole-0.png").read_bytes())
    page = new_tab(session.start().address)
    expect(page.locator("#copies")).to_have_text("2 files not listed: copies of another image")
    expect(page.locator("#words")).to_contain_text("also counts for 2 identical files: hole-0-again.png, hole-0-more")
    session.judge("good", "hole-2", *(f"stamp-{number}" for number in range(4)), "smudge", "plain-0", "plain-1")
    expect(page.locator("#tally")).to_have_text("8 good, 0 bad")
    press(page, "s", "s")
    expect(page.locator("#tally")).to_have_text("8 good, 0 bad, 2 skipped")
    expect(page.locator("#empty h2")).to_have_text("All done, except 2 that you skipped")
    button(page, "Show the skipped").click()
    expect(page.locator("#position")).to_contain_text("1 of 2")
