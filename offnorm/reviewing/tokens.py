"""The token in the page's address, and the cookie that a browser gets for it."""

import dataclasses
import hmac
import os
import secrets

from starlette.requests import HTTPConnection

from offnorm.base import access, files

COOKIE_FILE = ".cookie"
SECRET_BYTES = 24


@dataclasses.dataclass(frozen=True)
class Tokens:
    """`token` is new at each start. The `cookie` lasts, so that an open tab goes on when the review does."""

    token: str = dataclasses.field(repr=False)
    cookie: str = dataclasses.field(repr=False)

    @classmethod
    def of(cls, folder: str) -> "Tokens":
        """For a review folder. A cookie that others could read is replaced."""
        path = files.join(folder, COOKIE_FILE)
        is_whole = files.exists(path) and files.stat(path)[0] == 2 * SECRET_BYTES
        if not is_whole or (os.name == "posix" and os.stat(path).st_mode & 0o077):
            files.write(path, secrets.token_hex(SECRET_BYTES), access.PRIVATE)
        return cls(secrets.token_hex(SECRET_BYTES), files.read(path).hex())

    def has_token(self, request: HTTPConnection) -> bool:
        """In the address or, from a program, in `Authorization`."""
        given = request.query_params.get("token", ""), request.headers.get("authorization", "").partition(" ")[2]
        return any(_is(one, self.token) for one in given)

    def has_cookie(self, request: HTTPConnection) -> bool:
        return _is(request.cookies.get(_cookie_name(request), ""), self.cookie)

    def cookie_header(self, request: HTTPConnection) -> str:
        return f"{_cookie_name(request)}={self.cookie}; HttpOnly; Path=/; SameSite=Lax"


def _is(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())


def _cookie_name(request: HTTPConnection) -> str:
    """Browsers share cookies between ports, and two reviews may be open at once."""
    port = request.headers.get("host", "").partition(":")[2]
    return f"offnorm-review-{port if port.isdecimal() else 80}"
