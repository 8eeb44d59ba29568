"""`serve` on a real socket, with clients that are old, stall or give up."""

import concurrent.futures
import contextlib
import http.client
import json
import socket
import struct
import sys
import threading
from unittest import mock

import pytest
from prometheus_client.parser import text_string_to_metric_families

from offnorm.runtime.line import connections, server
from offnorm.runtime.line.inspector import Inspector
from offnorm.runtime.line.latest import Latest
from offnorm.runtime.model.options import Options
from tests import lines
from tests.lines import red  # noqa: F401
from tests.red_model import file


class Served:
    def __init__(self, model, stack, token=None, **limits):
        listener, self.stack = server.listen("127.0.0.1", 0), stack
        self.address, self.models = listener.getsockname(), Latest(str(model), Options())
        self.server = connections.Server(server.create_app(Inspector(self.models), server.Limits(**limits), token))
        self.thread = threading.Thread(target=self.server.run, args=([listener],), daemon=True)
        self.thread.start()
        stack.callback(self.stop)

    def stop(self):
        self.server.should_exit = True
        self.thread.join(30)
        assert not self.thread.is_alive()

    def connect(self, sending=b""):
        client = self.stack.enter_context(socket.create_connection(self.address, 30))
        client.sendall(sending)
        return client

    def stall(self, sent, of):
        return self.connect(b"POST /predict HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n" % of + bytes(sent))

    def ask(self, method, path, body=None):
        with contextlib.closing(http.client.HTTPConnection(*self.address, timeout=30)) as client:
            client.request(method, path, body)
            reply = client.getresponse()
            return reply.status, reply.read()

    def score(self):
        return json.loads(self.ask("POST", "/predict", file(spot=1))[1])["score"]

    def health(self):
        status, body = self.ask("GET", "/health")
        assert self.ask("HEAD", "/health") == (status, b"")
        return status, json.loads(body)["status"]

    def figure(self, name):
        families = text_string_to_metric_families(self.ask("GET", "/metrics")[1].decode())
        return next(one.value for family in families for one in family.samples if one.name == name)


@pytest.fixture
def serve(red):  # noqa: F811
    with contextlib.ExitStack() as stack:
        yield lambda **options: Served(red, stack, **options)


def status_of(client):
    with client.makefile("rb") as reply:
        return int(reply.readline().split()[1])


@pytest.mark.parametrize(
    ("start", "status"),
    [
        (b"POST /predict HTTP/1.0\r\nAuthorization: Bearer secret", 413),
        (b"POST /predict HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer secret\r\nConnection: TE, close", 413),
        (b"POST /predict HTTP/1.0", 401),
        (b"POST /predict?map=perhaps HTTP/1.0\r\nAuthorization: Bearer secret", 400),
        (b"POST /nowhere HTTP/1.0", 404),
    ],
)
def test_a_client_that_sends_all_before_it_reads_gets_its_refusal(start, status, serve):
    size = 12_000_000  # more than the sockets' buffers hold
    client = serve(token="secret", body_bytes=1000).connect(
        start + b"\r\nContent-Length: %d\r\n\r\n" % size + bytes(size)
    )
    with client.makefile("rb") as reply:
        head, _, body = reply.read().partition(b"\r\n\r\n")
    assert int(head.split()[1]) == status and json.loads(body)["is_anomaly"] is True


def test_stalled_clients_take_no_place_in_the_queue(serve):
    served = serve(queue=2)
    slow, *_ = [served.stall(10, of=20) for _ in range(40)]
    lines.until(lambda: served.figure("offnorm_requests_arriving") == 40)
    assert served.score() == 20 and served.health() == (200, "ok")
    slow.sendall(bytes(10))
    assert status_of(slow) == 400  # it was read to its end, and is no image


def test_stalled_clients_that_fill_the_memory_give_way_oldest_first(serve):
    served, stalled = serve(queue=2, body_bytes=10_000), []
    for count, sent in enumerate((0, 9999, 9999), 1):
        stalled.append(served.stall(sent, of=10_000))
        lines.until(lambda count=count: served.figure("offnorm_requests_arriving") == count)
    assert served.score() == 20 and status_of(stalled[1]) == 503
    assert served.figure("offnorm_requests_arriving") == 2


def test_a_body_that_never_ends_gets_408(serve):
    assert status_of(serve(body_seconds=0.05).stall(10, of=20)) == 408


def test_silent_connections_give_way_and_one_that_is_being_scored_does_not(serve):
    served = serve()
    with lines.held_up(served.models.model) as (entered, go_on), concurrent.futures.ThreadPoolExecutor() as pool:
        scored = pool.submit(served.score)
        assert entered.wait(30)
        # On Windows, that is more than one `select` can take.
        count = 600 if sys.platform == "win32" else connections.MOST_CONNECTIONS + 1
        first, *_ = [served.connect() for _ in range(count)]
        with contextlib.suppress(ConnectionError):
            assert first.recv(1) == b""
        go_on.set()
        assert scored.result() == served.score() == 20


def test_health_tells_of_a_full_queue_and_of_scoring_that_stands_still(serve):
    for stuck_seconds, expected in ((60, (200, "busy")), (0, (503, "stuck"))):
        served = serve(queue=1, stuck_seconds=stuck_seconds)
        with lines.held_up(served.models.model) as (entered, go_on), concurrent.futures.ThreadPoolExecutor() as pool:
            scored = pool.submit(served.score)
            assert entered.wait(30) and served.health() == expected
            go_on.set()
        assert scored.result() == 20 and served.health() == (200, "ok")


def test_connections_that_are_reset_before_they_are_accepted_stop_nothing(serve, monkeypatch):
    # Wine accepts such a connection. Windows fails the call, and its default loop then stops listening.
    if sys.platform == "win32":
        monkeypatch.setattr("asyncio.IocpProactor.accept", mock.Mock(side_effect=ConnectionResetError))
    served = serve()
    at_once = struct.pack("hh" if sys.platform == "win32" else "ii", 1, 0)
    for _ in range(50):
        with served.connect() as client:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, at_once)
    assert served.score() == 20


def test_a_stop_answers_what_is_in_hand_and_does_not_wait_for_a_stalled_client(serve, monkeypatch):
    monkeypatch.setattr(connections, "LINGER_S", 0.05)
    served = serve()
    stalled = served.stall(10, of=20)
    lines.until(lambda: served.figure("offnorm_requests_arriving") == 1)
    with lines.held_up(served.models.model) as (entered, go_on), concurrent.futures.ThreadPoolExecutor() as pool:
        scored = pool.submit(served.score)
        assert entered.wait(30)
        served.server.should_exit = True
        with contextlib.suppress(ConnectionError):
            assert stalled.recv(1) == b""
        go_on.set()
        assert scored.result() == 20
    served.stop()


def test_the_memory_is_reported(serve):
    assert serve().figure("process_resident_memory_bytes") > 1_000_000
