"""Two ways to run the command of a compiled task. Each takes the command and the whole environment."""

import os
import subprocess
import sys
import tempfile
from unittest import mock

from offnorm.pipeline import compiling, container


def in_this_process(command, environment):
    """Saves each task the seconds of importing TFX."""
    assert tuple(command[:3]) == compiling.COMMAND
    with mock.patch.dict(os.environ, environment, clear=True):
        container.run(command[3:])


def process(command, environment):
    """As in a pod: the tests' plug-ins are installed, and no other task's files are at hand."""
    path = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
    with tempfile.TemporaryDirectory() as empty:
        own = {"PATH": path, "PYTHONPATH": os.path.dirname(__file__), "TMPDIR": empty}
        return subprocess.run(command, cwd=empty, env=environment | own, capture_output=True, text=True)


def in_a_new_process(command, environment):
    result = process(command, environment)
    assert result.returncode == 0, result.stderr[-3000:]
