"""The seam to remote file systems. Their code needs large libraries, so it lives above this layer."""

import contextlib
import importlib
import time
from collections.abc import Mapping
from typing import IO, NamedTuple, Protocol

from .errors import OffnormError

PROVIDER = "offnorm.storage"
REMEMBER_S = 120


class Info(NamedTuple):
    """What is at a path."""

    size: int = 0  # in bytes
    changed: int = 0  # in nanoseconds since 1970
    is_folder: bool = False


class Store(Protocol):
    """A remote file system. A call that fails raises OSError, and never answers as if nothing were there."""

    def info(self, path: str) -> Info | None:
        """None if there is neither a file nor a folder."""

    def names(self, folder: str) -> list[str]:
        """The names in a folder; none if it does not exist."""

    def tree(self, folder: str) -> dict[str, Info]:
        """Every file below a folder, by its full path."""

    def make_folder(self, path: str) -> None:
        """Does nothing in a bucket, where a folder is only the start of its files' names."""

    def reading(self, path: str) -> contextlib.AbstractContextManager[IO[bytes]]:
        """A file that can seek."""

    def writing(self, path: str) -> contextlib.AbstractContextManager[IO[bytes]]:
        """A file that appears whole or not at all."""

    def rename(self, source: str, target: str) -> None:
        """Move one file."""

    def remove(self, path: str) -> None:
        """Delete a file or a folder, if it is there."""


def store(path: str) -> Store:
    """The file system of a remote path."""
    try:
        provider = importlib.import_module(PROVIDER)
    except ModuleNotFoundError as error:
        raise OffnormError(f"{path} is a remote path, which needs the whole of offnorm. Copy the files.") from error
    found: Store = provider.store_for(path)
    return found


class Listed:
    """What recent listings said of files, so that questions about those files need no further calls."""

    def __init__(self) -> None:
        self._files: dict[str, tuple[Info, float]] = {}

    def add(self, found: Mapping[str, Info], replacing: str | None = None) -> None:
        """`replacing` is the folder of which `found` is the whole."""
        now = time.monotonic()
        fresh = {path: (info, expiry) for path, (info, expiry) in self._files.copy().items() if expiry > now}
        if replacing:
            fresh = {path: entry for path, entry in fresh.items() if not path.startswith(replacing + "/")}
        self._files = fresh | {path: (info, now + REMEMBER_S) for path, info in found.items()}

    def get(self, path: str) -> Info | None:
        info, expiry = self._files.get(path, (None, 0.0))
        return info if time.monotonic() < expiry else None

    def forget(self, path: str) -> None:
        self._files.pop(path, None)
