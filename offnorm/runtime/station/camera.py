"""One camera with its model. Frames are taken in one thread and scored in another, since a part does not wait."""

import contextlib
import dataclasses
import functools
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future

import numpy as np

from ...base import errors
from ..line import frozen
from ..line.inspector import Inspector
from ..line.keeping import Pixels
from .models import Models
from .parts import Shot, Status, Trigger, Verdict, View
from .settings import Settings
from .sources.base import CameraError, Frame, Source
from .worker import Worker

RETRY_S = 1.0
PROBE_S = 5.0
CONNECTING = "it is being connected"
BEHIND = "it is behind with earlier parts"
NO_MODEL = "there is no model"
TOO_LATE = "the next part came before this one's frame was taken"


class Camera:
    """A live source that fails is connected again in the background, and parts fail at once meanwhile."""

    def __init__(self, name: str, source: Source, models: Models, settings: Settings) -> None:
        self.name, self.models, self._source, self._settings = name, models, source, settings
        self._lost = CONNECTING if source.is_live else ""  # why there are no frames
        self._last: Pixels | None = None  # the last frame that was taken, whether or not it was scored
        self._frozen_on: Pixels | None = None
        self._next_try, self.has_been_tried = 0.0, threading.Event()
        self._taker = Worker(f"the camera {name}", settings.queue, self._look_after)
        self._scorer = Worker(f"the model of {name}", settings.queue)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with contextlib.closing(self._source), self._scorer, self._taker:
            self._taker.offer(self._look_after)
            yield

    def ask(self, trigger: Trigger) -> Future[Shot]:
        """Returns at once. The answer never comes if the trigger's deadline passes first."""
        answer: Future[Shot] = Future()
        if (lost := self._lost) and self._source.is_live:
            answer.set_result(Shot.failed(self.name, lost))
        elif not self._taker.offer(functools.partial(self._take, trigger, answer)):
            answer.set_result(Shot.failed(self.name, BEHIND))
        return answer

    def measured(self, shot: Shot) -> Shot:
        """With the sizes of its marks, if those were left until the PLC had its result."""
        ruler, inspection = self.models.later_ruler, shot.inspection
        if not (ruler and inspection and inspection.picture and inspection.found.regions):
            return shot
        found = ruler.applied(inspection.model, inspection.found, inspection.picture)
        return Shot.of(self.name, shot.view.frame, dataclasses.replace(inspection, found=found), shot.view.reason)

    @property
    def status(self) -> Status:
        timeout = self._settings.timeout
        problems = [
            self._lost or (frozen.REASON if self._frozen_on is not None else ""),
            "it does not answer" if not self._lost and self._taker.busy_seconds > timeout else "",
            f"its model takes over {timeout:g} s for a frame" if self._scorer.busy_seconds > timeout else "",
        ]
        of_models = self.models.status
        faults = [*(f"{problem}." for problem in problems if problem), *of_models.faults]
        return Status(*([f"Camera {self.name}: {line}" for line in lines] for lines in (faults, of_models.notices)))

    def _take(self, trigger: Trigger, answer: Future[Shot]) -> None:
        if time.monotonic() > trigger.deadline:
            return
        try:
            if self._lost and self._source.is_live:
                raise CameraError(self._lost)
            frame = self._next_frame(trigger)
        except Exception as error:  # the drivers' errors share no base class
            self._lose(error)
            answer.set_result(Shot.failed(self.name, self._lost))
            return
        self._lost = ""
        if problem := frame.problem or self._lateness(frame, trigger):
            answer.set_result(Shot(View(self.name, Verdict.UNINSPECTED, problem, frame=frame.name)))
        elif not self._scorer.offer(functools.partial(self._score, frame, trigger, answer)):
            answer.set_result(Shot.failed(self.name, BEHIND))

    def _next_frame(self, trigger: Trigger) -> Frame:
        frame = self._source.take(trigger)
        if frame.problem:
            return frame
        before, self._last = self._last, frame.image
        return dataclasses.replace(frame, is_repeated=_are_same(before, frame.image))

    def _lateness(self, frame: Frame, trigger: Trigger) -> str:
        """Why the frame may show another part, if it may."""
        if frame.taken_by > trigger.next_at:
            return TOO_LATE
        late_s, in_view = frame.taken_by - trigger.at + trigger.unheard_s, self._source.in_view
        if late_s > in_view:
            return f"its frame was up to {late_s:.2f} s late, and the key in_view is {in_view:g} s"
        return ""

    def _score(self, frame: Frame, trigger: Trigger, answer: Future[Shot]) -> None:
        if time.monotonic() > trigger.deadline:
            return
        inspector = self.models.inspector
        if inspector is None:  # the frame is kept, to train on
            answer.set_result(Shot(View(self.name, Verdict.UNINSPECTED, NO_MODEL, frame=frame.name), frame.image))
            return
        try:
            answer.set_result(self._shot(inspector, frame))
        except Exception as error:  # whatever it is, the part has not passed
            answer.set_result(Shot.failed(self.name, f"unexpected {type(error).__name__} ({errors.reason(error)})"))

    def _shot(self, inspector: Inspector, frame: Frame) -> Shot:
        image = frame.image if inspector.models.model.card.frame.levels.is_deep else frame.in_eight_bits()
        inspection = inspector.examine(image, camera=self.name)
        if frame.is_repeated and not inspection.found.error:
            inspection = inspection.rejected(frozen.REASON)
        inspector.record(inspection, "")
        found, wanted = inspection.found, self._settings.product
        self._frozen_on = frame.image if found.error == frozen.REASON else None
        if wanted and found.product and found.product != wanted and not found.error:
            inspection = dataclasses.replace(inspection, found=inspection.model.judge.rejected(found))
            return Shot.of(self.name, frame.name, inspection, f"it is the product {found.product}, and not {wanted}")
        return Shot.of(self.name, frame.name, inspection)

    def _look_after(self) -> None:
        """Notices a lost camera while no parts come, and brings it back."""
        if time.monotonic() < self._next_try:
            return
        try:
            if self._source.is_live and (self._lost or self._frozen_on is not None):
                self._connect()
            self._source.check()
        except Exception as error:
            self._lose(error)
        else:
            self._lost = ""
        self.has_been_tried.set()

    def _connect(self) -> None:
        """A camera counts as back once it has given a frame, and not the one on which it froze."""
        self._lost = self._lost or frozen.REASON
        self._source.close()
        self._source.open()
        now = time.monotonic()
        probe = self._next_frame(Trigger(-1, now, now + max(PROBE_S, self._settings.timeout)))
        if _are_same(self._frozen_on, probe.image):
            raise CameraError(frozen.REASON)
        self._frozen_on = None

    def _lose(self, error: Exception) -> None:
        self._lost = str(error) if isinstance(error, CameraError) else f"it failed ({errors.reason(error)})"
        self._next_try = time.monotonic() + RETRY_S


def _are_same(one: Pixels | None, other: Pixels) -> bool:
    return one is not None and np.array_equal(np.asarray(one), np.asarray(other))
