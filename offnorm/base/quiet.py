"""Keeping libraries' chatter from the user."""

import contextlib
import os
import sys
import threading
import warnings
from collections.abc import Iterator

_STDERR = 2


class _NoWarnings:
    """`warnings.catch_warnings` for many threads: overlapping blocks of that would switch warnings off for good."""

    def __init__(self) -> None:
        self._lock, self._inside, self._restore = threading.Lock(), 0, contextlib.ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._restore.enter_context(warnings.catch_warnings())
                warnings.simplefilter("ignore")
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._restore.close()


no_warnings = _NoWarnings()


@contextlib.contextmanager
def tensorflow_start() -> Iterator[None]:
    """Import TensorFlow in this block, and it prints nothing, then or later, unless the user has set its log level."""
    if "tensorflow" in sys.modules or "TF_CPP_MIN_LOG_LEVEL" in os.environ or sys.__stderr__ is None:
        yield
        return
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    sys.__stderr__.flush()
    original = os.dup(_STDERR)
    try:
        with open(os.devnull, "wb") as nowhere, no_warnings:
            os.dup2(nowhere.fileno(), _STDERR)  # some lines come before the level is read
            yield
    finally:
        os.dup2(original, _STDERR)
        os.close(original)
        del os.environ["TF_CPP_MIN_LOG_LEVEL"]  # it has been read, and other processes should not inherit it
