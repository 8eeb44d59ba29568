"""Putting a station together from its settings, and keeping watch over it."""

import contextlib
import gc
import itertools
import sys
import time
from collections.abc import Callable

from ...base import files, outputs, progress
from ...base.terminal import LOG
from ..line import repeating, server
from . import modbus, mqtt, product, record, rejects
from .camera import Camera
from .loop import Loop
from .models import Models
from .operator import server as page
from .operator import verdicts
from .operator.board import Board
from .parts import Status
from .settings import Settings
from .sources import choosing

NAMES = (record.FILE, rejects.FOLDER, product.FOLDER, verdicts.FOLDER, LOG)
BEAT_S = 0.25
FIRST_TRY_S = 10
MB = 1_000_000


class Station:
    """It runs once it is made, and `stack` stops it. What is quick to check is checked before the models load."""

    def __init__(self, settings: Settings, stack: contextlib.ExitStack) -> None:
        self._settings, self._use = settings, stack.enter_context
        sources = {name: choosing.source_for(name, own, settings.timeout) for name, own in settings.cameras.items()}
        self._publisher = mqtt.Publisher(settings.mqtt) if settings.mqtt else None
        token = page.token_for(settings.page)
        self._use(outputs.claim(settings.out, NAMES, "out"))
        listener = self._use(server.listen(settings.page.host, settings.page.port, "page.host or page.port"))
        if settings.modbus:
            modbus.check(settings.modbus)
        self.record = self._use(contextlib.closing(record.Record(settings.out)))
        self.cameras = [Camera(name, source, Models(name, settings), settings) for name, source in sources.items()]
        self._start_cameras()
        products = {camera.name: camera.models.product for camera in self.cameras}
        self._rejects = self._use(rejects.opened(settings.out, round(settings.quota * MB), products, self.record))
        self._loop, board = Loop(self.cameras, self.record, settings), Board(settings, self.record, self._rejects)
        shown: list[Board | mqtt.Publisher] = [board, self._use(self._publisher)] if self._publisher else [board]
        self._loop.outputs += [*(one.show_result for one in shown), self._rejects.show_result]
        self._status_outputs: list[Callable[[Status], None]] = [one.show_status for one in shown]
        self._status = Status()
        self._use(self._loop.running())
        self.plc_address = self._start_triggers()
        self.beat()
        self.page_address = self._use(page.serving(listener, page.create_app(board, settings.out, token)))

    def _start_cameras(self) -> None:
        for camera in self.cameras:
            self._use(camera.models.following())
            self._use(camera.running())
        for camera in self.cameras:
            camera.has_been_tried.wait(FIRST_TRY_S)

    def _start_triggers(self) -> str:
        """Returns the address of the registers, if there are any."""
        last_number = self.record.last_before.number if self.record.last_before else None
        if self._settings.modbus:
            registers = modbus.Registers(self._loop.trigger, last_number)
            self._loop.plc = registers.show_result
            self._status_outputs.insert(0, registers.show_status)
            return self._use(modbus.serving(self._settings.modbus, registers))
        assert self._settings.every
        numbers = itertools.count((last_number or 0) + 1)
        self._use(repeating.every(self._settings.every, lambda: self._loop.trigger(next(numbers)), "the clock"))
        return ""

    def beat(self) -> None:
        """Looks after the record, and tells all outputs how things stand. The heartbeat stops if this is held up."""
        self._loop.check()
        self.record.look_after(self._loop.is_idle)
        before, self._status = self._status, self._present_status()
        for output in self._status_outputs:
            output(self._status)
        for fault in self._status.faults:
            if fault not in before.faults:
                progress.warn(f"Cannot inspect. {fault}")
        if before.faults and not self._status.faults:
            progress.say("Ready to inspect.")

    def _present_status(self) -> Status:
        of_cameras = [camera.status for camera in self.cameras]
        of_record = self.record.problem and f"The record cannot be written ({self.record.problem}). Check the disk."
        of_broker = self._publisher.notice if self._publisher else ""
        faults = [*(line for one in of_cameras for line in one.faults), of_record, self._loop.fault]
        notices = [*(line for one in of_cameras for line in one.notices), self._rejects.notice, of_broker]
        return Status(list(filter(None, faults)), list(filter(None, notices)))


def run(settings: Settings, log_to: Callable[[str], None]) -> None:
    """Until it is interrupted."""
    with contextlib.ExitStack() as stack:
        station = Station(settings, stack)
        log_to(files.join(settings.out, LOG))
        # A result passes through four threads, and each may wait for the GIL, or for a collection of all objects.
        sys.setswitchinterval(0.001)
        gc.collect()
        gc.freeze()
        asker = f"It inspects every {settings.every:g} s" if settings.every else f"Modbus is at {station.plc_address}"
        progress.say(f"The station is running. {asker}. The operator's page is at {station.page_address}")
        while True:
            time.sleep(BEAT_S)
            station.beat()
