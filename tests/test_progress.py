"""The progress of a long step, on a terminal and in a log."""

import os
import pty
import subprocess
import sys

from offnorm.base import progress

STEP = """
import sys
from offnorm.base import progress, terminal
with terminal.Terminal() as shown:
    shown.title, shown.pace = "Trainer ", progress.Pace(lambda: done * float(sys.argv[1]))
    for done in range(101):
        progress.advance("scoring", done, 100)
    progress.say("Done.")
"""


def step(seconds_each, **streams):
    return subprocess.Popen([sys.executable, "-c", STEP, str(seconds_each)], text=True, **streams)


def test_the_time_left_follows_the_pace_of_the_present_step():
    now = 0
    pace = progress.Pace(lambda: now)
    for now, call, left in (  # noqa: B007
        (100, ("scoring", 50, 100), ""),  # resumed
        (101, ("scoring", 51, 100), ""),
        (110, ("scoring", 60, 100), "40 s"),
        (120, ("scoring", 1, 100), ""),
        (180, ("scoring", 10, 100), "10 min"),
        (200, ("learning", 10, 100), ""),
        (300, ("learning", 11, 100), "2.5 h"),
        (400, ("learning", 100, 100), ""),
        (500, ("loading", 0, 0), ""),
    ):
        assert pace.describe(*call) == "{} {}/{}".format(*call) + (left and f", about {left} left")


def test_a_log_gets_a_line_each_half_minute_and_none_for_a_short_step():
    lines = [f"Trainer scoring {done}/100, about {100 - done} s left" for done in (30, 60, 90)]
    for seconds_each, expected in ((1, lines), (0.2, [])):
        said, errors = step(seconds_each, stdout=subprocess.PIPE, stderr=subprocess.PIPE).communicate(timeout=60)
        assert said.splitlines() == [*expected, "Done."] and not errors


def test_a_terminal_gets_a_bar_that_is_wiped_without_escape_codes():
    ours, theirs = pty.openpty()
    with step(1, stdout=theirs, stderr=theirs), open(ours, newline="\n") as screen:
        os.close(theirs)
        written = screen.readline()
    assert f"Trainer [{'#' * 12:<24}] scoring 50/100, about 50 s left" in written and "\033" not in written
    shown = ""
    for drawn in written.removesuffix("\n").split("\r"):
        shown = drawn + shown[len(drawn) :]
    assert shown.strip() == "Done."
