"""`watch` for tests: in this process on a clock that the test moves, and as the real command."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from unittest import mock

import pytest

from offnorm.runtime.batch import batch_job
from offnorm.runtime.line import arrivals
from offnorm.runtime.line.inspector import Inspector
from offnorm.runtime.line.latest import Latest
from offnorm.runtime.line.watch import Settings, Watch
from offnorm.runtime.model.options import Options
from tests import red_model, support

WINDOWS = sys.platform == "win32"
with_modes = pytest.mark.skipif(WINDOWS, reason="Windows has no permission bits")
# As a service manager does it: join the program's console, and press Ctrl-C there.
PRESS = """
import ctypes, sys
system = ctypes.windll.kernel32
system.FreeConsole()
assert system.AttachConsole(int(sys.argv[1]))
system.SetConsoleCtrlHandler(None, True)
assert system.GenerateConsoleCtrlEvent(0, 0)
"""


def ask_to_stop(process):
    """With SIGTERM or, on Windows, which has none, with Ctrl-C."""
    if WINDOWS:
        subprocess.run([sys.executable, "-c", PRESS, str(process.pid)], check=True, capture_output=True)
    else:
        process.terminate()


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextlib.contextmanager
def held_up(model):
    """Yields two events. Scoring sets the first, and waits for the second."""
    entered, go_on, score = threading.Event(), threading.Event(), model.score
    with mock.patch.object(model, "score", lambda image: entered.set() or (go_on.wait(60) and score(image))):
        yield entered, go_on


def results(out):
    """The names and scores, or errors, in the table. A row with an error must be a rejection."""
    rows = support.rows(out / "predictions.csv") if (out / "predictions.csv").exists() else []
    rows = [row for row in rows if row["note"] is not None]
    assert all(row["is_anomaly"] == "true" for row in rows if row["error"])
    return [(os.path.basename(row["path"]), row["error"] or float(row["score"])) for row in rows]


class Line:
    """With a settling time of 1 and a patience of 30. As on a share, no event arrives unless the test sends it."""

    def __init__(self, model, folder, quota=10**9, kept=None):
        self.camera, self.out, self.now = folder / "camera", folder / "camera/out", 0
        self.out.mkdir(parents=True, exist_ok=True)
        self.inspector = Inspector(Latest(str(model), Options()), kept)
        request = batch_job.Request("", self.out.as_posix(), True, True)
        self.settings = Settings(self.camera.as_posix(), [request.out], request, 1, 30, quota)
        self.restart()

    def restart(self):
        self.watch = Watch(self.inspector, self.settings, lambda: self.now)

    def take(self):
        """Looks and reads, as goes on while the scoring is behind."""
        self.watch.lister.look()
        self.watch.live.look()
        self.now += arrivals.QUIET_S
        while self.watch.inbox.take_due():
            pass

    def step(self):
        self.take()
        while self.watch.watcher.step():
            pass

    def after(self, seconds):
        self.step()
        self.now += seconds
        self.step()
        return results(self.out)


@pytest.fixture(scope="module")
def red(tmp_path_factory):
    return red_model.write(tmp_path_factory.mktemp("red"))


@pytest.fixture
def line(red, tmp_path):
    return Line(red, tmp_path)


class Command:
    """The real command, with the system's own events."""

    def __init__(self, process, camera, out):
        self.process, self.camera, self.out = process, camera, out

    def rows(self, count):
        """Once there are so many."""
        support.wait_for(lambda: len(results(self.out)) >= count, self.process, 30)
        return results(self.out)

    def all_rows(self):
        """Those before a last frame, which shows that nothing else is on its way."""
        (self.camera / "last.png").write_bytes(red_model.file(999))
        support.wait_for(lambda: "last.png" in dict(results(self.out)), self.process, 30)
        return [row for row in results(self.out) if row[0] != "last.png"]

    @contextlib.contextmanager
    def stalled(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)


@contextlib.contextmanager
def command(model, folder, *options):
    """Once it watches. It is killed at the end."""
    camera, out = folder / "camera", folder / "out"
    camera.mkdir(exist_ok=True)
    with red_model.start("watch", model, camera, "--out", out, *options) as process:
        try:
            assert process.stdout.readline().startswith("Watching"), process.stderr.read()
            yield Command(process, camera, out)
        finally:
            process.kill()
