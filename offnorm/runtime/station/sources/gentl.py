"""Any maker's GenICam cameras, through Harvester and the maker's GenTL driver, which is a `.cti` file."""

import contextlib
import functools
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any

from ..parts import Trigger
from . import genicam
from .base import CameraError, Frame, Source


class _Drivers:
    """A process can open a driver only once, so all cameras share this. Each holds its lock while it uses a device."""

    def __init__(self, core: Any) -> None:
        self.harvester = core.Harvester()
        self.locks: list[threading.Lock] = []

    def discover(self) -> None:
        """Harvester closes every device for this. The others then connect again, from the new list."""
        with contextlib.ExitStack() as held:
            for lock in self.locks:
                held.enter_context(lock)
            self.harvester.update()

    def device(self, serial: str) -> Any:
        serials = [found.serial_number for found in self.harvester.device_info_list]
        return self.harvester.create(genicam.chosen(serials, serial))


_shared_drivers = functools.cache(_Drivers)


class GenTL(Source):
    """A camera with a software trigger exposes only when it is told to. Any other is started anew for each frame."""

    def __init__(self, core: Any, cv2: Any, drivers: Sequence[str], serial: str, features: Mapping[str, str]) -> None:
        self._cv2, self._serial, self._features = cv2, serial, features
        self._drivers, self._lock = _shared_drivers(core), threading.Lock()
        self._drivers.locks.append(self._lock)
        for driver in drivers:
            self._drivers.harvester.add_file(driver)
        self._device: Any = None
        self._can_trigger = False

    def open(self) -> None:
        with self._lock, contextlib.suppress(Exception):  # the list may be out of date
            self._device = self._drivers.device(self._serial)
        if self._device is None:
            self._drivers.discover()
        with self._lock:
            self._device = self._device or self._drivers.device(self._serial)
            nodes = self._nodes()
            self._can_trigger = "TriggerSoftware" in dir(nodes)
            trigger = genicam.SOFTWARE_TRIGGER if self._can_trigger else {}
            mode = {} if nodes.AcquisitionMode.to_string() == "Continuous" else {"AcquisitionMode": "Continuous"}
            for name, value in {**self._features, **mode, **trigger}.items():
                genicam.set_feature(name, value, lambda name, value: getattr(nodes, name).from_string(value))
            genicam.check_format(nodes.PixelFormat.to_string())
            if self._can_trigger:
                self._device.start()

    def take(self, trigger: Trigger) -> Frame:
        with self._lock:
            nodes = self._nodes()
            if self._can_trigger:
                while stale := self._device.try_fetch(timeout=0.001):
                    stale.queue()
                nodes.TriggerSoftware.execute()
                return self._fetched(trigger, time.monotonic())
            self._device.start()
            try:
                return self._fetched(trigger, time.monotonic())
            finally:
                self._device.stop()

    def check(self) -> None:
        with self._lock:
            nodes = self._nodes()
            try:
                nodes.Width.to_string(False, True)  # from the camera, past GenApi's cache
            except Exception as error:  # GenApi's errors share no base class
                raise CameraError("it does not answer. Check its cable and its power") from error

    def close(self) -> None:
        with self._lock, contextlib.suppress(Exception):  # one that is gone cannot be told
            device, self._device = self._device, None
            if device is not None:
                device.destroy()

    def _nodes(self) -> Any:
        if self._device is None or not self._device.is_valid():
            raise CameraError("it was closed in the search for another camera")
        return self._device.remote_device.node_map

    def _fetched(self, trigger: Trigger, taken_by: float) -> Frame:
        """After a failure the camera is opened anew, so a frame that comes late reaches no later part."""
        buffer = self._device.try_fetch(timeout=genicam.ms_left(trigger) / 1000)
        if buffer is None:
            raise CameraError("it gave no whole frame in time")
        with buffer:
            image = buffer.payload.components[0]
            size, data = (image.height, image.width), image.data.tobytes()
            return genicam.decoded(self._cv2, data, image.data_format, size, image.x_padding, taken_by)
