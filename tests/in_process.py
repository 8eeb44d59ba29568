"""The command line inside the test process, which saves importing the frameworks for each command."""

import contextlib
import gc
import signal
import sys

from offnorm.base import progress
from offnorm.pipeline import cli
from tests import support


def offnorm(*arguments):
    """What the command said. It must succeed."""
    with support.messages() as said, _process_kept():
        status = cli.main([str(argument) for argument in arguments])
    assert status == 0, said
    return "\n".join(line for line in said if line)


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
