"""File access that works on local paths and on every scheme that `tf.io.gfile` knows.

TensorFlow is imported only for a remote path, so that checks on local input stay quick.
"""

import contextlib
import errno
import json
import os
import posixpath
import re
import shutil
import uuid
from collections.abc import Iterator
from typing import IO, Any

from .errors import OffnormError


def is_remote(path: str) -> bool:
    return re.match(r"[a-zA-Z][\w+.-]+://", path) is not None


def absolute(path: str) -> str:
    return path if is_remote(path) else os.path.abspath(os.path.expanduser(path))


def join(*parts: str) -> str:
    return posixpath.join(*parts)


@contextlib.contextmanager
def _gfile() -> Iterator[Any]:
    import tensorflow as tf

    try:
        yield tf.io.gfile
    except tf.errors.NotFoundError as error:
        raise FileNotFoundError(errno.ENOENT, error.message) from error
    except tf.errors.OpError as error:
        raise OSError(errno.EIO, error.message) from error


def exists(path: str) -> bool:
    if not is_remote(path):
        return os.path.exists(path)
    with _gfile() as gfile:
        return bool(gfile.exists(path))


def is_folder(path: str) -> bool:
    if not is_remote(path):
        return os.path.isdir(path)
    with _gfile() as gfile:
        return bool(gfile.isdir(path))


def names(folder: str) -> list[str]:
    """The sorted names in a folder; none if it does not exist."""
    if not is_folder(folder):
        return []
    if not is_remote(folder):
        return sorted(os.listdir(folder))
    with _gfile() as gfile:
        found = {name.strip("/") for name in gfile.listdir(folder)}
        # ram:// lists by prefix, so that a folder `assets` seems to hold the `.extra` of `assets.extra`.
        return sorted(name for name in found if not name.startswith(".") or gfile.exists(join(folder, name)))


def stat(path: str) -> tuple[int, int]:
    """Size in bytes, and time of last change in nanoseconds."""
    if not is_remote(path):
        local = os.stat(path)
        return local.st_size, local.st_mtime_ns
    with _gfile() as gfile:
        remote = gfile.stat(path)
        return remote.length, remote.mtime_nsec


def make_folder(path: str) -> None:
    if not is_remote(path):
        os.makedirs(path, exist_ok=True)
        return
    with _gfile() as gfile:
        gfile.makedirs(path)


@contextlib.contextmanager
def opened(path: str, mode: str = "rb") -> Iterator[IO[bytes]]:
    if not is_remote(path):
        with open(path, mode) as file:
            yield file
        return
    with _gfile() as gfile, gfile.GFile(path, mode) as file:
        yield file


@contextlib.contextmanager
def writing(path: str) -> Iterator[IO[bytes]]:
    """A file that appears under `path` whole or not at all."""
    folder = posixpath.dirname(path) or "."
    make_folder(folder)
    partial = join(folder, f".partial-{uuid.uuid4().hex}")
    try:
        with opened(partial, "wb") as file:
            file.write(b"")  # a remote file exists only once it is written to
            yield file
        rename(partial, path)
    except BaseException:
        remove(partial)
        raise


def read(path: str) -> bytes:
    with opened(path) as file:
        return file.read()


def write(path: str, data: bytes | str) -> None:
    with writing(path) as file:
        file.write(data.encode(errors="replace") if isinstance(data, str) else data)


def read_json(path: str) -> Any:
    try:
        return json.loads(read(path))
    except (ValueError, RecursionError) as error:
        raise OffnormError(f"{path} is damaged ({error}). Restore it from a copy, or make it again.") from error


def write_json(path: str, value: Any) -> None:
    write(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


def rename(source: str, target: str) -> None:
    if not is_remote(source):
        os.replace(source, target)
        return
    with _gfile() as gfile:
        gfile.rename(source, target, overwrite=True)


def remove(path: str) -> None:
    """Delete a file or a folder, if it is there."""
    if not exists(path):
        return
    if is_remote(path):
        with _gfile() as gfile:
            (gfile.rmtree if gfile.isdir(path) else gfile.remove)(path)
    elif os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    else:
        os.remove(path)


def copy(source: str, target: str) -> None:
    """Copy a file or a folder. `saved_model.pb` goes last, since it marks a model as complete."""
    if not is_folder(source):
        with opened(source) as reader, writing(target) as writer:
            shutil.copyfileobj(reader, writer, 1 << 24)
        return
    make_folder(target)
    for name in sorted(names(source), key=lambda name: name == "saved_model.pb"):
        copy(join(source, name), join(target, name))


def walk(folder: str, skip_marked: str = "") -> Iterator[str]:
    """Every visible file below a folder, in order.

    A link that leads back up is not followed, nor a subfolder that holds a file named `skip_marked`.
    """

    def below(path: str, ancestors: frozenset[str]) -> Iterator[str]:
        real = path if is_remote(path) else os.path.realpath(path)
        if real in ancestors or any(inner.startswith(real.rstrip("/") + "/") for inner in ancestors):
            return
        inside = names(path)
        if ancestors and skip_marked in inside:
            return
        for name in inside:
            if name.startswith(".") or name in ("__MACOSX", "@eaDir"):
                continue
            child = join(path, name)
            if is_folder(child):
                yield from below(child, ancestors | {real})
            else:
                yield child

    return below(folder, frozenset())
