"""Serving a review on loopback."""

import errno
import socket

import uvicorn

from offnorm.base.errors import OffnormError
from offnorm.reviewing import api
from offnorm.reviewing.review import Review
from offnorm.reviewing.tokens import Tokens

HOST = "127.0.0.1"
USUAL_PORT = 8642


def listen(port: int | None) -> socket.socket:
    """Without a `port`, on the usual one or else on any that is free."""
    try:
        return socket.create_server((HOST, USUAL_PORT if port is None else port))
    except OverflowError as error:
        raise OffnormError(f"--port {port} is no port. Give a number up to 65535.") from error
    except OSError as error:
        if port is None:
            return listen(0)
        reason = "is in use" if error.errno == errno.EADDRINUSE else f"cannot be used ({error.strerror})"
        raise OffnormError(f"--port {port} {reason}. Name another, or leave it out.") from error


def address(listening: socket.socket, tokens: Tokens) -> str:
    return f"http://{HOST}:{listening.getsockname()[1]}/?token={tokens.token}"


def create(review: Review, tokens: Tokens) -> uvicorn.Server:
    """Its `run([socket])` serves until a signal comes, or until `should_exit` is set."""
    # The log of requests would hold the token.
    options = {"log_config": None, "access_log": False, "lifespan": "off", "ws": "none", "proxy_headers": False}
    return uvicorn.Server(uvicorn.Config(api.create(review, tokens), timeout_graceful_shutdown=5, **options))  # type: ignore[arg-type]
