"""A station for tests, with a PLC, a broker and the programs that play them."""

import contextlib
import functools
import json
import os
import re
import shutil
import socket
import subprocess

import httpx
import pytest
import yaml
from pymodbus.client import ModbusTcpClient

from offnorm.runtime.station import record, running, settings_file
from tests import lines, red_model, support

NONE, GOOD, BAD, CHECK, UNINSPECTED = range(5)
CAMERA_LIBRARIES = support.ROOT / "build/cameras"


def lacking(what):
    """Where OFFNORM_COUNTERPARTS is set, as in CI, a test fails where it would otherwise skip."""
    (pytest.fail if "OFFNORM_COUNTERPARTS" in os.environ else pytest.skip)(f"{what} is not installed")


def program(name):
    return shutil.which(name) or shutil.which(f"/usr/sbin/{name}") or lacking(name)


def write_frames(folder, spots, first=0):
    """A frame for each size of spot. With 0 it is good."""
    folder.mkdir(parents=True, exist_ok=True)
    for number, spot in enumerate(spots, first):
        (folder / f"{number}.png").write_bytes(red_model.file(number, spot=spot))


def write_station(folder, spots=(0,), top=None, **more):
    """The least that a station takes, with further keys for its camera and for itself."""
    write_frames(folder / "frames", spots)
    if not (folder / "model").exists():
        red_model.write(folder / "model/1")
    camera = {"source": "frames", "model": "model", **(top or {})}
    tree = {"out": "results", "cameras": {"top": camera}, "modbus": {"port": 0}, "page": {"port": 0}, "timeout": 60}
    (folder / "station.yaml").write_text(yaml.safe_dump(tree | more, sort_keys=False))
    return folder / "station.yaml"


class Plc:
    def __init__(self, address):
        host, port = address.split(":")
        self.port, self.client = int(port), ModbusTcpClient(host, port=int(port), timeout=60, retries=0)

    def registers(self, count=4):
        return self.client.read_holding_registers(0, count=count).registers

    def ask(self, number):
        assert not self.client.write_register(0, number).isError()

    def verdict_of(self, number):
        """Once there is one."""
        seen = []
        lines.until(lambda: seen.append(self.registers()[1:3]) or (seen[-1][0] == number and seen[-1][1]), 90)
        return seen[-1][1]

    def inspect(self, *numbers):
        return [self.ask(number) or self.verdict_of(number) for number in numbers]


class Rig:
    """In this process. Only the test gives it a beat."""

    def __init__(self, file):
        self.file, self.out = file, file.parent / "results"
        self._stack = contextlib.ExitStack()

    def __enter__(self):
        with self._stack as stack:
            self.station = running.Station(settings_file.load(str(self.file)), stack)
            self.plc = Plc(self.station.plc_address) if self.station.plc_address else None
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        if self.plc:
            self.plc.client.close()
        self._stack.close()

    @functools.cached_property
    def page(self):
        return self._stack.enter_context(httpx.Client(base_url=self.station.page_address, timeout=60))

    def state(self):
        self.station.beat()
        return self.page.get("/state").raise_for_status().json()

    def until(self, condition):
        """Returns the page's state, once it meets the condition."""
        states = []
        lines.until(lambda: states.append(self.state()) or condition(states[-1]), 60)
        return states[-1]

    def fault(self, words):
        self.until(lambda state: any(words in fault for fault in state["faults"]))

    def ready(self):
        self.until(lambda state: not state["faults"])

    def has_heartbeat(self):
        before = self.plc.registers()[3]
        self.station.beat()
        return self.plc.registers()[3] != before

    def results(self):
        return list(record.read(str(self.out)))

    @property
    def model(self):
        inspector = self.station.cameras[0].models.inspector
        return inspector and inspector.models.model


@contextlib.contextmanager
def command(file):
    """Yields the real command's process, a PLC and the page's address. It is killed at the end."""
    with red_model.start("station", file) as process:
        try:
            said = process.stdout.readline()
            assert said.startswith("The station is running"), process.stderr.read()
            plc = Plc(re.search(r"Modbus is at (\S+)\. ", said)[1])
            with contextlib.closing(plc.client):
                yield process, plc, said.split()[-1]
        finally:
            process.kill()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def server(port, *arguments, **options):
    """A program, once it listens. It is killed at the end."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, arguments)), **quiet, **options) as process:
        try:
            support.wait_for(lambda: is_listening(port), process, 60)
            yield process
        finally:
            process.kill()


def broker(folder, port, *settings):
    """Mosquitto, on loopback."""
    own = [f"listener {port} 127.0.0.1", *(["user root"] if os.geteuid() == 0 else [])]
    (folder / "mosquitto.conf").write_text("\n".join([*own, *(settings or ["allow_anonymous true"]), ""]))
    return server(port, program("mosquitto"), "-c", folder / "mosquitto.conf")


@contextlib.contextmanager
def subscribed(port, topic="offnorm/#"):
    """Yields a function that gives the next message whose topic ends in some words."""
    command = [program("mosquitto_sub"), "-h", "127.0.0.1", "-p", str(port), "-t", topic, "-q", "1", "-v", "-W", "90"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:

        def next_message(ending):
            pairs = (line.split(" ", 1) for line in process.stdout)
            return next(json.loads(message) for topic, message in pairs if topic.endswith(ending))

        try:
            yield next_message
        finally:
            process.kill()
