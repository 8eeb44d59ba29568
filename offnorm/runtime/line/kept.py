"""Flagged images with their results, within a disk quota, in a folder that `offnorm review` opens."""

import collections
import contextlib
import dataclasses
import functools
import operator
import os
import re
import stat
import threading
from collections.abc import Iterator

from ...base import access, digests, files, outputs
from ...base.errors import OffnormError
from ...migrations import tables
from ..batch import picture_files
from ..batch.tables import PREDICTIONS, REGIONS, Scored
from ..images import discovery
from ..model.prediction import Prediction
from . import rows

IMAGES = "images"
MARK = ".kept"  # holds the version of the folder's layout
FORMAT_VERSION = "1"
AFTER_MAKING_ROOM = 0.9  # of the quota; the tables are written anew each time, so that should be seldom
_OUR_IMAGE = re.compile(rf"{IMAGES}/[0-9a-f]{{16}}-[\w.-]*")
_SUFFIXES = {b"\x89P": ".png", b"\xff\xd8": ".jpg", b"II": ".tif", b"MM": ".tif", b"BM": ".bmp", b"RI": ".webp"}
_SUFFIXES |= {b"GI": ".gif", b"\x93N": ".npy"}


@dataclasses.dataclass(frozen=True)
class _Entry:
    image_bytes: int
    lines: dict[str, bytes]  # by table
    mode: int  # the image's

    @property
    def size(self) -> int:
        return self.image_bytes + sum(map(len, self.lines.values()))


@contextlib.contextmanager
def opened(folder: str, quota: int, option: str = "--keep") -> Iterator["Kept"]:
    """The folder, reserved for this process. `quota` is in bytes."""
    names, mark = (PREDICTIONS, REGIONS, IMAGES), files.join(folder, MARK)
    if not files.exists(mark) and any(files.exists(files.join(folder, name)) for name in names):
        raise OffnormError(f"{option} {folder} already holds other images or results. Name another folder.")
    with outputs.claim(folder, names, option):
        if not files.exists(mark):
            files.write(mark, FORMAT_VERSION)
        elif files.read(mark).decode(errors="replace").strip() != FORMAT_VERSION:
            raise OffnormError(f"{option} {folder} was written by a newer offnorm. Upgrade, or name another folder.")
        yield Kept(folder, quota)


class Kept:
    """The tables are the only record. Their paths are relative, so that the folder can be copied elsewhere."""

    def __init__(self, folder: str, quota: int) -> None:
        self._folder, self._lock = folder, threading.Lock()
        self._tables_are_whole = False  # a write that failed may have left part of a line
        self._room = quota - sum(map(len, rows.HEADERS.values()))
        for table, columns in rows.COLUMNS.items():
            tables.widen(files.join(folder, table), columns)
        self._entries = self._read()  # by path, the oldest first
        self._used = sum(entry.size for entry in self._entries.values())
        self._shrink_to(self._room)

    def add(self, data: bytes, name: str, found: Prediction, model_id: str, mode: int = access.PRIVATE) -> str:
        """Keeps a file as it came, with at most `mode`, and returns its path. One file, name and error is kept once."""
        suffix = _SUFFIXES.get(data[:2]) or next((one for one in discovery.IMAGE_SUFFIXES if name.endswith(one)), "")
        path = f"{IMAGES}/{digests.key_of(data, found.error or '')}-{picture_files.safe_stem(name) or 'image'}{suffix}"
        found = dataclasses.replace(found, error=found.error and " ".join(found.error.split()))  # a row is one line
        entry = _Entry(len(data), rows.lines(Scored.for_result(path, found), model_id), mode)
        if entry.size > self._room:
            raise OffnormError("it is larger than the whole quota")
        with self._lock:
            if path in self._entries:
                return path
            if self._used + entry.size > self._room:
                self._shrink_to(min(self._room * AFTER_MAKING_ROOM, self._room - entry.size))
            files.write(self._at(path), data, mode)
            self._entries[path] = entry
            self._used += entry.size
            self._append(entry)
        return path

    def _append(self, entry: _Entry) -> None:
        """Regions go first, so that an image with a row has all of them."""
        if self._tables_are_whole and all(files.exists(self._at(table)) for table in rows.HEADERS):
            self._tables_are_whole = False
            for table in (REGIONS, PREDICTIONS):
                access.narrow(self._at(table), entry.mode)
                with open(self._at(table), "ab") as file:
                    file.write(entry.lines[table])
            self._tables_are_whole = True
        else:
            self._write_tables()

    def _shrink_to(self, size: float) -> None:
        """Also forgets images that the user has deleted, and deletes those that a kill left without a row."""
        present = {f"{IMAGES}/{name}" for name in files.names(self._at(IMAGES))}
        for path in [path for path in self._entries if path not in present]:
            self._used -= self._entries.pop(path).size
        while self._entries and self._used > size:
            self._used -= self._entries.popitem(last=False)[1].size
        for path in filter(_OUR_IMAGE.fullmatch, present - self._entries.keys()):
            with contextlib.suppress(PermissionError):  # on Windows, one that is open in a viewer goes the next time
                os.remove(self._at(path))
        self._write_tables()

    def _write_tables(self) -> None:
        """They are as readable as the least readable image."""
        self._tables_are_whole = False
        mode = functools.reduce(operator.and_, (entry.mode for entry in self._entries.values()), access.USUAL)
        for table, header in rows.HEADERS.items():
            lines = b"".join(entry.lines[table] for entry in self._entries.values())
            files.write(self._at(table), header + lines, mode | access.PRIVATE)
        self._tables_are_whole = True

    def _read(self) -> collections.OrderedDict[str, _Entry]:
        predictions, regions = self._lines(PREDICTIONS), self._lines(REGIONS)
        entries = collections.OrderedDict()
        for path, line in predictions.items():
            if _OUR_IMAGE.fullmatch(path) and files.exists(self._at(path)):
                found, lines = os.stat(self._at(path)), {PREDICTIONS: line, REGIONS: regions.get(path, b"")}
                entries[path] = _Entry(found.st_size, lines, stat.S_IMODE(found.st_mode))
        return entries

    def _lines(self, table: str) -> dict[str, bytes]:
        """A table's whole lines, by their image's path, which never needs quotes."""
        data = files.read(self._at(table)) if files.exists(self._at(table)) else b""
        header, *lines = data.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n").split(b"\n")
        if data and header + b"\n" != rows.HEADERS[table]:
            raise OffnormError(f"{self._at(table)} has been changed by another program. Name another --keep.")
        found: dict[str, bytes] = collections.defaultdict(bytes)
        for line in lines[:-1]:
            found[line.partition(b",")[0].strip(b'"').decode(errors="replace")] += line + b"\n"
        return found

    def _at(self, path: str) -> str:
        return files.join(self._folder, path)
