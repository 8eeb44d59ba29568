"""Lets TFX's own file calls reach s3:// and minio://. Importing this module registers it."""

import contextlib
import io
import types
from collections.abc import Iterator
from typing import Any

from tfx.dsl.io import filesystem, filesystem_registry

from offnorm import storage
from offnorm.base import files

AHEAD_OF_TENSORFLOW = 5  # the lower number wins, and TensorFlow's plug-in claims s3:// with 10


class S3Files(filesystem.Filesystem):
    """What TFX's launchers ask of a file system. TFX's components that read artifacts get local copies."""

    SUPPORTED_SCHEMES = list(storage.S3_SCHEMES)

    exists = staticmethod(files.exists)
    isdir = staticmethod(files.is_folder)
    listdir = staticmethod(files.names)
    makedirs = mkdir = staticmethod(files.make_folder)
    remove = rmtree = staticmethod(files.remove)

    @staticmethod
    def open(name: str, mode: str = "r") -> Any:
        if "w" in mode:
            return _writing(name)
        try:
            data = files.read(name)
        except FileNotFoundError as error:
            raise filesystem.NotFoundError(name) from error
        return io.BytesIO(data) if "b" in mode else io.StringIO(data.decode())


@contextlib.contextmanager
def _writing(path: str) -> Iterator[types.SimpleNamespace]:
    """TFX writes both text and bytes to a binary file."""
    with files.writing(path) as file:
        yield types.SimpleNamespace(write=lambda data: file.write(data.encode() if isinstance(data, str) else data))


filesystem_registry.DEFAULT_FILESYSTEM_REGISTRY.register(S3Files, priority=AHEAD_OF_TENSORFLOW)
