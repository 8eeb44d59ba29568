"""A few slides stay open, since opening one for every tile is slow. None is closed while it is being read."""

import contextlib
import gc
import threading
from collections.abc import Iterator
from typing import NamedTuple

from offnorm.slides.reading import opening

MOST_IDLE = 6


class _Handle(NamedTuple):
    name: tuple[str, str]
    slide: opening.Slide
    closing: contextlib.ExitStack


_idle: list[_Handle] = []  # the one that was used last comes last
_lock = threading.Lock()


@contextlib.contextmanager
def borrowed(path: str, key: str) -> Iterator[opening.Slide]:
    """The slide is this thread's alone until the block ends. `key` tells it from an earlier file at that path."""
    with _lock:
        handle = next((one for one in _idle if one.name == (path, key)), None)
        _idle[:] = [one for one in _idle if one is not handle]
    if handle is None:
        closing = contextlib.ExitStack()
        handle = _Handle((path, key), closing.enter_context(opening.opened(path)), closing)
        gc.collect(0)  # a TIFF's index leaves megabytes in a few cycles, and the command seldom collects
    with handle.closing:  # after an error it may be of no more use
        yield handle.slide
        handle = handle._replace(closing=handle.closing.pop_all())
    with _lock:
        _idle.append(handle)
    close_idle(but_for=MOST_IDLE)


def close_idle(but_for: int = 0) -> None:
    """Those that have waited longest."""
    with _lock:
        surplus = [_idle.pop(0) for _ in range(len(_idle) - but_for)]
    for handle in surplus:
        handle.closing.close()
