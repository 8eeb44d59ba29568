"""Local copies for TensorFlow, which streams from gs:// but cannot reach an S3 server."""

import contextlib
import functools
import posixpath
import tempfile

from offnorm.base import files
from offnorm.storage import is_s3


def readable(path: str) -> contextlib.AbstractContextManager[str]:
    """A path at which TensorFlow can read a file or a folder, until the block ends."""
    return files.downloaded(path) if is_s3(path) else contextlib.nullcontext(path)


def writable(folder: str) -> contextlib.AbstractContextManager[str]:
    """A path at which TensorFlow can write a folder, which is in place when the block ends."""
    return files.uploading(folder) if is_s3(folder) else contextlib.nullcontext(folder)


def kept(path: str) -> str:
    """Like `readable`, for what TensorFlow reads later: a copy lasts as long as the process, and is made once."""
    if not is_s3(path):
        return path
    inside = files.walk(path) if files.is_folder(path) else [path]
    return _copy(path, tuple(files.stat(file) for file in inside))


@functools.cache
def _copy(path: str, _sizes_and_times: tuple[tuple[int, int], ...]) -> str:
    local = files.join(tempfile.mkdtemp(dir=_scratch().name), posixpath.basename(path.rstrip("/")))
    files.copy(path, local)
    return local


@functools.cache
def _scratch() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="offnorm-")
