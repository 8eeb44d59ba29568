"""The one thread that uses a model, so that the page answers while images are scored or a model learns."""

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


@dataclasses.dataclass(frozen=True, eq=False)
class _Job:
    name: str
    work: Callable[[], None]
    gives_way: bool


class Interrupted(BaseException):
    """Ends a job from within its next report of progress."""


class Worker(logging.Handler):
    """Runs jobs in turn, and follows them through `progress`. `failures` has the error of each that ended in one."""

    def __init__(self) -> None:
        super().__init__()
        self.activity: Activity | None = None
        self.failures: dict[str, str] = {}
        self._jobs: dict[str, _Job] = {}  # each stays until it has ended
        self._running: _Job | None = None
        self._changed = threading.Condition()
        self._interrupted = False

    def put(self, name: str, work: Callable[[], None], gives_way: bool = False) -> None:
        """In place of any job of that name. One that `gives_way` is interrupted for others, and called again later."""
        with self._changed:
            self.drop(name)
            self._jobs[name] = _Job(name, work, gives_way)
            if self.activity is None:
                self.activity = Activity(name)
                threading.Thread(target=self._run, name="review", daemon=True).start()

    def drop(self, *names: str) -> None:
        """Ends these jobs, and forgets their failures."""
        with self._changed:
            self._jobs = {name: job for name, job in self._jobs.items() if name not in names}
            self.failures = {name: failure for name, failure in self.failures.items() if name not in names}

    def has(self, name: str) -> bool:
        """Whether that job runs, or waits for its turn."""
        with self._changed:
            return name in self._jobs

    def wait(self) -> None:
        """Until there is nothing left to do."""
        with self._changed:
            self._changed.wait_for(lambda: self.activity is None)

    def emit(self, record: logging.LogRecord) -> None:
        if hasattr(record, "progress"):
            with self._changed:
                if self._due() is not self._running:
                    self._interrupted = True
                    raise Interrupted
                self.activity = self.activity and Activity(self.activity.job, *record.progress)

    def _due(self) -> _Job | None:
        return min(self._jobs.values(), key=lambda job: job.gives_way, default=None)

    def _run(self) -> None:
        progress.logger.setLevel(logging.DEBUG)
        while job := self._next():
            progress.logger.addHandler(self)
            try:
                job.work()
                self._end(job)
            except (Interrupted, Exception) as error:
                if not self._interrupted:  # Beam wraps an interruption in errors of its own
                    traceback.print_exc()  # to the log
                    self._end(job, explained(error))
            finally:
                progress.logger.removeHandler(self)

    def _next(self) -> _Job | None:
        with self._changed:
            job = self._running = self._due()
            self.activity, self._interrupted = Activity(job.name) if job else None, False
            self._changed.notify_all()
            return job

    def _end(self, job: _Job, failure: str = "") -> None:
        with self._changed:
            if self._jobs.get(job.name) is job:
                self.drop(job.name)
                self.failures = self.failures | ({job.name: failure} if failure else {})


def explained(error: BaseException) -> str:
    if isinstance(error, OffnormError):
        return str(error)
    if isinstance(error, OSError | sqlite3.OperationalError):
        return f"A file could not be used ({error}). Check its permissions, and the space on its disk."
    return f"Unexpected {type(error).__name__}. The details are in offnorm.log, in the review folder."
