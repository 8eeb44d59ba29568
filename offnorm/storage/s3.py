"""Buckets on an S3 server: Amazon's, or one like the MinIO or SeaweedFS that comes with Kubeflow."""

import contextlib
import errno
import os
import tempfile
from collections.abc import Iterator
from typing import IO, Any

import aiohttp
import botocore.exceptions
import s3fs

from offnorm.base.errors import OffnormError
from offnorm.base.files import CALLS_AT_ONCE, Info

READ_AHEAD = 1 << 18  # little, so that a slide's header costs little
UPLOAD_PIECE = 1 << 24
CLIENT = {
    "max_pool_connections": CALLS_AT_ONCE,
    "read_timeout": 60,
    "retries": {"mode": "standard"},
    # Older servers, Kubeflow's MinIO among them, refuse the checksums that the client sends by default.
    "request_checksum_calculation": "when_required",
    "response_checksum_validation": "when_required",
}


class S3Store:
    """It writes no empty objects to mark folders, and passes over those that it finds."""

    def __init__(self, scheme: str) -> None:
        """s3:// follows the usual AWS_* variables. For minio://, the MINIO_* ones come first."""
        own = os.environ if scheme == "minio" else {}
        endpoint = own.get("MINIO_ENDPOINT") or os.getenv("AWS_ENDPOINT_URL_S3") or os.getenv("AWS_ENDPOINT_URL")
        if scheme == "minio" and not endpoint:  # the client would turn to Amazon
            raise OffnormError("A minio:// path needs its server's address. Set MINIO_ENDPOINT to http://HOST:9000.")
        keys = {"key": own.get("MINIO_ACCESS_KEY"), "secret": own.get("MINIO_SECRET_KEY")}
        self._prefix = f"{scheme}://"
        # s3fs gives one instance for the same arguments. Its listings would hide what other tasks write.
        self._s3 = s3fs.S3FileSystem(endpoint_url=endpoint, config_kwargs=CLIENT, use_listings_cache=False, **keys)
        try:
            self._s3.connect()
        except (ValueError, botocore.exceptions.BotoCoreError) as error:
            raise OffnormError(
                f"Cannot set up S3 ({error}). Check the AWS_* and MINIO_* variables; an address starts with http."
            ) from error

    def info(self, path: str) -> Info | None:
        with contextlib.suppress(FileNotFoundError), self._at(path) as key:
            return _info(self._s3.info(key))
        return None

    def names(self, folder: str) -> list[str]:
        with contextlib.suppress(FileNotFoundError), self._at(folder) as key:
            return list({found[len(key) + 1 :] for found in self._s3.ls(key)} - {""})
        return []

    def tree(self, folder: str) -> dict[str, Info]:
        with contextlib.suppress(FileNotFoundError), self._at(folder) as key:
            below = self._s3.find(key, detail=True).items()
            return {self._prefix + name: _info(found) for name, found in below if name != key and name[-1] != "/"}
        return {}

    def make_folder(self, path: str) -> None:
        pass

    @contextlib.contextmanager
    def reading(self, path: str) -> Iterator[IO[bytes]]:
        with self._at(path) as key, self._s3.open(key, block_size=READ_AHEAD) as file:
            yield file

    @contextlib.contextmanager
    def writing(self, path: str) -> Iterator[IO[bytes]]:
        with tempfile.NamedTemporaryFile() as file:
            yield file
            file.flush()
            with self._at(path) as key:
                self._s3.put_file(file.name, key, chunksize=UPLOAD_PIECE)

    # Not `mv` and `rm`, which would take a name such as `a[1].png` for a pattern.
    def rename(self, source: str, target: str) -> None:
        with self._at(source) as key:
            self._s3.cp_file(key, target.removeprefix(self._prefix))
            self._s3.rm_file(key)

    def remove(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError), self._at(path) as key:
            for doomed in self._s3.find(key):
                self._s3.rm_file(doomed)

    @contextlib.contextmanager
    def _at(self, path: str) -> Iterator[str]:
        """The path as s3fs spells it. Its errors become OSErrors that name the path, and the block's own pass."""
        try:
            yield path.removeprefix(self._prefix).rstrip("/")
        except botocore.exceptions.NoCredentialsError as error:
            raise OffnormError(f"{path} needs keys. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.") from error
        except (botocore.exceptions.BotoCoreError, aiohttp.ClientError) as error:
            raise OSError(errno.EIO, str(error).partition("\n")[0], path) from error
        except OSError as error:
            if isinstance(error, FileNotFoundError) and not error.filename:
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path) from error
            if not isinstance(error.__cause__, botocore.exceptions.ClientError):
                raise
            if isinstance(error, PermissionError):
                raise PermissionError(errno.EACCES, "the server refuses these S3 keys", path) from error
            raise OSError(errno.EIO, str(error.__cause__), path) from error


def _info(found: dict[str, Any]) -> Info:
    """In whole seconds, since a listing gives finer times than a question about one file does."""
    if found["type"] == "directory":
        return Info(is_folder=True)
    return Info(found["size"], int(found["LastModified"].timestamp()) * 10**9)
