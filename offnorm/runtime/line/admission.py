"""Which requests the server takes in. A client that stalls holds only the bytes that it has sent, and no place."""

import asyncio
import concurrent.futures
import dataclasses
import gzip
import io
import time
import zlib
from collections.abc import Callable
from typing import Literal

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from ...base import machine
from ...base.errors import OffnormError
from .metrics import Metrics

State = Literal["ok", "busy", "stuck"]
GZIP = ("gzip", "x-gzip")
# Other words are passed over, since some clients name a character set there.
OTHER_COMPRESSIONS = ("deflate", "br", "zstd", "compress")


@dataclasses.dataclass(frozen=True)
class Limits:
    """What one request, and all of them together, may take."""

    body_bytes: int = 64_000_000  # as it is sent, and again when it is unpacked
    queue: int = 32  # requests that have arrived whole, and have no answer yet
    body_seconds: float = 60
    stuck_seconds: float = 60


class Queue:
    """Reads a request's body, and has a thread work on it if there is room. Only the event loop may call it."""

    def __init__(self, limits: Limits, figures: Metrics) -> None:
        self._limits, self._figures = limits, figures
        self._arriving: dict[asyncio.Task[None], bytearray] = {}  # the oldest first
        self._in_hand, self._last_progress = 0, 0.0
        self._thread_count = min(machine.images_at_once(), limits.queue)
        self._threads = concurrent.futures.ThreadPoolExecutor(self._thread_count)
        figures.arriving.set_function(lambda: len(self._arriving))
        figures.in_hand.set_function(lambda: self._in_hand)

    @property
    def state(self) -> State:
        """What a request would meet now."""
        is_silent = time.monotonic() - self._last_progress >= self._limits.stuck_seconds
        if is_silent and self._in_hand >= self._thread_count:
            return "stuck"
        return "busy" if self._in_hand >= self._limits.queue else "ok"

    async def answer(self, request: Request, work: Callable[[bytes], str]) -> str:
        """`work` makes the reply's JSON from the body."""
        is_gzip = _is_gzip(request)
        self._check_size(int(request.headers.get("content-length", 0)))
        self._check_room()
        with self._figures.seconds.time():
            body = await self._receive(request)
            self._check_room()
            try:
                return await self._in_turn(lambda: work(self._unpacked(body) if is_gzip else body))
            except OffnormError as error:
                raise HTTPException(400, str(error)) from error

    async def _in_turn(self, work: Callable[[], str]) -> str:
        if self._in_hand < self._thread_count:
            self._last_progress = time.monotonic()
        self._in_hand += 1
        try:
            return await asyncio.wrap_future(self._threads.submit(work))
        finally:
            self._in_hand -= 1
            self._last_progress = time.monotonic()

    async def _receive(self, request: Request) -> bytes:
        body = bytearray()
        reading = asyncio.create_task(self._read(request, body))
        self._arriving[reading] = body
        try:
            await asyncio.wait([reading], timeout=self._limits.body_seconds)
            if reading not in self._arriving:
                raise _full()
            if not reading.done() or isinstance(reading.exception(), ClientDisconnect):
                raise HTTPException(408, "The body did not arrive whole.", {"Connection": "close"})
            reading.result()
            return bytes(body)
        finally:
            reading.cancel()
            self._arriving.pop(reading, None)
            body.clear()  # a refusal's traceback would keep it

    async def _read(self, request: Request, body: bytearray) -> None:
        async for chunk in request.stream():
            body += chunk
            self._check_size(len(body))
            self._make_room()

    def _make_room(self) -> None:
        """Bodies on their way share the memory of the queue's free places. Past that, the oldest give way."""
        room = max(1, self._limits.queue - self._in_hand) * self._limits.body_bytes
        while sum(map(len, self._arriving.values())) > room:
            oldest = next(reading for reading, body in self._arriving.items() if body)
            oldest.cancel()
            del self._arriving[oldest]

    def _unpacked(self, body: bytes) -> bytes:
        try:
            with gzip.GzipFile(fileobj=io.BytesIO(body)) as packed:
                data = packed.read(self._limits.body_bytes + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise OffnormError("Content-Encoding says gzip, but the body is not, or is cut off.") from error
        self._check_size(len(data), "unpacked body")
        return data

    def _check_size(self, size: int, what: str = "body") -> None:
        if size > self._limits.body_bytes:
            raise HTTPException(413, f"The {what} is over {self._limits.body_bytes:,} bytes. Raise --max-body.")

    def _check_room(self) -> None:
        if self._in_hand >= self._limits.queue:
            raise _full()


def _full() -> HTTPException:
    return HTTPException(503, "The queue is full. Send the image again in a moment.", {"Retry-After": "1"})


def _is_gzip(request: Request) -> bool:
    encoding = request.headers.get("content-encoding", "").lower()
    if encoding in OTHER_COMPRESSIONS:
        raise HTTPException(415, f"Content-Encoding {encoding} is not read. Send the body as it is, or in gzip.")
    return encoding in GZIP
