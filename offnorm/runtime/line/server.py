"""`serve`: the routes and the socket."""

import hmac
import ipaddress
import socket
from collections.abc import Callable
from typing import Annotated, Any

import fastapi
from fastapi import Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.exceptions import HTTPException

from ...base import progress
from ...base.errors import OffnormError
from ...base.version import VERSION
from ..model.onnx_model import OnnxModel
from . import connections, metrics, replies, rows, tf_serving
from .admission import Limits, Queue
from .inspector import Inspection, Inspector
from .keeping import Pixels

JSON = "application/json"
Camera = Annotated[
    str, Query(max_length=200, description="The camera's name. A frame with the pixels of its last is rejected.")
]
_FAILURES: dict[int | str, dict[str, Any]] = {
    "4XX": {
        "model": replies.Failure,
        "description": "400: a bad image or request. 401: no token. 404: another version. 413: too large.",
    },
    503: {"model": replies.Failure, "description": "The queue is full."},
}
# The ways in which TensorFlow Serving's clients name a model. Any name and any label stand for the one that scores.
_MODEL_PATHS = {
    "/v1/models/{model_name}": ["model_name"],
    "/v1/models/{model_name}/versions/{version}": ["model_name", "version"],
    "/v1/models/{model_name}/labels/{label}": ["model_name", "label"],
}


def bare_app(**options: Any) -> fastapi.FastAPI:
    """FastAPI's own pages of documentation would load their scripts from the internet."""
    return fastapi.FastAPI(
        title="offnorm",
        version=VERSION,
        docs_url=None,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        **options,
    )


def create_app(inspector: Inspector, limits: Limits, token: str | None = None) -> fastapi.FastAPI:
    """With a `token`, every route but the health and the description needs it."""
    app = bare_app()
    for kind in (HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(kind, _failure)
    guarded = fastapi.APIRouter(dependencies=[fastapi.Depends(_guard(token))] if token else [], responses=_FAILURES)
    figures = metrics.Metrics(inspector)
    app.add_middleware(metrics.Counting, figures)
    app.add_middleware(connections.HearingOut, limits.body_seconds)
    queue = Queue(limits, figures)

    def inspect(image: Pixels, camera: str, name: str = "", model: OnnxModel | None = None) -> Inspection:
        inspection = inspector.inspect(image, name, camera, model)
        figures.count(inspection.found)
        return inspection

    @guarded.post("/predict", response_model=replies.Result, openapi_extra=_body("application/octet-stream"))
    async def predict(
        request: Request,
        with_map: Annotated[bool, Query(alias="map", description="Add the anomaly map.")] = False,
        overlay: Annotated[bool, Query(description="Add the image with its heatmap and outlines.")] = False,
        name: Annotated[str, Query(description="The name under which a flagged image is kept.")] = "",
        camera: Camera = "",
        part: Annotated[str | None, Query(max_length=200, description="Your id, which the reply repeats.")] = None,
    ) -> Response:
        """Score the image whose file is the body."""

        def work(body: bytes) -> str:
            if not body or request.headers.get("content-type", "").startswith("multipart/"):
                raise OffnormError("Send the image's file as the whole body, as `curl --data-binary @FILE` does.")
            inspection = inspect(body, camera, name or part or "")
            if inspection.found.anomaly_map is None:
                raise OffnormError(f"Cannot score the image: {inspection.found.error}.")
            reply = replies.result(inspection, part, inspector.drift, with_map, overlay)
            return reply.model_dump_json(exclude_none=True)

        return Response(await queue.answer(request, work), media_type=JSON)

    def named_model(request: Request) -> OnnxModel:
        model = inspector.models.model
        tf_serving.check_version(model, request.path_params["model_name"], request.path_params.get("version"))
        return model

    async def tensorflow_serving_predict(request: Request, camera: Camera = "") -> Response:
        """TensorFlow Serving's route for scoring."""

        def work(body: bytes) -> str:
            model, call = named_model(request), tf_serving.parse(body)
            return tf_serving.reply(call, model, [inspect(image, camera, model=model).found for image in call.images])

        return Response(await queue.answer(request, work), media_type=JSON)

    async def tensorflow_serving_status(request: Request) -> dict[str, Any]:
        """TensorFlow Serving's status of the model."""
        return tf_serving.status(named_model(request))

    async def tensorflow_serving_metadata(request: Request) -> dict[str, Any]:
        """TensorFlow Serving's description of the signatures."""
        return tf_serving.metadata(named_model(request), request.path_params["model_name"])

    for path, names in _MODEL_PATHS.items():
        steps = [{"name": name, "in": "path", "required": True, "schema": {"type": "string"}} for name in names]
        guarded.post(f"{path}:predict", openapi_extra={"parameters": steps} | _body(JSON))(tensorflow_serving_predict)
        guarded.get(path, openapi_extra={"parameters": steps})(tensorflow_serving_status)
        guarded.get(f"{path}/metadata", openapi_extra={"parameters": steps})(tensorflow_serving_metadata)

    @guarded.get("/metrics", response_class=Response)
    async def prometheus() -> Response:
        """Counts, times, drift and the model's id, in Prometheus's format."""
        return Response(figures.text(), media_type=metrics.CONTENT_TYPE)

    @app.head("/health", include_in_schema=False, response_model_exclude_none=True)
    @app.get("/health", response_model_exclude_none=True, responses={503: {"model": replies.Health}})
    async def health(response: Response) -> replies.Health:
        """Whether an image would be taken now, which model scores, and what a person should look at."""
        models, state = inspector.models, queue.state
        response.status_code = 503 if state == "stuck" else 200
        drift, problem = inspector.drift or None, models.problem or None
        return replies.Health(status=state, model_id=models.model.card.id, drift=drift, new_model_problem=problem)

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


async def _failure(request: Request, error: Exception) -> JSONResponse:
    """One form for every failure: TensorFlow Serving's. An image that was sent has not passed, whatever went wrong."""
    verdict: dict[str, object] = {"is_anomaly": True} if request.method == "POST" else {}
    if "part" in request.query_params:
        verdict |= {"part": request.query_params["part"], "time": rows.now()}
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail} | verdict, error.status_code, error.headers)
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


def listen(host: str, port: int, settings: str = "--host or --port") -> socket.socket:
    """Taken before the model loads, so that a port in use is reported at once."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        reason = str(error.strerror).partition(" (")[0]
        raise OffnormError(f"Cannot listen on {host}, port {port} ({reason}). Give another {settings}.") from error
    # Connections inherit this. Without it a reply's body waits 40 ms for the client to acknowledge the headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address(listener: socket.socket) -> str:
    """As a URL has it."""
    host, port = listener.getsockname()[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def run(inspector: Inspector, listener: socket.socket, limits: Limits, token: str | None = None) -> None:
    """Until Ctrl-C or SIGTERM. Requests in hand are answered first."""
    server = connections.Server(create_app(inspector, limits, token))
    model = inspector.models.model
    progress.say(f"Serving the model {model.card.id} with {model.engine} at http://{address(listener)}/predict")
    server.run([listener])
