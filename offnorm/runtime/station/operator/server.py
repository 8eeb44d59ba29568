"""The operator's page: its routes, and who may use them."""

import contextlib
import hmac
import itertools
import os
import pathlib
import socket
import sqlite3
import threading
from collections.abc import Iterator
from typing import Any

import fastapi
from fastapi import HTTPException, Request, Response
from fastapi.responses import RedirectResponse, StreamingResponse

from ....base import errors, files
from ....base.errors import OffnormError, UnreadableError
from ...cli import TOKEN
from ...line import connections, server
from .. import export, record
from ..parts import View
from ..settings import PageSettings
from . import pictures
from .board import Board

PAGE = pathlib.Path(__file__).parent / "page"
FILES = {"/": ("index.html", "text/html"), "/page.css": ("page.css", "text/css")}
FILES |= {"/page.js": ("page.js", "text/javascript")}
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",  # a verdict from a cache would be the last part's
}
COOKIE, COOKIE_S = "offnorm-station", 400 * 86_400
GONE = "That image is no longer kept."
STOP_S = 2


def token_for(settings: PageSettings) -> str:
    """Empty on loopback. Other machines need one, since the page shows the parts and takes verdicts."""
    if server.is_loopback(settings.host):
        return ""
    if token := os.environ.get(TOKEN, "").strip():
        return token
    raise OffnormError(f"Other machines can reach page.host {settings.host}. Set {TOKEN} to a secret.")


def create_app(board: Board, out: str, token: str = "") -> fastapi.FastAPI:
    def guard(request: Request) -> None:
        _check(request, token)

    app = server.bare_app(openapi_url=None, dependencies=[fastapi.Depends(guard)])

    def kept_view(key: str) -> View:
        view = board.reject(key)
        if view is None or not view.image:
            raise HTTPException(410, GONE)
        return view

    def own_file(request: Request) -> Response:
        if token and "token" in request.query_params:  # so that it leaves the address bar
            moved = RedirectResponse("/", 303, HEADERS)
            moved.set_cookie(COOKIE, token, COOKIE_S, httponly=True, samesite="lax")
            return moved
        name, media_type = FILES[request.url.path]
        return Response((PAGE / name).read_bytes(), headers=HEADERS, media_type=media_type)

    for path in FILES:
        app.get(path)(own_file)

    @app.get("/state")
    def state(response: Response, shown: str = "") -> dict[str, Any]:
        response.headers.update(HEADERS)
        return board.state(shown)

    @app.get("/rejects/{key}.jpg")
    def reject_picture(key: str) -> Response:
        view = kept_view(key)
        try:
            picture = pictures.of_reject(files.join(out, view.image), view)
        except UnreadableError as error:
            raise HTTPException(410, GONE) from error
        return Response(picture, headers=HEADERS, media_type="image/jpeg")

    @app.api_route("/rejects/{key}/fine", methods=["PUT", "DELETE"], status_code=204)
    def judge(key: str, request: Request) -> None:
        change = board.verdicts.call_fine if request.method == "PUT" else board.verdicts.undo
        try:
            change(kept_view(key))
        except FileNotFoundError as error:
            raise HTTPException(410, GONE) from error
        except (OSError, sqlite3.Error, OffnormError) as error:
            raise HTTPException(503, f"It cannot be stored: {errors.reason(error)}") from error

    @app.get("/parts.csv")
    def parts() -> Response:
        headers = HEADERS | {"Content-Disposition": "attachment; filename=parts.csv"}
        return StreamingResponse(_in_blocks(export.csv_lines(record.read(out))), 200, headers, "text/csv")

    return app


def _in_blocks(lines: Iterator[str]) -> Iterator[str]:
    """Each piece of a reply is a trip to another thread."""
    while block := "".join(itertools.islice(lines, record.ROWS_AT_ONCE)):
        yield block


def _check(request: Request, token: str) -> None:
    host = request.headers.get("host", "")
    if request.headers.get("origin", f"//{host}").partition("//")[2] != host:
        raise HTTPException(403, "Requests from other pages are refused.")
    given = request.query_params.get("token") or request.cookies.get(COOKIE, "")
    if token and not hmac.compare_digest(given.encode(), token.encode()):
        raise HTTPException(403, "Open the page once as /?token=TOKEN.")
    # Any other name may be a stranger's that resolves to this machine.
    if not token and not server.is_loopback(request.url.hostname or ""):
        raise HTTPException(403, "Open the page at 127.0.0.1 or localhost.")


@contextlib.contextmanager
def serving(listener: socket.socket, app: fastapi.FastAPI) -> Iterator[str]:
    """Yields the page's address."""
    running, address = connections.Server(app), f"http://{server.address(listener)}/"
    thread = threading.Thread(target=running.run, args=[[listener]], name="the page", daemon=True)
    thread.start()
    try:
        yield address
    finally:
        running.should_exit = True
        thread.join(STOP_S)
