"""Buckets on an S3 server: Amazon's, or one like the MinIO or SeaweedFS that comes with Kubeflow."""

import contextlib
import datetime
import errno
import functools
import io
import os
import tempfile
from collections.abc import Iterator
from typing import IO, Any

import boto3
import botocore.config
import botocore.exceptions

from offnorm.base.errors import OffnormError
from offnorm.base.files import CALLS_AT_ONCE
from offnorm.base.remote import Info

READ_AHEAD = 1 << 18


def connect(scheme: str) -> "S3Store":
    """s3:// follows the usual AWS_* variables. For minio://, the MINIO_* ones come first."""
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    if scheme == "s3":
        return _store(endpoint, None, None)
    endpoint = os.environ.get("MINIO_ENDPOINT") or endpoint
    if not endpoint:  # the client would turn to Amazon
        raise OffnormError("A minio:// path needs its server's address. Set MINIO_ENDPOINT to http://HOST:9000.")
    return _store(endpoint, os.environ.get("MINIO_ACCESS_KEY"), os.environ.get("MINIO_SECRET_KEY"))


@functools.cache
def _store(endpoint: str | None, access_key: str | None, secret_key: str | None) -> "S3Store":
    config = botocore.config.Config(
        max_pool_connections=CALLS_AT_ONCE,
        retries={"mode": "standard"},
        # Older servers, Kubeflow's MinIO among them, refuse the checksums that the client sends by default.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    try:
        session = boto3.Session(access_key, secret_key)
        return S3Store(session.client("s3", endpoint_url=endpoint, config=config))
    except (ValueError, botocore.exceptions.BotoCoreError) as error:
        raise OffnormError(
            f"Cannot set up S3 ({error}). Check the AWS_* and MINIO_* variables; an address starts with http."
        ) from error


def _split(path: str) -> tuple[str, str]:
    """The bucket and the key."""
    bucket, _, key = path.partition("://")[2].partition("/")
    return bucket, key.rstrip("/")


def _nanoseconds(moment: datetime.datetime) -> int:
    """Whole seconds, since a listing gives finer times than a question about one file does."""
    return int(moment.timestamp()) * 10**9


@contextlib.contextmanager
def _as_os_errors(path: str) -> Iterator[None]:
    try:
        yield
    except botocore.exceptions.ClientError as error:
        status = error.response["ResponseMetadata"]["HTTPStatusCode"]
        if status == 403:
            raise PermissionError(errno.EACCES, "the server refuses these S3 keys", path) from error
        raise OSError(errno.ENOENT if status == 404 else errno.EIO, str(error), path) from error
    except botocore.exceptions.NoCredentialsError as error:
        raise OffnormError(f"{path} needs keys. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.") from error
    except botocore.exceptions.BotoCoreError as error:
        raise OSError(errno.EIO, str(error).splitlines()[0], path) from error


class S3Store:
    """A `remote.Store` on boto3. It writes no empty objects to mark folders, and passes over those that it finds."""

    def __init__(self, client: Any) -> None:
        self.client = client

    def info(self, path: str) -> Info | None:
        bucket, key = _split(path)
        if key:
            with contextlib.suppress(FileNotFoundError), _as_os_errors(path):
                head = self.client.head_object(Bucket=bucket, Key=key)
                return Info(head["ContentLength"], _nanoseconds(head["LastModified"]))
        for page in self._pages(path, MaxKeys=1):
            if page.get("Contents") or not key:
                return Info(is_folder=True)
        return None

    def names(self, folder: str) -> list[str]:
        keys = []
        for page in self._pages(folder, Delimiter="/"):
            keys += [entry["Key"] for entry in page.get("Contents", ()) if not entry["Key"].endswith("/")]
            keys += [entry["Prefix"].removesuffix("/") for entry in page.get("CommonPrefixes", ())]
        return list({key.rpartition("/")[2] for key in keys} - {""})

    def tree(self, folder: str) -> dict[str, Info]:
        bucket_path = f"{folder.partition('://')[0]}://{_split(folder)[0]}"
        return {
            f"{bucket_path}/{entry['Key']}": Info(entry["Size"], _nanoseconds(entry["LastModified"]))
            for entry in self._objects(folder)
            if not entry["Key"].endswith("/")
        }

    def make_folder(self, path: str) -> None:
        pass

    @contextlib.contextmanager
    def reading(self, path: str) -> Iterator[IO[bytes]]:
        with io.BufferedReader(_Download(self.client, path), READ_AHEAD) as file:
            yield file

    @contextlib.contextmanager
    def writing(self, path: str) -> Iterator[IO[bytes]]:
        with tempfile.TemporaryFile() as file:
            yield file
            file.seek(0)
            with _as_os_errors(path):
                self.client.upload_fileobj(file, *_split(path))

    def rename(self, source: str, target: str) -> None:
        bucket, key = _split(source)
        with _as_os_errors(source):
            self.client.copy({"Bucket": bucket, "Key": key}, *_split(target))
            self.client.delete_object(Bucket=bucket, Key=key)

    def remove(self, path: str) -> None:
        bucket, key = _split(path)
        info = self.info(path)
        if info is None:
            return
        with _as_os_errors(path):
            for doomed in [entry["Key"] for entry in self._objects(path)] if info.is_folder else [key]:
                self.client.delete_object(Bucket=bucket, Key=doomed)

    def _objects(self, folder: str) -> Iterator[dict[str, Any]]:
        return (entry for page in self._pages(folder) for entry in page.get("Contents", ()))

    def _pages(self, folder: str, **options: Any) -> Iterator[dict[str, Any]]:
        """The listing of a folder, a thousand objects to a page. There is none if the bucket does not exist."""
        bucket, key = _split(folder)
        paginator = self.client.get_paginator("list_objects_v2")
        with _as_os_errors(folder), contextlib.suppress(self.client.exceptions.NoSuchBucket):
            yield from paginator.paginate(Bucket=bucket, Prefix=key and f"{key}/", **options)


class _Download(io.RawIOBase):
    """An object as a file that fetches only the bytes asked for, so that a slide's header costs little."""

    def __init__(self, client: Any, path: str) -> None:
        self.name = path
        self._client, self._position = client, 0
        self._bucket, self._key = _split(path)
        with _as_os_errors(path):
            self._size: int = client.head_object(Bucket=self._bucket, Key=self._key)["ContentLength"]

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._fetch(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return self._fetch(self._size)

    def _fetch(self, most: int) -> bytes:
        end = min(self._position + most, self._size)
        if end <= self._position:
            return b""
        with _as_os_errors(self.name):
            part = self._client.get_object(
                Bucket=self._bucket, Key=self._key, Range=f"bytes={self._position}-{end - 1}"
            )
            data: bytes = part["Body"].read()
        self._position += len(data)
        return data
