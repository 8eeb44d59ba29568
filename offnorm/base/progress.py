"""What long work tells the user. The command line shows this logger, and sends all others to a file."""

import logging
import time
from collections.abc import Callable

logger = logging.getLogger("offnorm.user")
ESTIMATE_AFTER_S = 2
LINE_EVERY_S = 30


def say(message: str) -> None:
    logger.info(message)


def warn(message: str) -> None:
    logger.warning(message)


def advance(what: str, done: int, total: int) -> None:
    """Move the progress bar."""
    logger.debug("%s %d/%d", what, done, total, extra={"progress": (what, done, total)})


class Pace:
    """Follows the calls of `advance`. A step begins with a new name or total, or with a count that starts again."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._step: tuple[str, int] | None = None
        self._first = self._last = 0  # counts
        self._began = self._next_line = 0.0

    def describe(self, what: str, done: int, total: int) -> str:
        """Such as `scoring 20/100, about 40 s left`. What was done before the step's first call does not count."""
        now = self._clock()
        if (what, total) != self._step or done < max(self._last, 1) or self._last >= total:
            self._step, self._first, self._began, self._next_line = (what, total), done, now, now + LINE_EVERY_S
        self._last, seconds, words = done, now - self._began, f"{what} {done:,}/{total:,}"
        if seconds < ESTIMATE_AFTER_S or not self._first < done < total:
            return words
        return f"{words}, about {_duration(seconds * (total - done) / (done - self._first))} left"

    def is_line_due(self) -> bool:
        """For a log, which cannot show a bar. It is true once in each `LINE_EVERY_S` of a step."""
        is_due = self._clock() >= self._next_line
        if is_due:
            self._next_line = self._clock() + LINE_EVERY_S
        return is_due


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"
