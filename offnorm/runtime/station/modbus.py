"""The holding registers that a PLC reads and writes, served over Modbus TCP."""

import asyncio
import collections
import contextlib
import functools
import logging
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from ...base.errors import OffnormError
from .. import extras
from ..line import server
from .parts import Result, Status, Verdict
from .settings import ModbusSettings

REQUEST, NUMBER, VERDICT, HEARTBEAT, HISTORY = range(5)
HISTORY_PARTS = 16
COUNT = HISTORY + 2 * HISTORY_PARTS
HOLDING_FUNCTIONS = (3, 6, 16, 22, 23)
TICK_S, TICKS = 0.01, 4  # a request is handled within so many ticks of its arrival
SEEN_BEFORE = "its number is that of the last part before the restart, which may have moved on"
Ask = Callable[[int, str, float], int]  # `Loop.trigger`


class Registers:
    """A number and its verdict change together. `number_before` is the last one before the station started."""

    def __init__(self, ask: Ask, number_before: int | None) -> None:
        self._ask, self._number_before = ask, number_before
        self._values, self._lock = [0] * COUNT, threading.Lock()
        self._ticks = collections.deque([time.monotonic()], TICKS)
        self._awaited: dict[int, int] = {}  # by number: the id of the newest part that has it

    def tick(self, loop: asyncio.AbstractEventLoop) -> None:
        """A request waits unseen while the process is held up, as ONNX Runtime does when it loads a new model."""
        self._ticks.append(time.monotonic())
        loop.call_later(TICK_S, self.tick, loop)

    def values(self) -> list[int]:
        with self._lock:
            return self._values.copy()

    def request(self, number: int) -> None:
        with self._lock:
            if number == self._values[REQUEST]:
                return
            # A PLC that writes on every cycle repeats its last number to a station that has just started.
            refusal = SEEN_BEFORE if number == self._number_before else ""
            self._number_before = None
            self._values[REQUEST], self._values[VERDICT] = number, Verdict.NONE
            self._values[_place_of(number) + 1] = Verdict.NONE
            self._awaited[number] = self._ask(number, refusal, time.monotonic() - self._ticks[0])

    def show_result(self, result: Result) -> None:
        with self._lock:
            if self._awaited.get(result.number) != result.id:  # a later part has the number now
                return
            del self._awaited[result.number]
            for place in (NUMBER, _place_of(result.number)):
                self._values[place : place + 2] = result.number, result.verdict

    def show_status(self, status: Status) -> None:
        with self._lock:
            if not status.faults:
                self._values[HEARTBEAT] = self._values[HEARTBEAT] % 32767 + 1  # fits a signed word too


def _place_of(number: int) -> int:
    return HISTORY + 2 * (number % HISTORY_PARTS)


def check(settings: ModbusSettings) -> None:
    """Before the models load. pymodbus would not say why it cannot listen."""
    extras.load("pymodbus", "modbus")
    server.listen(settings.host, settings.port, "modbus.host or modbus.port").close()


@contextlib.contextmanager
def serving(settings: ModbusSettings, registers: Registers) -> Iterator[str]:
    """Yields the address. Any unit id is answered."""
    logging.getLogger("pymodbus").setLevel(logging.CRITICAL)  # it would log each bad frame, for years
    with contextlib.closing(asyncio.SelectorEventLoop()) as loop:
        listening = loop.run_until_complete(_listen(settings, registers))
        thread = threading.Thread(target=loop.run_forever, name="Modbus", daemon=True)
        thread.start()
        try:
            yield server.address(listening.transport.sockets[0])
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.run_until_complete(listening.shutdown())


async def _listen(settings: ModbusSettings, registers: Registers) -> Any:
    from pymodbus.server import ModbusTcpServer
    from pymodbus.simulator import DataType, SimData, SimDevice

    block = [
        SimData(REQUEST, datatype=DataType.REGISTERS),
        SimData(NUMBER, COUNT - 1, datatype=DataType.REGISTERS, readonly=True),
    ]
    device = SimDevice(0, block, action=functools.partial(_on_access, registers))
    listening = ModbusTcpServer(device, address=(settings.host, settings.port))
    if not await listening.listen():
        raise OffnormError(f"Cannot listen on {settings.host}, port {settings.port}. Give another modbus.port.")
    registers.tick(asyncio.get_running_loop())
    return listening


async def _on_access(
    registers: Registers, function: int, start: int, address: int, count: int, current: list[int], written: Any
) -> Any:
    """pymodbus calls this before it reads from `current` or writes to it."""
    from pymodbus.constants import ExcCodes

    if function not in HOLDING_FUNCTIONS:
        return ExcCodes.ILLEGAL_FUNCTION
    if written:
        registers.request(written[0])
    current[:COUNT] = registers.values()
    return None
