"""How the server accepts, keeps and closes connections."""

import asyncio
import contextlib
import socket
import time

import uvicorn
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

KEEP_ALIVE_S = 600  # a client that sends just as its idle connection is closed loses the request
LINGER_S = 5
MOST_CONNECTIONS = 400  # `select` takes 512 sockets on Windows, and Linux usually allows 1024 open files


class Server(uvicorn.Server):
    """Runs until Ctrl-C or SIGTERM. Requests in hand are answered first."""

    def __init__(self, app: ASGIApp) -> None:
        config = uvicorn.Config(
            app,
            http=_Connection,
            log_config=None,
            log_level="warning",
            access_log=False,
            timeout_keep_alive=KEEP_ALIVE_S,
        )
        super().__init__(config)

    def run(self, sockets: list[socket.socket] | None = None) -> None:
        # Windows' default loop closes the listening socket if one client gives up while it is accepted: cpython#93821.
        with contextlib.closing(asyncio.SelectorEventLoop()) as loop:
            loop.run_until_complete(self.serve(sockets))


class _Connection(H11Protocol):
    """uvicorn waits for a silent client for ever, so many would shut the others out, and one delay a stop."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.last_heard = time.monotonic()
        super().connection_made(transport)
        if len(self.connections) > MOST_CONNECTIONS:
            waiting = (one for one in self.connections if isinstance(one, _Connection) and one.waits_for_client())
            min(waiting, key=lambda one: one.last_heard).drop()

    def data_received(self, data: bytes) -> None:
        self.last_heard = time.monotonic()
        super().data_received(data)

    def shutdown(self) -> None:
        super().shutdown()
        self.loop.call_later(LINGER_S, self._stop_waiting)

    def _stop_waiting(self) -> None:
        if self.waits_for_client():
            self.drop()
        else:
            self.loop.call_later(LINGER_S, self._stop_waiting)

    def waits_for_client(self) -> bool:
        """To send a request or the rest of one, or to read its reply."""
        return self.cycle is None or self.cycle.more_body or self.cycle.response_started

    def drop(self) -> None:
        self.connections.discard(self)
        self.transport.abort()


class HearingOut:
    """Ends a reply only once the request has ended, or has taken `seconds` more. The reply itself leaves at once.

    Many clients send their whole body before they read. Closing on them would show a reset in place of the refusal.
    """

    def __init__(self, app: ASGIApp, seconds: float) -> None:
        self._app, self._seconds = app, seconds

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        has_more = scope["type"] == "http"

        async def receive_and_note() -> Message:
            nonlocal has_more
            message = await receive()
            has_more = message.get("more_body", False)
            return message

        async def send_and_wait(message: Message) -> None:
            if has_more and message["type"] == "http.response.body" and not message.get("more_body"):
                await send({**message, "more_body": True})
                message, deadline = {"type": "http.response.body"}, time.monotonic() + self._seconds
                with contextlib.suppress(asyncio.TimeoutError):
                    while has_more and time.monotonic() < deadline:
                        await asyncio.wait_for(receive_and_note(), LINGER_S)
            await send(message)

        await self._app(scope, receive_and_note, send_and_wait)
