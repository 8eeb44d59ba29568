"""The weights' download, from a loopback server that plays the model hub."""

import http.server
import pathlib
import socket
import threading
import time

import huggingface_hub.constants
import pytest

from offnorm import OffnormError
from offnorm.backbones import weights

REVISION = "a" * 40
CONTENT = b"some weights"


@pytest.fixture
def refusals(tmp_path, monkeypatch):
    """The hub gives these statuses first, one for each request, and then the file. To a URL it redirects instead."""
    statuses = []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            status = 200 if self.path == "/served" or not statuses else statuses.pop(0)
            headers = {"ETag": '"1"', "X-Repo-Commit": REVISION, "Content-Length": len(CONTENT), "Retry-After": 0}
            if isinstance(status, str):
                headers |= {"Location": status.format(port=server.server_port), "X-Linked-Size": len(CONTENT)}
                headers |= {"X-Xet-Hash": "a" * 64, "X-Xet-Refresh-Route": f"{address}/token"}
                status = 302
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(CONTENT)

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", address)
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_XET", False)  # as users have it
        yield statuses
        server.shutdown()


def test_a_busy_hub_is_waited_for(refusals):
    refusals += [429, 429, 429]
    assert pathlib.Path(weights.fetch("some/model", REVISION)).read_bytes() == CONTENT
    assert not refusals


def test_a_missing_model_is_reported_at_the_first_answer(refusals):
    refusals += [404, 404]
    with pytest.raises(OffnormError, match=r"Cannot download the weights of some/model from 127\.0\.0\.1"):
        weights.fetch("some/model", REVISION)
    assert refusals == [404]


def test_the_bytes_come_from_the_host_that_the_hub_names(refusals):
    refusals += ["http://localhost:{port}/served"] * 3
    assert pathlib.Path(weights.fetch("some/model", REVISION)).read_bytes() == CONTENT
    assert not huggingface_hub.constants.HF_HUB_DISABLE_XET


def test_a_host_that_a_proxy_forbids_is_named(refusals):
    refusals += ["http://localhost:{port}/forbidden"] * 3 + [403]
    with pytest.raises(OffnormError, match="some/model from localhost"):
        weights.fetch("some/model", REVISION)


def test_a_host_that_does_not_answer_is_named(refusals, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda _: None)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        refusals += [f"http://localhost:{deaf.getsockname()[1]}/blocked"] * 20
        with pytest.raises(OffnormError, match=r"some/model from localhost \(ConnectError\)"):
            weights.fetch("some/model", REVISION)
