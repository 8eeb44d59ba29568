"""Keeps other users and other web pages away from the server, which listens on loopback."""

from collections.abc import Mapping

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from offnorm.reviewing.tokens import Tokens

LOOPBACK_NAMES = ("127.0.0.1", "localhost")
BODY_BYTES = 16_384
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",  # the address holds the token
}
NO_TOKEN = "Open the whole address that `offnorm review` printed, with its token."


def refusal(method: str, path: str, headers: Mapping[str, str]) -> tuple[int, str] | None:
    """The status and the reason, if the request must not be answered."""
    host = headers.get("host", "")
    # Any other name may be a stranger's that resolves to this machine. Any port is fine, as a tunnel changes it.
    if host.partition(":")[0] not in LOOPBACK_NAMES:
        return 403, "Open the page at 127.0.0.1 or localhost."
    follows_a_link = (method, path, headers.get("sec-fetch-dest")) == ("GET", "/", "document")
    is_foreign = headers.get("sec-fetch-site", "none") not in ("same-origin", "none") and not follows_a_link
    if is_foreign or headers.get("origin", f"http://{host}") != f"http://{host}":
        return 403, "Requests from other pages are refused."
    if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > BODY_BYTES:
        return 413, f"A request must state its length, and have at most {BODY_BYTES:,} bytes."
    return None


class Guard:
    """Middleware that applies `refusal`, asks every request for a token, and gives every answer `HEADERS`."""

    def __init__(self, app: ASGIApp, tokens: Tokens) -> None:
        self._app, self._tokens = app, tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        request = HTTPConnection(scope)
        has_token = self._tokens.has_token(request)
        refused = refusal(scope["method"], scope["path"], request.headers)
        if not refused and not has_token and not self._tokens.has_cookie(request):
            refused = 403, NO_TOKEN

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(HEADERS)
                headers.setdefault("Cache-Control", "no-cache")
                if has_token and not refused:
                    headers.append("Set-Cookie", self._tokens.cookie_header(request))
            await send(message)

        answer = self._app
        if refused:
            status, reason = refused
            answer = (
                PlainTextResponse(reason, status) if scope["path"] == "/" else JSONResponse({"detail": reason}, status)
            )
        await answer(scope, receive, send_with_headers)
