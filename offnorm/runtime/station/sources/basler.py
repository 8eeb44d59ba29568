"""Basler's GenICam cameras, through pypylon, which brings its own drivers."""

import contextlib
import time
from collections.abc import Mapping
from typing import Any

from ..parts import Trigger
from . import genicam
from .base import CameraError, Frame, Source


class Basler(Source):
    """The camera exposes only when it is told to, so no frame is older than its trigger."""

    def __init__(self, pylon: Any, cv2: Any, serial: str, features: Mapping[str, str]) -> None:
        self._pylon, self._cv2, self._serial, self._features = pylon, cv2, serial, features
        self.device: Any = None

    def open(self) -> None:
        factory = self._pylon.TlFactory.GetInstance()
        found = factory.EnumerateDevices()
        place = genicam.chosen([one.GetSerialNumber() for one in found], self._serial)
        self.device = self._pylon.InstantCamera(factory.CreateDevice(found[place]))
        self.device.Open()
        for name, value in {**self._features, **genicam.SOFTWARE_TRIGGER}.items():
            genicam.set_feature(name, value, lambda name, value: getattr(self.device, name).FromString(value))
        self._format = self.device.PixelFormat.ToString()
        genicam.check_format(self._format)
        self.device.StartGrabbing(self._pylon.GrabStrategy_OneByOne)

    def take(self, trigger: Trigger) -> Frame:
        self.check()
        or_nothing = self._pylon.TimeoutHandling_Return
        while (stale := self.device.RetrieveResult(0, or_nothing)).IsValid():
            stale.Release()
        if self.device.CanWaitForFrameTriggerReady():
            self.device.WaitForFrameTriggerReady(genicam.ms_left(trigger), self._pylon.TimeoutHandling_ThrowException)
        self.device.ExecuteSoftwareTrigger()
        taken_by = time.monotonic()
        grabbed = self.device.RetrieveResult(genicam.ms_left(trigger), or_nothing)
        if not grabbed.IsValid():
            raise CameraError("it gave no frame in time")
        with grabbed:
            if not grabbed.GrabSucceeded():
                return Frame(problem=f"its frame arrived incomplete ({grabbed.GetErrorDescription()})")
            size = grabbed.GetHeight(), grabbed.GetWidth()
            return genicam.decoded(self._cv2, grabbed.GetBuffer(), self._format, size, grabbed.GetPaddingX(), taken_by)

    def check(self) -> None:
        if self.device is None or self.device.IsCameraDeviceRemoved():
            raise CameraError("it has been unplugged. Check its cable and its power")

    def close(self) -> None:
        device, self.device = self.device, None
        if device is not None:
            with contextlib.suppress(Exception):  # one that is gone cannot be told
                device.DestroyDevice()
