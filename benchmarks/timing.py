"""One way to time every engine."""

import itertools
import math
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any


def speeds(
    score_all: Callable[[Sequence[str]], Iterable[Any]],
    score_one: Callable[[str], Any],
    paths: Sequence[str],
    single: int,
) -> tuple[list[Any], dict[str, float]]:
    """The results for all the files, and how fast they came. `single` more are then scored one at a time."""
    list(score_all(paths[:2]))  # engines finish loading at their first call
    began, cpu_began = time.perf_counter(), time.process_time()
    found = list(score_all(paths))
    figures = {
        "images_per_s": len(paths) / (time.perf_counter() - began),
        "cpu_ms": 1000 * (time.process_time() - cpu_began) / len(paths),
    }
    latencies = []
    for path in itertools.islice(itertools.cycle(paths), single):
        began = time.perf_counter()
        score_one(path)
        latencies.append(1000 * (time.perf_counter() - began))
    if latencies:
        figures |= {
            "median_ms": statistics.median(latencies),
            "p99_ms": sorted(latencies)[math.ceil(0.99 * single) - 1],
        }
    return found, {name: round(value, 1) for name, value in figures.items()}
