"""`serve`: the routes, the limits on requests, and the socket."""

import asyncio
import concurrent.futures
import contextlib
import dataclasses
import hmac
import ipaddress
import socket
from collections.abc import Callable
from typing import Annotated, Any

import fastapi
import numpy as np
import uvicorn
from fastapi import Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from ...base import machine, progress
from ...base.errors import OffnormError
from ...base.version import VERSION
from ..images.picture import Picture
from ..model.onnx_model import OnnxModel
from ..model.prediction import Prediction, prepare
from . import frozen, metrics, replies, tf_serving
from .station import Station

JSON = "application/json"
KEEP_ALIVE_S = 600  # a client that sends just as its idle connection is closed loses the request
LINGER_S = 5
Camera = Annotated[
    str, Query(max_length=200, description="The camera's name. A frame with the pixels of its last is rejected.")
]
_FAILURES: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": replies.Failure, "description": "400: a bad image or request. 401: no token. 413: too large."},
    503: {"model": replies.Failure, "description": "The queue is full."},
}


@dataclasses.dataclass(frozen=True)
class Limits:
    """What one request, and all of them together, may take."""

    body_bytes: int = 64_000_000
    queue: int = 32  # requests in hand
    body_seconds: float = 60  # so that a stalled client gives its place up


class _Queue:
    """Takes a request in if there is room, reads its body, and has a thread work on it."""

    def __init__(self, limits: Limits, figures: metrics.Metrics) -> None:
        self._limits, self._figures = limits, figures
        self._in_hand = 0  # changed only in the event loop
        self._threads = concurrent.futures.ThreadPoolExecutor(min(machine.cores(), machine.MOST_THREADS))
        figures.in_hand.set_function(lambda: self._in_hand)

    async def answer(self, request: Request, work: Callable[[bytes], str]) -> Response:
        """`work` makes the reply's JSON from the body."""
        status = 500
        try:
            reply = Response(await self._admit(request, work), media_type=JSON)
            status = 200
            return reply
        except HTTPException as refusal:
            status = refusal.status_code
            raise
        finally:
            self._figures.requests.labels(status).inc()

    async def _admit(self, request: Request, work: Callable[[bytes], str]) -> str:
        self._check_size(int(request.headers.get("content-length", 0)))
        if self._in_hand >= self._limits.queue:
            raise HTTPException(503, "The queue is full. Send the image again in a moment.", {"Retry-After": "1"})
        self._in_hand += 1
        try:
            with self._figures.seconds.time():
                body = await asyncio.wait_for(self._read(request), self._limits.body_seconds)
                return await asyncio.wrap_future(self._threads.submit(work, body))
        except (asyncio.TimeoutError, ClientDisconnect) as error:
            raise HTTPException(408, "The body did not arrive whole.") from error
        except OffnormError as error:
            raise HTTPException(400, str(error)) from error
        finally:
            self._in_hand -= 1

    async def _read(self, request: Request) -> bytes:
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            self._check_size(len(body))
        return bytes(body)

    def _check_size(self, size: int) -> None:
        if size > self._limits.body_bytes:
            raise HTTPException(413, f"The body is over {self._limits.body_bytes:,} bytes. Raise --max-body.")


def create_app(station: Station, limits: Limits, token: str | None = None) -> fastapi.FastAPI:
    """With a `token`, every route but the health and the description needs it."""
    # FastAPI's own pages of documentation would load their scripts from the internet.
    app = fastapi.FastAPI(
        title="offnorm",
        version=VERSION,
        docs_url=None,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    for kind in (HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(kind, _failure)
    guarded = fastapi.APIRouter(dependencies=[fastapi.Depends(_guard(token))] if token else [], responses=_FAILURES)
    figures = metrics.Metrics(station)
    queue = _Queue(limits, figures)
    cameras = frozen.Cameras()

    def score(
        model: OnnxModel, image: bytes | np.ndarray, camera: str, name: str = ""
    ) -> tuple[Prediction, Picture | None]:
        prepared = prepare(image, model.card)
        if camera and prepared.picture and cameras.repeats(camera, prepared.picture.digest()):
            found = model.judge.rejected(Prediction(error=frozen.REASON))
        else:
            found = model.score(prepared)
        station.record(model, found, image, name)
        figures.count(found)
        return found, prepared.picture

    @guarded.post("/predict", response_model=replies.Result, openapi_extra=_body("application/octet-stream"))
    async def predict(
        request: Request,
        with_map: Annotated[bool, Query(alias="map", description="Add the anomaly map.")] = False,
        overlay: Annotated[bool, Query(description="Add the image with its heatmap and outlines.")] = False,
        name: Annotated[str, Query(description="The name under which a flagged image is kept.")] = "",
        camera: Camera = "",
    ) -> Response:
        """Score the image whose file is the body."""

        def work(body: bytes) -> str:
            if not body or request.headers.get("content-type", "").startswith("multipart/"):
                raise OffnormError("Send the image's file as the whole body, as `curl --data-binary @FILE` does.")
            model = station.models.model
            found, picture = score(model, body, camera, name)
            if found.anomaly_map is None:
                raise OffnormError(f"Cannot score the image: {found.error}.")
            reply = replies.result(model, found, station.drift, with_map, picture if overlay else None)
            return reply.model_dump_json(exclude_none=True)

        return await queue.answer(request, work)

    @guarded.post("/v1/models/{model_name}:predict", openapi_extra=_body(JSON))
    async def tensorflow_serving_predict(request: Request, model_name: str, camera: Camera = "") -> Response:
        """TensorFlow Serving's REST route, under any name of the model."""

        def work(body: bytes) -> str:
            call, model = tf_serving.parse(body), station.models.model
            return tf_serving.reply(call, model, [score(model, image, camera)[0] for image in call.images])

        return await queue.answer(request, work)

    @guarded.get("/v1/models/{model_name}")
    async def tensorflow_serving_status(model_name: str) -> dict[str, Any]:
        """TensorFlow Serving's status route."""
        return tf_serving.status(station.models.model)

    @guarded.get("/metrics", response_class=Response)
    async def prometheus() -> Response:
        """Counts, times, drift and the model's id, in Prometheus's format."""
        return Response(figures.text(), media_type=metrics.CONTENT_TYPE)

    @app.get("/health", response_model_exclude_none=True)
    async def health() -> replies.Health:
        """Which model scores, and what a person should look at."""
        models = station.models
        drift, problem = station.drift or None, models.problem or None
        return replies.Health(model_id=models.model.card.id, drift=drift, new_model_problem=problem)

    app.include_router(guarded)
    return app


def _body(media_type: str) -> dict[str, Any]:
    """The routes read their bodies themselves, to bound them, so OpenAPI must be told."""
    schema = {"type": "object"} if media_type == JSON else {"type": "string", "format": "binary"}
    return {"requestBody": {"required": True, "content": {media_type: {"schema": schema}}}}


def _guard(token: str) -> Callable[..., Any]:
    bearer = HTTPBearer(auto_error=False)

    async def check(given: Annotated[HTTPAuthorizationCredentials | None, fastapi.Depends(bearer)]) -> None:
        if not given or not hmac.compare_digest(given.credentials.encode(), token.encode()):
            raise HTTPException(401, "Send the header `Authorization: Bearer TOKEN`.", {"WWW-Authenticate": "Bearer"})

    return check


class _EarlyRefusal(JSONResponse):
    """For a client that sends its whole body before it reads, and has asked for the connection to be closed.

    The reply leaves at once. Closing then would show that client a broken pipe in its place.
    """

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def drain() -> None:
            while (await receive()).get("more_body"):
                pass

        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        await send({"type": "http.response.body", "body": self.body, "more_body": True})
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(drain(), LINGER_S)
        await send({"type": "http.response.body"})


async def _failure(request: Request, error: Exception) -> JSONResponse:
    """One form for every failure: TensorFlow Serving's. An image that was sent has not passed, whatever went wrong."""
    verdict = {"is_anomaly": True} if request.method == "POST" else {}
    if isinstance(error, HTTPException):
        closes_unread = request.headers.get("connection", "").lower() == "close" and error.status_code not in (400, 408)
        return (_EarlyRefusal if closes_unread else JSONResponse)(
            {"error": error.detail} | verdict, error.status_code, error.headers
        )
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        return JSONResponse({"error": f"{first['loc'][-1]}: {first['msg']}."} | verdict, 400)
    progress.warn(f"A request failed with an unexpected {type(error).__name__}: {error}")
    return JSONResponse({"error": f"Unexpected {type(error).__name__}."} | verdict, 500)


def is_loopback(host: str) -> bool:
    """Whether only this machine can reach the address. No name but `localhost` is trusted to stay so."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def listen(host: str, port: int) -> socket.socket:
    """Taken before the model loads, so that a port in use is reported at once."""
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        reason = str(error.strerror).partition(" (")[0]
        raise OffnormError(
            f"Cannot listen on {host}, port {port} ({reason}). Give another --host or --port."
        ) from error


def run(station: Station, listener: socket.socket, limits: Limits, token: str | None = None) -> None:
    """Until Ctrl-C or SIGTERM. Requests in hand are answered first."""
    host, port = listener.getsockname()[:2]
    # Connections inherit this. Without it a reply's body waits 40 ms for the client to acknowledge the headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    config = uvicorn.Config(
        create_app(station, limits, token),
        log_config=None,
        log_level="warning",
        access_log=False,
        timeout_keep_alive=KEEP_ALIVE_S,
    )
    address = f"[{host}]" if ":" in host else host
    progress.say(f"Serving the model {station.models.model.card.id} at http://{address}:{port}/predict")
    uvicorn.Server(config).run([listener])
