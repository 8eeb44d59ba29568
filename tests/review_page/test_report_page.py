"""The report, as it is printed for someone to sign."""

import re

import pytest
from playwright.sync_api import expect
from scipy import stats

from offnorm.evaluation import gallery, mistakes, report
from offnorm.evaluation.results import Metrics
from tests import stand_in
from tests.review_page.test_page_looks import contrasts

PRINTED = {"width": round(178 / 25.4 * 96), "height": round(245 / 25.4 * 96)}  # what fits on both A4 and Letter


@pytest.fixture
def printed(windows, tmp_path):
    """Gives the report on so many good images that pass and fail, and bad ones that do."""
    model, page = stand_in.Model(str(stand_in.write(tmp_path, seen="abc"))), windows("desktop").new_page()
    page.emulate_media(media="print")
    page.set_viewport_size(PRINTED)

    def show(passed, rejected, missed, found):
        outcomes = [(False, False)] * passed + [(False, True)] * rejected + [(True, False)] * missed
        images = [mistakes.Tested(bad, "dent", 20 * flag, flag) for bad, flag in outcomes + [(True, True)] * found]
        background = report.Background(data=f"/data/{'very-long-' * 20}name", drift="The images are darker.")
        metrics = Metrics(data_digest="0123abcd", recall=0.5, false_alarm_rate=0.5, f1=0.5)
        page.set_content(report.render(model, metrics, images, {}, gallery.Gallery(), background))
        return page

    yield show
    page.close()


def test_the_first_page_has_two_figures_with_their_ranges_and_then_what_was_tested(printed):
    page = printed(passed=38, rejected=2, missed=3, found=22)
    for name, wrong, tested in (("#false-alarms", 2, 40), ("#misses", 3, 25)):
        low, high = stats.beta.ppf([0.025, 0.975], [wrong, wrong + 1], [tested - wrong + 1, tested - wrong])
        figures = f"{wrong / tested:.1%}.*{wrong} of {tested} .*range {low:.1%} to {high:.1%}"
        expect(page.locator(name)).to_have_text(re.compile(figures, re.DOTALL))
    said = " ".join(page.locator("#summary").inner_text().split())
    assert len(re.findall(r"\d\.\d%", said)) == 6
    assert re.search(r"Misses.*Model first.*Tested \d{4}-\d\d-\d\d.*/data/.*0123abcd.*3 images.*Signature", said)
    assert not re.search("expect .* to|recall\t|false alarms\t", page.locator("body").inner_text())  # no second figure
    assert page.locator("#summary").bounding_box()["height"] < PRINTED["height"]
    assert page.evaluate("document.documentElement.scrollWidth") <= PRINTED["width"]
    assert min(contrasts(page).values()) >= 4.5
    # The first page holds nothing else.
    assert [page.pdf(page_ranges=pages).count(b"/Subtype /Image") > 0 for pages in ("1", "2-")] == [False, True]


def test_a_figure_without_test_images_is_said_not_to_be_measured(printed):
    for counts, missing, other in (
        ((20, 0, 0, 0), "#misses", "#false-alarms"),
        ((0, 0, 0, 9), "#false-alarms", "#misses"),
    ):
        page = printed(*counts)
        expect(page.locator(missing)).to_have_text(re.compile(r"Not measured\s+No \w+ part was tested\.\s*$"))
        expect(page.locator(other)).to_contain_text("range 0.0% to")
