"""The weights' download, from a loopback server that plays the model hub."""

import http.server
import pathlib
import threading

import huggingface_hub.constants
import pytest

from offnorm import OffnormError
from offnorm.backbones import weights

REVISION = "a" * 40
CONTENT = b"some weights"


@pytest.fixture
def refusals(tmp_path, monkeypatch):
    """The hub gives these statuses first, one for each request, and then the file."""
    statuses = []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(statuses.pop(0) if statuses else 200)
            headers = {"ETag": '"1"', "X-Repo-Commit": REVISION, "Content-Length": len(CONTENT), "Retry-After": 0}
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
        yield statuses
        server.shutdown()


def test_a_busy_hub_is_waited_for(refusals):
    refusals += [429, 429, 429]
    assert pathlib.Path(weights.fetch("some/model", REVISION)).read_bytes() == CONTENT
    assert not refusals


def test_a_missing_model_is_reported_at_the_first_answer(refusals):
    refusals += [404, 404]
    with pytest.raises(OffnormError, match="Cannot download the weights of some/model"):
        weights.fetch("some/model", REVISION)
    assert refusals == [404]
