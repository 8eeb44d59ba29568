"""What users read is free of the code's own terms."""

import re

from tests import support

JARGON = re.compile(r"bless|codebook|cross.?fit", re.IGNORECASE)


def test_what_train_prints_and_its_report_hold_no_jargon(run):
    printed = (run.parent / "first-output.txt").read_text().replace(str(run.parent), "")
    report = re.sub(r'src="data:[^"]*"', "", (run / "report.html").read_text())
    assert "False alarms are about" in printed and "good parts rejected" in report
    assert JARGON.findall(printed) == JARGON.findall(report) == []


def test_no_branch_of_a_report_or_of_the_review_page_holds_jargon():
    pages = [*support.ROOT.glob("offnorm/evaluation/templates/*"), *support.ROOT.glob("offnorm/reviewing/page/*")]
    assert len(pages) > 10
    for page in pages:
        without_code = re.sub(r"{{.*?}}|{%.*?%}", "", page.read_text())
        assert JARGON.findall(without_code) == [], page.name
