"""The command line inside the test process, which saves importing the frameworks for each command."""

import contextlib
import gc
import os
import signal
import subprocess
import sys
import tempfile

from offnorm.base import progress
from offnorm.pipeline import cli
from tests import support


def offnorm(*arguments):
    """What the command said. It must succeed."""
    with support.messages() as said, _process_kept():
        status = cli.main([str(argument) for argument in arguments])
    assert status == 0, said
    return "\n".join(line for line in said if line)


def outcome(*arguments):
    """As `support.offnorm` gives it: the exit status, and what the command's terminal showed."""
    with _captured(1) as printed, _captured(2) as errors, _process_kept():
        status = cli.main([str(argument) for argument in arguments])
        return subprocess.CompletedProcess(arguments, status, printed(), errors())


@contextlib.contextmanager
def _captured(descriptor):
    """Gives a function that reads what has been written to it."""
    original = os.dup(descriptor)
    with tempfile.TemporaryFile("w+") as file:
        os.dup2(file.fileno(), descriptor)

        def read():
            file.seek(0)
            return file.read()

        try:
            yield read
        finally:
            os.dup2(original, descriptor)
            os.close(original)


@contextlib.contextmanager
def _process_kept():
    """Undoes what a command changes in a process that it takes for its own."""
    path, argv, threshold = list(sys.path), list(sys.argv), gc.get_threshold()
    handler, propagate = signal.getsignal(signal.SIGTERM), progress.logger.propagate
    try:
        yield
    finally:
        sys.path[:], sys.argv[:], progress.logger.propagate = path, argv, propagate
        gc.set_threshold(*threshold)
        signal.signal(signal.SIGTERM, handler)
