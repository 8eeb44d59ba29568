"""What this process may use."""

import collections
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
MOST_THREADS = 4  # each holds an image, and TensorFlow spreads an op over the remaining cores


def cores() -> int:
    """How many this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def side_by_side(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map` on a few threads. Unlike an executor's own, it reads only a little ahead, so memory stays flat."""
    threads = min(cores(), MOST_THREADS)
    with futures.ThreadPoolExecutor(threads) as pool:
        running: collections.deque[futures.Future[Result]] = collections.deque()
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > threads:
                yield running.popleft().result()
        for future in running:
            yield future.result()
