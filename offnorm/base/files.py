"""File access that works on local paths and on remote ones, such as gs:// and s3://."""

import concurrent.futures
import contextlib
import errno
import importlib
import json
import os
import posixpath
import re
import shutil
import sys
import tempfile
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any, NamedTuple

from .errors import OffnormError

if sys.platform == "win32":
    from .windows import open_to_read, replace
else:
    open_to_read, replace = os.open, os.replace

CALLS_AT_ONCE = 32
REMEMBER_S = 120
ON_WINDOWS = sys.platform == "win32"
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information")


class Info(NamedTuple):
    """What is at a remote path."""

    size: int = 0  # in bytes
    changed: int = 0  # in nanoseconds since 1970
    is_folder: bool = False


# What listings said of remote files, and until when that answers for them.
_listed: dict[str, tuple[Info, float]] = {}


def is_remote(path: str) -> bool:
    return re.match(r"[a-zA-Z][\w+.-]+://", path) is not None


def absolute(path: str) -> str:
    """With forward slashes, on Windows too."""
    if is_remote(path):
        return path
    path = os.path.expanduser(path)
    # Outside Windows, `link/..` is the folder above the link's target, and `abspath` would name another.
    if not ON_WINDOWS and (climb := re.match(r"(.*/\.\.)(/.*|$)", path, re.DOTALL)):
        path = os.path.realpath(climb[1]) + climb[2]
    return os.path.abspath(path).replace(os.sep, "/")


def with_slashes(path: str) -> str:
    """A path from the user, in the form that `join` and `posixpath` need. It stays relative if it can."""
    if not ON_WINDOWS or is_remote(path):
        return path
    # `D:lot7` counts from that drive's current folder, and `\lot7` from the current drive.
    is_half_absolute = re.match(r"[a-zA-Z]:(?![\\/])|[\\/](?![\\/])", path)
    return absolute(path) if is_half_absolute else path.replace("\\", "/")


def join(*steps: str) -> str:
    return posixpath.join(*steps)


def _store(path: str) -> Any:
    """The file system of a remote path. Those need large libraries, so they live above this layer."""
    try:
        storage = importlib.import_module("offnorm.storage")
    except ModuleNotFoundError as error:
        raise OffnormError(f"{path} is a remote path, which needs the whole of offnorm. Copy the files.") from error
    return storage.store_for(path)


def _recalled(path: str) -> Info | None:
    info, expiry = _listed.get(path, (None, 0.0))
    return info if time.monotonic() < expiry else None


def _remember(found: Mapping[str, Info]) -> None:
    expiry = time.monotonic() + REMEMBER_S
    _listed.update({path: (info, expiry) for path, info in found.items()})


def _forget_below(folder: str) -> None:
    prefix = join(folder, "")
    for path in list(_listed):
        if path.startswith(prefix):
            _listed.pop(path, None)


def _info(path: str) -> Info | None:
    return _recalled(path) or _store(path).info(path)


def exists(path: str) -> bool:
    return _info(path) is not None if is_remote(path) else os.path.exists(path)


def is_folder(path: str) -> bool:
    if not is_remote(path):
        return os.path.isdir(path)
    info = _info(path)
    return info is not None and info.is_folder


def names(folder: str) -> list[str]:
    """The sorted names in a folder; none if it does not exist."""
    if is_remote(folder):
        return sorted(_store(folder).names(folder))
    return sorted(os.listdir(folder)) if os.path.isdir(folder) else []


def stat(path: str) -> tuple[int, int]:
    """Size in bytes, and time of last change in nanoseconds."""
    if not is_remote(path):
        local = os.stat(path)
        return local.st_size, local.st_mtime_ns
    info = _info(path)
    if info is None:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
    return info.size, info.changed


def look_up(paths: Iterable[str]) -> None:
    """Ask about many remote files at once, so that `exists`, `is_folder` and `stat` need not ask about each."""
    unknown = [path for path in paths if is_remote(path) and not _recalled(path)]
    if not unknown:
        return
    with concurrent.futures.ThreadPoolExecutor(CALLS_AT_ONCE) as pool:
        answers = zip(unknown, pool.map(_info, unknown), strict=True)
        _remember({path: info for path, info in answers if info and not info.is_folder})


def make_folder(path: str) -> None:
    if is_remote(path):
        _store(path).make_folder(path)
    else:
        os.makedirs(path, exist_ok=True)


@contextlib.contextmanager
def opened(path: str, mode: str = "rb") -> Iterator[IO[bytes]]:
    """A binary file. A remote one is either read or written anew."""
    if not is_remote(path):
        with open(path, mode, opener=open_to_read if mode == "rb" else None) as file:
            yield file
    elif mode == "rb":
        with _store(path).reading(path) as file:
            yield file
    elif mode == "wb":
        with writing(path) as file:
            yield file
    else:
        raise OSError(errno.ENOTSUP, f"a remote file cannot be opened in mode {mode}", path)


@contextlib.contextmanager
def writing(path: str, mode: int = 0o666) -> Iterator[IO[bytes]]:
    """A file that appears under `path` whole or not at all. A local one has at most the permissions `mode`."""
    folder = os.path.dirname(path) or "."
    make_folder(folder)
    if is_remote(path):
        _listed.pop(path, None)
        with _store(path).writing(path) as file:
            yield file
        return
    partial = join(folder, f".partial-{uuid.uuid4().hex}")
    try:
        with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
        rename(partial, path)
    except BaseException:
        remove(partial)
        raise


def read(path: str) -> bytes:
    with opened(path) as file:
        return file.read()


def write(path: str, data: bytes | str, mode: int = 0o666) -> None:
    with writing(path, mode) as file:
        file.write(data.encode(errors="replace") if isinstance(data, str) else data)


def read_json(path: str) -> Any:
    try:
        return json.loads(read(path))
    except (ValueError, RecursionError) as error:
        raise OffnormError(f"{path} is damaged ({error}). Restore it from a copy, or make it again.") from error


def write_json(path: str, value: Any, mode: int = 0o666) -> None:
    write(path, json.dumps(value, indent=2, allow_nan=False) + "\n", mode)


def rename(source: str, target: str) -> None:
    """Move a file or a folder. A remote folder moves file by file, in the order of `copy`."""
    if not is_remote(source):
        replace(source, target)
    else:
        _move_files(source, target)
        remove(source)  # the folders that are left, where the file system has any


def _move_files(source: str, target: str) -> None:
    if is_folder(source):
        make_folder(target)
        for name in _graph_last(names(source)):
            _move_files(join(source, name), join(target, name))
    else:
        _listed.pop(source, None)
        _listed.pop(target, None)
        _store(source).rename(source, target)


def remove(path: str) -> None:
    """Delete a file or a folder, if it is there."""
    if is_remote(path):
        if not _listed.pop(path, None):
            _forget_below(path)
        _store(path).remove(path)
    elif os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    elif os.path.exists(path):
        os.remove(path)


def copy(source: str, target: str) -> None:
    """Copy a file or a folder. `saved_model.pb` goes last, since it marks a model as complete."""
    if not is_folder(source):
        with opened(source) as reader, writing(target) as writer:
            shutil.copyfileobj(reader, writer, 1 << 24)
        return
    make_folder(target)
    for name in _graph_last(names(source)):
        copy(join(source, name), join(target, name))


def _graph_last(found: list[str]) -> list[str]:
    return sorted(found, key=lambda name: name == "saved_model.pb")


@contextlib.contextmanager
def downloaded(path: str) -> Iterator[str]:
    """A local path with the same contents, for a library that reads only those. A copy lasts as long as the block."""
    if not is_remote(path):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="offnorm-") as scratch:
        local = join(scratch, posixpath.basename(path.rstrip("/")))
        copy(path, local)
        yield local


@contextlib.contextmanager
def uploading(folder: str) -> Iterator[str]:
    """A local folder to write in. If `folder` is remote, the files go there once the block has succeeded."""
    if not is_remote(folder):
        yield folder
        return
    with tempfile.TemporaryDirectory(prefix="offnorm-") as scratch:
        yield scratch
        copy(scratch, folder)


def walk(folder: str, skip_marked: str = "", past_errors: bool = False) -> Iterator[str]:
    """Every visible file below a folder, in order.

    A link that leads back up is not followed, nor a subfolder that holds a file named `skip_marked`.
    With `past_errors`, a local subfolder that cannot be listed counts as empty.
    """
    if is_remote(folder):
        return _walk_remote(folder.rstrip("/"), skip_marked)

    def below(path: str, ancestors: frozenset[str]) -> Iterator[str]:
        real = os.path.realpath(path)
        if real in ancestors or any(inner.startswith(os.path.join(real, "")) for inner in ancestors):
            return
        try:
            inside = {entry.name: _is_folder(entry) for entry in os.scandir(path)}
        except OSError:
            if ancestors and past_errors:
                return
            raise
        if ancestors and skip_marked in inside:
            return
        prefix = join(path, "")
        for name in sorted(filter(is_visible, inside)):
            child = prefix + name
            if inside[name]:
                yield from below(child, ancestors | {real})
            else:
                yield child

    return below(folder, frozenset()) if os.path.isdir(folder) else iter(())


def _is_folder(entry: "os.DirEntry[str]") -> bool:
    """The listing tells, so that only a link costs a further call."""
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()


def _walk_remote(folder: str, skip_marked: str) -> Iterator[str]:
    """One listing of the whole tree, whose sizes and times then answer for the files."""
    found = _store(folder).tree(folder)
    _forget_below(folder)
    _remember(found)
    relative = sorted(tuple(path[len(folder) + 1 :].split("/")) for path in found)
    marked = {steps[:-1] for steps in relative if steps[-1] == skip_marked}
    for steps in relative:
        subfolders = (steps[:depth] for depth in range(1, len(steps)))
        if all(map(is_visible, steps)) and marked.isdisjoint(subfolders):
            yield join(folder, *steps)


def is_visible(name: str) -> bool:
    return bool(name) and not name.startswith(".") and name not in _SYSTEM_FOLDERS
