"""No verdict is lost to a second tab, a lost connection, a kill, or a camera that writes over its files."""

import contextlib
import re
import shutil
import signal

import pytest
from playwright.sync_api import expect

from offnorm.runtime.images import reading
from tests import support
from tests.review_page.driving import between_two_polls, button, draw_box, open_screen, painted, press, ready


def lose(page, method, after_arriving):
    """Requests of that method get no answer, until `page.unroute_all()`."""

    def handle(route):
        if route.request.method != method:
            return route.continue_()
        if after_arriving:
            route.fetch()
        return route.abort()

    page.route(re.compile("/api/verdicts"), handle)


def test_a_second_tab_or_a_reload_loses_no_verdict(page, session, new_tab):
    other = new_tab(page.url)
    ready(other, "hole-0")
    press(page, "b", "b")
    expect(other.locator("#tally")).to_have_text("0 good, 2 bad")
    press(other, "g")
    expect(other.locator("#error")).to_contain_text("judged bad in another tab")
    expect(other.locator("#standing")).to_have_text("You said bad")
    press(other, "u", "g")  # it has nothing of its own to undo, and now knows what it replaces
    expect(page.locator("#tally")).to_have_text("1 good, 1 bad")
    page.reload()
    expect(page.locator("#position")).to_contain_text("1 of 8")
    press(page, "u")
    expect(other.locator("#tally")).to_have_text("1 good, 0 bad")

    press(page, "u")
    expect(page.locator("#error")).to_contain_text("Nothing was undone: this was judged good in another tab")
    ready(page, "hole-0")
    expect(page.locator("#standing")).to_have_text("You said good")
    expect(page.locator("#saved")).to_be_empty()
    assert session.saved() == {"hole-0": ("good", "", 0)}
    press(other, "u")
    expect(other.locator("#saved")).to_have_text("Undone: hole-0.png is bad again")


@pytest.mark.thorough
def test_a_second_tab_shows_the_first_ones_box_and_adds_to_it(page, session, new_tab):
    other = new_tab(page.url)
    draw_box(other, (0.6, 0.6), (0.8, 0.8))
    draw_box(page)
    press(page, "khole\n")
    expect(other.locator("#standing")).to_have_text("You said bad: hole")
    assert painted(other)["saved"] > 0 and painted(other)["unsaved"] > 0
    press(other, "b")
    expect(other.locator("#error")).to_contain_text("in another tab")
    press(other, "b")
    ready(other, "hole-1")
    assert session.saved() == {"hole-0": ("bad", "hole", 2)}


def test_a_lost_connection_keeps_the_box_and_delivers_the_verdict(page, session):
    draw_box(page)
    session.stop()
    expect(page.locator("#offline")).to_be_visible()
    session.start()
    expect(page.locator("#offline")).to_be_hidden()
    assert painted(page)["unsaved"] > 0
    lose(page, "POST", after_arriving=False)
    press(page, "khole\n")
    expect(page.locator("#pending")).to_contain_text("no answer yet to “bad” for hole-0.png")
    page.keyboard.type("gg")
    page.reload()
    expect(page.locator("#kind")).to_have_value("hole")
    assert painted(page)["unsaved"] > 0 and not session.saved()
    page.unroute_all(behavior="ignoreErrors")
    expect(page.locator("#saved")).to_have_text("Saved as bad: hole-0.png")
    expect(page.locator("#pending")).to_be_hidden()
    ready(page, "hole-0")  # it stays, for the user may be about to press again
    assert session.saved() == {"hole-0": ("bad", "hole", 1)}


def test_a_picture_that_did_not_arrive_takes_no_verdict_and_is_fetched_again(page, session):
    page.route(f"**/items/{session.key('plain-0')}/picture", lambda route: route.abort())
    page.goto(f"{session.address}#review/{session.key('plain-0')}")
    expect(page.locator("#words")).to_have_text("This cannot be shown.")
    page.keyboard.press("g")
    page.unroute_all(behavior="ignoreErrors")
    expect(page.locator("#answer")).to_have_text("Passed.")
    assert not session.saved()


def test_a_change_whose_answer_was_lost_counts_once_and_is_called_done(page, session):
    session.judge("good", "hole-0")
    page.reload()
    for method, key, said in (("POST", "b", "Saved as bad: hole-0.png"), ("DELETE", "u", "hole-0.png is good again")):
        lose(page, method, after_arriving=True)
        press(page, key)
        expect(page.locator("#pending")).to_contain_text("no answer yet")
        expect(page.locator("#error")).to_be_hidden()
        page.unroute_all(behavior="ignoreErrors")
        expect(page.locator("#saved")).to_contain_text(said)
    assert session.saved() == {"hole-0": ("good", "", 0)}  # one undo was enough


def test_a_kill_loses_no_verdict_and_the_page_reconnects(session, new_tab):
    session.stop()  # its scores are in the cache, so the command needs no model
    out = session.out
    (out / ".offnorm").write_text("cache\nimages\nverdicts.csv\nverdicts.sqlite\n")

    @contextlib.contextmanager
    def command(port):
        with support.start("review", session.model, session.camera, "--out", out, "--port", port, "--no-browser") as it:
            try:
                yield it, re.search(r"http://127.0.0.1:(\d+)/\S+", it.stdout.readline())
            finally:
                it.kill()

    with command(0) as (_, address):
        page = new_tab(address[0])
        expect(page.locator("#position")).to_contain_text("1 of 10")
        press(page, "b", "b", "g")
        ready(page, "stamp-0")
    assert [row["label"] for row in support.rows(out / "verdicts.csv")] == ["bad", "bad", "good"]
    page.keyboard.type("gg")
    expect(page.locator("#pending")).to_contain_text("no answer yet")
    expect(page.locator("#offline")).to_be_visible()
    assert [label for label, *_ in session.saved().values()] == ["bad", "bad", "good"]
    with command(address[1]) as (process, again):
        assert again[0] != address[0]
        expect(page.locator("#offline")).to_be_hidden()
        expect(page.locator("#saved")).to_have_text("Saved as good: stamp-0.png")
        expect(page.locator("#position")).to_contain_text("1 of 7")
        press(page, "b", "s")
        expect(page.locator("#tally")).to_have_text("1 good, 3 bad, 1 skipped")
        process.send_signal(signal.SIGTERM)
        assert "1 good and 3 bad, and 1 skipped" in process.communicate()[0] and process.returncode == 0
    assert [row["label"] for row in support.rows(out / "verdicts.csv")] == ["bad", "bad", "good", "bad"]
    written = [path for path in out.rglob("*") if path.is_file() and not path.name.startswith(".offnorm")]
    assert all(path.stat().st_mode & 0o077 == 0 for path in written)
    assert not any(again[0].partition("=")[2].encode() in path.read_bytes() for path in written)


def test_verdicts_outlast_the_cameras_files_and_can_still_be_corrected(page, session):
    keys = {name: session.key(name) for name in ("hole-0", "plain-0")}
    press(page, "g")
    ready(page, "hole-1")
    session.judge("good", "plain-0")
    shutil.copy(session.camera / "hole-1.png", session.camera / "plain-0.png")
    rows = support.rows(session.out / "verdicts.csv")
    assert [reading.read(row["path"]).digest() for row in rows] == list(keys.values())

    with between_two_polls(page):  # so no failed request tells the page of the restart
        session.stop()
        shutil.rmtree(session.camera)
        shutil.rmtree(session.out / "cache")
        session.start()
    page.select_option("#filter-verdict", "good")
    expect(page.locator(".row .name")).to_have_text(["hole-0.png", "plain-0.png"])
    ready(page, "hole-0")
    expect(page.locator("#words")).to_contain_text("the review's own copy")
    assert painted(page)["outline"] > 0
    draw_box(page)
    press(page, "b")
    expect(page.locator("#tally")).to_have_text("1 good, 1 bad")
    assert session.saved() == {"plain-0": ("good", "", 0), "hole-0": ("bad", "", 1)}


def test_news_does_not_take_a_button_from_under_a_finger(page, session):
    session.judge("good", "stamp-0")
    open_screen(page, "Learn")
    expect(button(page, "Learn")).to_be_enabled()
    button(page, "Learn").hover()
    page.mouse.down()
    with page.expect_response("**/api/state"):
        session.judge("good", "stamp-1")
    page.wait_for_timeout(300)  # in which the page would draw the button anew
    page.mouse.up()
    expect(button(page, "Accept")).to_be_visible()


def test_a_manifest_that_cannot_be_written_is_told_and_costs_no_verdict(page, session):
    (session.out / "verdicts.csv").unlink()
    (session.out / "verdicts.csv").mkdir()  # as a spreadsheet on Windows holds on to the file
    press(page, "b")
    expect(page.locator("#failure")).to_contain_text("verdicts.csv is not up to date")
    ready(page, "hole-1")
    (session.out / "verdicts.csv").rmdir()
    expect(page.locator("#failure")).to_be_hidden()
    assert [row["label"] for row in support.rows(session.out / "verdicts.csv")] == ["bad"]
