"""The one thread that uses a model, so that the page answers while images are scored or a model learns."""

import collections
import dataclasses
import logging
import sqlite3
import threading
import traceback
from collections.abc import Callable

from offnorm.base import progress
from offnorm.base.errors import OffnormError


@dataclasses.dataclass(frozen=True)
class Activity:
    """What the worker is doing: a job, and a step of it. `total` is 0 where the step's length is not known."""

    job: str
    step: str = ""
    done: int = 0
    total: int = 0


class Interrupted(BaseException):
    """Ends a job from within its next report of progress."""


class Worker(logging.Handler):
    """Runs jobs in turn, and follows them through `progress`. `failures` has each job's last error, if it had one."""

    def __init__(self) -> None:
        super().__init__()
        self.activity: Activity | None = None
        self.failures: dict[str, str] = {}
        self._jobs: collections.deque[tuple[str, Callable[[], None]]] = collections.deque()
        self._changed = threading.Condition()
        self._interrupted = False

    def replace_jobs(self, *jobs: tuple[str, Callable[[], None]]) -> None:
        """Ends the present job, and does these named ones instead."""
        with self._changed:
            self._jobs = collections.deque(jobs)
            if self.activity:
                self._interrupted = True
            elif jobs:
                threading.Thread(target=self._run, name="review", daemon=True).start()
            if jobs:
                self.activity, self.failures = Activity(jobs[0][0]), {}

    def wait(self) -> None:
        """Until there is nothing left to do."""
        with self._changed:
            self._changed.wait_for(lambda: self.activity is None)

    def emit(self, record: logging.LogRecord) -> None:
        if hasattr(record, "progress"):
            with self._changed:
                if self._interrupted:
                    raise Interrupted
                self.activity = self.activity and Activity(self.activity.job, *record.progress)

    def _run(self) -> None:
        progress.logger.setLevel(logging.DEBUG)
        while job := self._next():
            name, work = job
            progress.logger.addHandler(self)
            try:
                work()
            except (Interrupted, Exception) as error:
                if not self._interrupted:  # Beam wraps an interruption in errors of its own
                    traceback.print_exc()  # to the log
                    self.failures = self.failures | {name: _explained(error)}
            finally:
                progress.logger.removeHandler(self)

    def _next(self) -> tuple[str, Callable[[], None]] | None:
        with self._changed:
            job = self._jobs.popleft() if self._jobs else None
            self.activity, self._interrupted = job and Activity(job[0]), False
            self._changed.notify_all()
            return job


def _explained(error: BaseException) -> str:
    if isinstance(error, OffnormError):
        return str(error)
    if isinstance(error, OSError | sqlite3.OperationalError):
        return f"A file could not be used ({error}). Check its permissions, and the space on its disk."
    return f"Unexpected {type(error).__name__}. The details are in offnorm.log, in the review folder."
