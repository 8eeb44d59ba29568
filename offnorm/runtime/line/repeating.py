"""Doing something again and again in the background."""

import contextlib
import threading
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def every(seconds: float, job: Callable[[], object], name: str) -> Iterator[None]:
    """For as long as the block lasts, with a pause of `seconds` before each time."""
    stop = threading.Event()

    def repeat() -> None:
        while not stop.wait(seconds):
            job()

    thread = threading.Thread(target=repeat, name=name)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
