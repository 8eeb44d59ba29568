"""Files that are among both the good and the bad images, as when the bad ones were copied out of a folder of all."""

import collections
import contextlib
import hashlib
from collections.abc import Sequence

from offnorm.base import files
from offnorm.runtime.datasets.entries import Entry

GLANCE_BYTES = 1 << 16


def of_bad_images(entries: Sequence[Entry]) -> dict[str, str]:
    """The names of the normal local files that equal an anomalous one byte for byte, each with that one's name."""
    alike = [[entry for entry in entries if not files.is_remote(entry.path)]]
    for describe in (_size, _start, _digest):  # the cheapest first, since few files get past it
        groups = collections.defaultdict(list)
        for number, group in enumerate(filter(_has_both, alike)):
            for entry in group:
                with contextlib.suppress(OSError):  # DataPrep lists the file with its reason
                    if described := describe(entry.path):
                        groups[number, described].append(entry)
        alike = list(groups.values())
    return {
        entry.name: next(other.name for other in group if other.anomalous)
        for group in filter(_has_both, alike)
        for entry in group
        if not entry.anomalous
    }


def _has_both(group: Sequence[Entry]) -> bool:
    return len({entry.anomalous for entry in group}) == 2


def _size(path: str) -> object:
    return files.stat(path)[0]


def _start(path: str) -> object:
    with files.opened(path) as file:
        return hash(file.read(GLANCE_BYTES))


def _digest(path: str) -> object:
    return hashlib.sha256(files.read(path)).digest()
