"""USB and RTSP cameras, which run freely. Their frames wait in buffers on the way, so the next one is not a new one."""

import math
import threading
import time
from collections.abc import Callable
from typing import Any

from ..parts import Trigger
from .base import CameraError, Frame, Source

SILENT_S = 2.0
SETTLE_S = 0.5
JUMP_S = 0.05
CLOCK_DRIFT = 2e-4  # the most by which a camera's clock is taken to be slow


class Clock:
    """Dates frames by the camera's own stamps. The quickest frame so far ties those to this machine's time."""

    def __init__(self) -> None:
        self._offset = self._last_arrival = self._last_stamp = math.inf
        self._steady_offset = self._steady_since = math.inf

    def taken_by(self, arrival: float, stamp: float) -> float | None:
        """The latest moment at which a frame may have been taken. None while a backlog may still be arriving."""
        if stamp < self._last_stamp:  # its clock has started anew
            self._offset = self._steady_offset = math.inf
        self._last_stamp = stamp
        crept = self._offset + CLOCK_DRIFT * max(0.0, arrival - self._last_arrival)
        self._offset, self._last_arrival = min(crept, arrival - stamp), arrival
        if self._offset < self._steady_offset - JUMP_S:
            self._steady_offset, self._steady_since = self._offset, arrival
        return stamp + self._offset if arrival >= self._steady_since + SETTLE_S else None


class Stream(Source):
    """`connect` gives an OpenCV capture. `delay` is the most that the quickest frame takes from the sensor to here."""

    def __init__(self, cv2: Any, connect: Callable[[], Any], name: str, delay: float) -> None:
        self._cv2, self._connect, self._name, self._delay = cv2, connect, name, delay
        self._reader: _Reader | None = None

    def open(self) -> None:
        capture = self._connect()
        if not capture.isOpened():
            raise CameraError(f"{self._name} cannot be reached. Check its cable, its power and its address")
        self._reader = _Reader(self._cv2, capture)

    def take(self, trigger: Trigger) -> Frame:
        self.check()
        assert self._reader
        frame = self._reader.first_after(trigger.at + self._delay, trigger.deadline)
        if frame is None:
            self.check()
            raise CameraError(f"{self._name} gave no new frame in time")
        return frame

    def check(self) -> None:
        if self._reader is None or not self._reader.is_heard:
            raise CameraError(f"{self._name} has stopped sending. Check its cable and its power")

    def close(self) -> None:
        if self._reader:
            self._reader.stop()
        self._reader = None


class _Reader:
    """Reads one connection without a pause, so that no buffer fills. It alone touches the capture."""

    def __init__(self, cv2: Any, capture: Any) -> None:
        self._cv2, self._capture, self._news = cv2, capture, threading.Condition()
        self._wanted_after, self._heard = math.inf, time.monotonic()
        self._frame: Frame | None = None
        self._is_over = False
        self._thread = threading.Thread(target=self._read, name="a stream", daemon=True)
        self._thread.start()

    @property
    def is_heard(self) -> bool:
        return not self._is_over and time.monotonic() < self._heard + SILENT_S

    def first_after(self, moment: float, deadline: float) -> Frame | None:
        with self._news:
            self._wanted_after, self._frame = moment, None
            self._news.wait_for(lambda: self._frame or self._is_over, deadline - time.monotonic())
            self._wanted_after = math.inf
            return self._frame

    def stop(self) -> None:
        """A USB camera cannot be opened again until it is released."""
        self._is_over = True
        self._thread.join(SILENT_S)

    def _read(self) -> None:
        clock = Clock()
        try:
            while not self._is_over and self._capture.grab():
                self._heard = time.monotonic()
                stamp = self._capture.get(self._cv2.CAP_PROP_POS_MSEC) / 1000
                taken_by = clock.taken_by(self._heard, stamp if stamp > 0 else self._heard)  # some drivers give none
                with self._news:
                    if taken_by is not None and taken_by > self._wanted_after:
                        self._hand_over(taken_by)
        finally:
            with self._news:
                self._is_over = True
                self._news.notify()
            self._capture.release()

    def _hand_over(self, taken_by: float) -> None:
        is_decoded, pixels = self._capture.retrieve()
        if is_decoded:
            self._frame = Frame(self._cv2.cvtColor(pixels, self._cv2.COLOR_BGR2RGB), taken_by=taken_by)
            self._wanted_after = math.inf
            self._news.notify()
