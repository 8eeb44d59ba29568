"""The frames that have been taken and have no row yet. They lie on the disk, so that a kill loses none."""

import contextlib
import dataclasses
import json
import os
import shutil
import threading
import uuid
from collections.abc import Callable, Container

from ...base import access, files
from .frames import Frame, Stamp

FOLDER = ".spool"
SUFFIX = ".frame"  # a line of JSON, and then the bytes
DISK_BYTES, MEMORY_BYTES = 1_000_000_000, 200_000_000
SPARE_BYTES = 100_000_000  # left free, since the spool empties only while the ledger can grow
ENTRY_BYTES = 4096  # counted for each frame, so that small ones are bounded too


@dataclasses.dataclass(frozen=True)
class Entry:
    """`key` is unique, and sorts in the order of arrival. `taken` is on the spool's clock."""

    key: str
    frame: Frame
    taken: float
    size: int
    data: bytes | None = None  # only if the disk did not take it


class Spool:
    """Only its owner can read it. While its disk is full or gone, frames wait in memory. Threads may share one."""

    def __init__(self, out: str, clock: Callable[[], float]) -> None:
        self._out, self.folder, self._clock = out, files.join(out, FOLDER), clock
        self._lock, self.has_news = threading.Lock(), threading.Event()
        self._entries: dict[str, Entry] = {}
        self._newest: dict[str, str] = {}  # each name's last key
        self._on_disk = self._in_memory = self._number = 0
        for name in files.names(self.folder):
            self._recover(name)

    def _recover(self, name: str) -> None:
        path = files.join(self.folder, name)
        if not name.endswith(SUFFIX):
            files.remove(path)
            return
        try:
            with open(path, "rb") as file:
                values = json.loads(file.readline())
            frame = Frame(**values | {"stamp": values["stamp"] and Stamp(*values["stamp"])})
        except (ValueError, TypeError, KeyError):  # after a power cut; the listing finds the camera's file again
            files.remove(path)
            return
        self._number = int(name.partition("-")[0])
        self._enter(Entry(name.removesuffix(SUFFIX), frame, self._clock(), os.path.getsize(path) + ENTRY_BYTES))

    @property
    def share_used(self) -> float:
        return max(self._on_disk / DISK_BYTES, self._in_memory / MEMORY_BYTES)

    def make_folder(self) -> None:
        """Never the folder above it, whose absence means that a share is gone."""
        with contextlib.suppress(FileExistsError):
            os.mkdir(self.folder, access.PRIVATE_FOLDER)

    def add(self, frame: Frame, data: bytes = b"") -> None:
        """From one thread only."""
        self._number += 1
        entry = Entry(f"{self._number:012d}-{uuid.uuid4().hex}", frame, self._clock(), len(data) + ENTRY_BYTES, data)
        with contextlib.suppress(OSError):
            if shutil.disk_usage(self._out).free > entry.size + SPARE_BYTES:
                self.make_folder()
                with files.writing(self._path(entry), access.PRIVATE) as file:
                    file.writelines([json.dumps(vars(frame)).encode(), b"\n", data])
                entry = dataclasses.replace(entry, data=None)
        self._enter(entry)

    def _enter(self, entry: Entry) -> None:
        with self._lock:
            self._entries[entry.key], self._newest[entry.frame.name] = entry, entry.key
            self._count(entry, entry.size)
        self.has_news.set()

    def _count(self, entry: Entry, size: int) -> None:
        if entry.data is None:
            self._on_disk += size
        else:
            self._in_memory += size

    def oldest(self, most: int, but_not: Container[str]) -> list[Entry]:
        """`but_not` holds keys."""
        with self._lock:
            others = (entry for entry in self._entries.values() if entry.key not in but_not)
            return [entry for _, entry in zip(range(most), others, strict=False)]

    def has_successor(self, entry: Entry) -> bool:
        """Whether the same name has been taken again."""
        return self._newest.get(entry.frame.name, entry.key) != entry.key

    def read(self, entry: Entry) -> bytes:
        if entry.data is not None:
            return entry.data
        with open(self._path(entry), "rb") as file:
            file.readline()
            return file.read()

    def remove(self, entry: Entry) -> None:
        with self._lock:
            if self._entries.pop(entry.key, None):
                self._count(entry, -entry.size)
            if self._newest.get(entry.frame.name) == entry.key:
                del self._newest[entry.frame.name]
        with contextlib.suppress(OSError):  # the ledger knows which keys are done
            os.remove(self._path(entry))

    def _path(self, entry: Entry) -> str:
        return files.join(self.folder, entry.key + SUFFIX)
