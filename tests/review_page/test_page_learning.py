"""Learn shows the truth, and a model is accepted only for the verdicts that it learned from."""

import contextlib
import os
import threading
from unittest import mock

import pytest
from playwright.sync_api import expect

from offnorm.base import files, progress
from offnorm.base.errors import OffnormError
from offnorm.evaluation.results import Metrics
from offnorm.reviewing.line import Line
from offnorm.reviewing.refusals import ConflictError
from offnorm.runtime.model import card
from offnorm.updating import releasing, verdicts
from tests import stand_in
from tests.review_page.driving import between_two_polls, button, open_screen, press, ready

STAMPS = [f"stamp-{number}" for number in range(4)]


@pytest.fixture
def page(session, new_tab):
    return new_tab(f"{session.address}#learn")


def changes(page):
    """Each card's lines, once the proposal is there."""
    page.locator("#changes").wait_for()
    return sorted(card.split("\n") for card in page.locator("#changes a").all_inner_texts())


def accepted(session):
    session.review.learn()
    session.review.worker.wait()
    session.review.accept(session.review.rounds.proposal.id)
    session.review.worker.wait()
    return session.review.models.in_use.id


def hold(learn):
    """Learning reports its progress, and goes on only once the event is set."""
    go_on = threading.Event()

    def slowly(*args, **options):
        while not go_on.wait(0.02):
            progress.advance("pondering", 1, 5)
        return stand_in.learn(*args, **options)

    learn.side_effect = slowly
    return go_on


def test_a_proposal_whose_verdicts_have_changed_cannot_be_accepted(page, session):
    session.judge("good", "hole-0", "stamp-0")
    button(page, "Learn").click()
    expect(button(page, "Accept")).to_be_visible()
    proposal = session.review.rounds.proposal.id
    banner = page.get_by_text("The new model is out of date")
    for _ in range(3):  # the page ignores a key that comes while it is redrawn
        page.get_by_title("hole-0.png").last.click()
        ready(page, "hole-0")
        press(page, "b")
        with contextlib.suppress(AssertionError):
            expect(banner).to_be_visible(timeout=10_000)
            break
    banner.click()
    expect(page.locator("#lesson")).to_contain_text("can no longer be accepted. You have given or changed 1 verdict")
    expect(button(page, "Accept")).to_have_count(0)
    with pytest.raises(ConflictError, match="changed 1 verdict"):  # as from a tab that has not heard of it
        session.review.accept(proposal)
    assert not (session.out / "model").exists()
    button(page, "Learn again").click()
    button(page, "Accept").click()
    expect(page.locator("#lesson")).to_contain_text("The model in use has learned from all of them")
    installed = stand_in.Model(card.find(str(session.out)))
    judged = installed.predict([session.camera / "hole-0.png", session.camera / "stamp-0.png"])
    assert [found.is_anomaly for found in judged] == [True, False]

    session.judge("bad", "stamp-0")
    open_screen(page, "Review")
    expect(page.locator("#proposal")).to_contain_text("learned from 1 verdict that you have changed")


def test_the_real_changes_are_listed_apart_from_the_estimate(page, session):
    session.judge("good", *STAMPS[:2], "plain-0")
    session.judge("bad", "hole-0", "smudge")
    button(page, "Learn").click()
    assert changes(page) == [
        *([f"{name}.png", "you said good", "now passes: better"] for name in STAMPS[:2]),
        *([f"{name}.png", "not judged", "now passes"] for name in STAMPS[2:]),
    ]
    expect(page.locator("#passed-bad a")).to_contain_text(["smudge.png"])
    # Without itself, each stamp has only one other, which is too few.
    rows = ["Good parts rejected", "2 of 3", "2 of 3", "Bad parts missed", "1 of 2", "1 of 2"]
    expect(page.locator("#estimate td")).to_have_text(rows)


def test_a_second_round_is_compared_with_the_model_in_use(page, session):
    session.judge("good", *STAMPS[:3])
    accepted(session)
    session.judge("good", "hole-2")
    button(page, "Learn").click()
    assert changes(page) == [["hole-2.png", "you said good", "now passes: better"]]
    expect(page.locator("#estimate td").nth(1)).to_have_text("1 of 4")  # the first model rejects all four

    for verdict in [session.review.verdicts[session.key(name)] for name in STAMPS[1:3]]:
        session.review.records.undo(verdict.id, verdict.key)
    button(page, "Learn again").click()
    expect(page.locator("#changes h2")).to_have_text("What changes: 4 images")
    assert changes(page)[1:] == [[f"{name}.png", "not judged", "now flagged"] for name in STAMPS[1:]]


def test_too_few_verdicts_are_told_at_once_and_the_message_follows_them(page, session, learn):
    session.judge("bad", "hole-0")
    expect(page.locator("#lesson")).to_contain_text("0 good and 1 bad")
    expect(page.locator("#lesson .warning")).to_have_text(
        verdicts.too_few(session.review.verdicts[session.key("hole-0")].entries(str(session.out)))
    )
    expect(button(page, "Learn")).to_be_disabled()
    assert not learn.called
    session.judge("good", "plain-0")
    expect(page.locator("#lesson .warning")).to_have_count(0)
    button(page, "Learn").click()
    expect(page.locator("#lesson .warning")).to_contain_text("Judge images that it gets wrong")
    expect(button(page, "Accept")).to_have_count(0)
    session.judge("good", "stamp-0")
    expect(page.locator("#lesson")).not_to_contain_text("Judge images that it gets wrong")
    button(page, "Learn again").click()
    expect(button(page, "Accept")).to_be_visible()


def test_doubtful_verdicts_are_shown_and_asked_about_before_learning(page, session):
    session.judge("good", "hole-0", "hole-1", "stamp-0")
    session.judge("bad", "hole-2", kind="hole")
    button(page, "Learn").click()
    first, second = page.locator(".doubt").nth(0), page.locator(".doubt").nth(1)
    expect(first.locator("figcaption")).to_have_text(
        ["hole-0.png", "you said good", "hole-2.png", "you said bad: hole"]
    )
    for picture in first.locator("img").all():
        expect(picture).to_have_js_property("naturalWidth", stand_in.SIDE)
    picture, spot = first.locator("img").first.bounding_box(), first.locator(".spot").bounding_box()
    place = [spot["x"] - picture["x"], spot["y"] - picture["y"], spot["width"], spot["height"]]
    assert [value * stand_in.SIDE / picture["width"] for value in place] == pytest.approx([20, 30, 20, 20], abs=0.5)
    expect(button(page, "Learn")).to_be_disabled()
    assert session.review.rounds.proposal is None
    first.get_by_role("button", name="No, it is bad").click()
    second.get_by_role("button", name="Yes, it is good").click()
    expect(page.locator("#lesson")).to_contain_text("Every question is answered")
    with between_two_polls(page):
        session.start()  # the answers are kept
    button(page, "Learn").click()
    assert [name for name, *_ in changes(page)] == ["hole-1.png", "stamp-0.png"]


def test_threshold_counts_learned_images_as_if_they_were_new(page, session):
    session.judge("good", *STAMPS[:3], "plain-0")
    accepted(session)
    page.goto(f"{session.address}#threshold?rate=0.5")
    expect(page.locator("#memorised")).to_contain_text("learned from 4 images")
    # The stamps score 9 when they are left out, and 0 in the model itself. At 50% the threshold is 7.
    expect(page.get_by_role("row", name="You said good").locator("td")).to_have_text(["You said good", "1", "3"])

    session.model = stand_in.write(session.out.parent / "other", "other", seen=map(session.key, STAMPS))
    with between_two_polls(page):
        session.start()
    expect(page.locator("#memorised")).to_contain_text("Not counted: 4 images")
    expect(page.get_by_role("row", name="You said good").locator("td")).to_have_text(["You said good", "1", "0"])


def test_a_proposal_survives_bringing_back_and_a_restart_or_is_said_to_be_dropped(page, session, learn):
    session.judge("good", *STAMPS[:2])
    learned = accepted(session)
    session.judge("good", "hole-0")
    go_on = hold(learn)
    button(page, "Learn").click()
    expect(page.locator("#lesson")).to_contain_text("Pondering 1 of 5")
    session.start()
    expect(page.locator("#failure")).to_contain_text("It was dropped, because the review stopped")
    button(page, "Learn again").click()
    expect(page.locator("#failure")).to_be_hidden()
    button(page, "Bring back").click()
    expect(page.get_by_role("row", name="Yours")).to_contain_text("in use")
    go_on.set()
    assert len(changes(page)) == 5 and learn.call_count == 3
    button(page, "Bring back").click()
    expect(page.locator("#changes h2")).to_have_text("What changes: 1 image")
    assert card.Card.load(str(session.out / "model")).id == learned
    proposal = session.review.rounds.proposal.id
    session.start()
    page.reload()
    button(page, "Accept").click()
    expect(page.get_by_role("row", name="Learned from 3 verdicts")).to_contain_text("in use")
    assert card.Card.load(str(session.out / "model")).id == proposal


def test_a_failure_shows_on_every_screen(page, session, learn):
    session.judge("good", "stamp-0")
    learn.side_effect = OffnormError("It would be <b>blind</b>.")
    button(page, "Learn").click()
    for screen in ("Review", "Threshold", "Learn"):
        open_screen(page, screen)
        expect(page.locator(f"#{screen.lower()}")).to_be_visible()
        expect(page.get_by_text("Learning did not finish. It would be <b>blind</b>.")).to_be_visible()
    button(page, "Dismiss").click()
    expect(page.locator("#failure")).to_be_hidden()


def test_accepting_releases_to_the_line_unless_the_gate_objects(session, new_tab, tmp_path):
    serving = tmp_path / "serving"

    def release(gate, model, entries):
        assert [entry.name for entry in entries] == [str(session.camera / "stamp-0.png")]
        files.copy(model, version := f"{gate.serving_dir}/{len(files.names(gate.serving_dir)) + 1}")
        return releasing.Released(version, Metrics(normal_images=7, false_alarm_rate=0), "seven images")

    session.start(Line(releasing.Gate.of(str(serving), str(session.model)), mask=0o027)).judge("good", "stamp-0")
    page = new_tab(f"{session.address}#learn")
    with mock.patch.object(
        releasing.Gate, "release", autospec=True, side_effect=OffnormError("It misses too many.")
    ) as gate:
        button(page, "Learn").click()
        button(page, "Accept, and release").click()
        expect(page.locator("#failure")).to_have_text("The release to the line failed. It misses too many.")
        gate.side_effect = release
        with between_two_polls(page):
            session.start(session.review.line)
        open_screen(page, "Review")
        page.get_by_text("The model in use has not been released to the line").click()
        button(page, "Release the model in use").click()
        expect(page.get_by_role("row", name="Learned from")).to_contain_text("on the line")
        expect(page.locator("#failure")).to_be_hidden()
        expect(page.locator("#models")).to_contain_text("It was tested on seven images")
        assert os.stat(serving / "1" / card.GRAPH_FILE).st_mode & 0o777 == 0o640
        button(page, "Bring back").click()
        expect(page.get_by_role("row", name="Yours")).to_contain_text("on the line")
    assert card.versions(str(serving)) == [1, 2] and card.served_id(str(serving)) == "first"
