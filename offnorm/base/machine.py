"""What this process may use."""

import collections
import functools
import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from pathlib import Path
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
MOST_THREADS = 4  # each holds an image, and TensorFlow spreads an op over the remaining cores


def cores() -> int:
    """How many this process may keep busy, by its affinity and by its container's quota."""
    if sys.platform == "win32":
        import psutil

        return len(psutil.Process().cpu_affinity())
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min([allowed, *_quotas(Path("/"))]))


def images_at_once() -> int:
    return min(cores(), MOST_THREADS)


@functools.cache
def _quotas(root: Path) -> list[float]:
    """In cores: those of this process's control groups, and of the groups above them."""
    quotas = []
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        # The second version has no controllers' names, and keeps the quota and its period in one file.
        mount, names = ("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]) if controllers else ("", ["cpu.max"])
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):  # a container sees its own group at the top
            words = [word for name in names for word in _text(root / "sys/fs/cgroup" / mount / folder / name).split()]
            if len(words) == 2 and words[0].isdecimal():
                quotas.append(int(words[0]) / int(words[1]))
    return quotas


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def side_by_side(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map` on a few threads. Unlike an executor's own, it reads only a little ahead, so memory stays flat."""
    threads = images_at_once()
    with futures.ThreadPoolExecutor(threads) as pool:
        running: collections.deque[futures.Future[Result]] = collections.deque()
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > threads:
                yield running.popleft().result()
        for future in running:
            yield future.result()
