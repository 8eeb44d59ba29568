"""The files that make up a slide, and a local copy of them where they are remote."""

import configparser
import contextlib
import functools
import os
import posixpath
import tempfile
import threading
from collections.abc import Iterator

from offnorm.base import files, limits, text
from offnorm.base.errors import UnreadableError
from offnorm.runtime.images import discovery

_COPYING = threading.Lock()
Stamp = tuple[str, int, int]  # a file's path below the slide's folder, its size and its time of last change


def companions(path: str) -> list[str]:
    """The other files that OpenSlide reads, or may read, when it opens `path`."""
    folder, suffix = posixpath.dirname(path), discovery.suffix(path)
    if suffix == ".mrxs":
        return list(files.walk(posixpath.splitext(path)[0]))
    if suffix not in (".vms", ".vmu", ".dcm"):
        return []
    beside = [name for name in files.names(folder or ".") if name != posixpath.basename(path)]
    if suffix == ".dcm":  # only their contents tell which belong to this series
        return [files.join(folder, name) for name in beside if discovery.suffix(name) == ".dcm"]
    named = _values_in_index(path)
    return [files.join(folder, name) for name in beside if name in named]


def _values_in_index(path: str) -> set[str]:
    """A Hamamatsu .vms or .vmu is an INI file, and some of its values name the files beside it."""
    index = configparser.ConfigParser(interpolation=None, strict=False)
    with contextlib.suppress(UnreadableError, configparser.Error):  # reported when the slide is opened
        index.read_string(text.read_text(path, limits.MIB))
        return {value for section in index.values() for value in section.values()}
    return set()


def stamps(path: str) -> tuple[Stamp, ...]:
    """Changes when any of the slide's files does. It is empty if the slide does not exist."""
    if not files.exists(path):
        return ()
    folder = posixpath.dirname(path)
    members = sorted([path, *companions(path)])
    return tuple((file.removeprefix(folder).lstrip("/"), *files.stat(file)) for file in members)


def size(path: str) -> int:
    """Of all the slide's files, in bytes."""
    return sum(size for _name, size, _changed in stamps(path))


@functools.lru_cache(maxsize=1)
def _download(folder: str, members: tuple[Stamp, ...]) -> "tempfile.TemporaryDirectory[str]":
    """The last copy is kept, since a slide is opened once for every run of tiles. It goes with its last user."""
    scratch = tempfile.TemporaryDirectory(prefix="offnorm-")
    for name, _size, _changed in members:
        files.copy(files.join(folder, name), os.path.join(scratch.name, name))
    return scratch


@contextlib.contextmanager
def local_copy(path: str) -> Iterator[str]:
    """A path that OpenSlide can open: the slide's own, or that of a copy of all its files."""
    if not files.is_remote(path):
        yield path
        return
    members = stamps(path)
    if not members:
        raise UnreadableError("the file does not exist")
    with _COPYING:
        scratch = _download(posixpath.dirname(path), members)
    yield os.path.join(scratch.name, posixpath.basename(path))
