"""A thread with a short queue."""

import queue
import threading
import time
from collections.abc import Callable

from ...base import errors, progress

IDLE_S = 0.2
STOP_S = 5
Job = Callable[[], None]


class Worker:
    """Does jobs in order, and `when_idle` in the pauses. One that hangs in a driver holds up no other, nor the exit."""

    def __init__(self, name: str, room: int, when_idle: Job = lambda: None) -> None:
        self._jobs: queue.Queue[Job] = queue.Queue(room)
        self._when_idle, self._is_stopping = when_idle, False
        self._busy_since: float | None = None
        self._thread = threading.Thread(target=self._work, name=name, daemon=True)

    def __enter__(self) -> "Worker":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        """The jobs in hand are done first."""
        self._is_stopping = True
        self.offer(lambda: None)
        self._thread.join(STOP_S)

    def offer(self, job: Job) -> bool:
        """Whether there was room for it."""
        try:
            self._jobs.put_nowait(job)
        except queue.Full:
            return False
        return True

    @property
    def busy_seconds(self) -> float:
        since = self._busy_since
        return 0.0 if since is None else time.monotonic() - since

    def _work(self) -> None:
        while not (self._is_stopping and self._jobs.empty()):
            try:
                job = self._jobs.get(timeout=IDLE_S)
            except queue.Empty:
                job = self._when_idle
            self._busy_since = time.monotonic()
            try:
                job()
            except Exception as error:  # the next job may go well
                progress.warn(f"Unexpected {type(error).__name__} in {self._thread.name}: {errors.reason(error)}")
            self._busy_since = None
