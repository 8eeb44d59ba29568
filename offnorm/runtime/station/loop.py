"""The station's loop: a trigger, a frame from each camera, one verdict, and its way out."""

import concurrent.futures
import contextlib
import dataclasses
import itertools
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ..line import rows
from .camera import Camera
from .parts import Result, Shot, Trigger
from .record import Record
from .settings import Settings

QUEUE_FULL = "too many parts were waiting"
UNRECORDED = "the record cannot be written"
GRACE_S = 1.0
Output = Callable[[Result, Sequence[Shot]], None]


class _Part(NamedTuple):
    trigger: Trigger
    result: Result  # without views
    shots: dict[str, "concurrent.futures.Future[Shot]"]  # by camera; none if it was refused


class Loop:
    """Each trigger gets one result, in their order and within the timeout.

    It goes to the record first, then to `plc`, and then, with its marks measured, to the other `outputs`.
    """

    def __init__(self, cameras: Sequence[Camera], record: Record, settings: Settings) -> None:
        self._cameras, self._record, self._settings = cameras, record, settings
        self.plc: Callable[[Result], None] = lambda result: None
        self.outputs: list[Output] = []
        self._waiting: queue.SimpleQueue[_Part | None] = queue.SimpleQueue()
        self._room = threading.Semaphore(settings.queue)
        self._places, self._last = itertools.count(), Trigger(-1, 0, 0)
        self._current: _Part | None = None
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._run, name="the loop", daemon=True)

    def trigger(self, number: int, refusal: str = "", unheard_s: float = 0.0) -> int:
        """Asks for an inspection, from one thread only. Returns the id that its result will have."""
        now = time.monotonic()
        trigger = Trigger(next(self._places), now, now + self._settings.timeout, unheard_s=unheard_s)
        self._last.next_at, self._last = now, trigger
        if not refusal and not self._room.acquire(blocking=False):
            refusal = QUEUE_FULL
        shots = {} if refusal else {camera.name: camera.ask(trigger) for camera in self._cameras}
        result = Result(self._record.new_id(), number, rows.now(), self._settings.product, failure=refusal)
        self._record.save(result)  # now, so that a kill leaves a row
        self._waiting.put(_Part(trigger, result, shots))
        return result.id

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """At its end, the parts in hand get their results."""
        self._thread.start()
        try:
            yield
        finally:
            self._waiting.put(None)
            self._thread.join(self._settings.timeout + GRACE_S)

    def check(self) -> None:
        """Raises the error that has ended the loop, if any."""
        if self._error:
            raise self._error

    @property
    def is_idle(self) -> bool:
        return self._current is None

    @property
    def fault(self) -> str:
        part = self._current
        is_stuck = part is not None and time.monotonic() > part.trigger.deadline + GRACE_S
        return "Results are held up. Restart the station if this lasts." if is_stuck else ""

    def _run(self) -> None:
        try:
            for part in iter(self._waiting.get, None):
                self._current = part
                self._conclude(part)
                self._current = None
        except Exception as error:  # the station ends with it, to be started again
            self._error = error

    def _conclude(self, part: _Part) -> None:
        shots = [self._awaited(camera, shot, part.trigger) for camera, shot in part.shots.items()]
        if shots:
            self._room.release()
        result = self._recorded(part, shots)
        self.plc(result)
        shots = list(map(Camera.measured, self._cameras, shots))
        if (views := [shot.view for shot in shots]) != result.views:
            self._record.save(result := dataclasses.replace(result, views=views))
        for output in self.outputs:
            output(result, shots)

    def _recorded(self, part: _Part, shots: Sequence[Shot]) -> Result:
        """No part passes without its row."""
        ms = round(1000 * (time.monotonic() - part.trigger.at), 2)
        result = dataclasses.replace(part.result, views=[shot.view for shot in shots], ms=ms)
        if not self._record.save(result):
            result = dataclasses.replace(result, failure=result.failure or UNRECORDED)
            self._record.save(result)  # in memory, until the disk is back
        return result

    def _awaited(self, camera: str, shot: "concurrent.futures.Future[Shot]", trigger: Trigger) -> Shot:
        try:
            return shot.result(max(0, trigger.deadline - time.monotonic()))
        except concurrent.futures.TimeoutError:
            return Shot.failed(camera, f"there was no result within the timeout of {self._settings.timeout:g} s")
