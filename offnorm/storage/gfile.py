"""The file systems that TensorFlow knows, such as gs://. It brings its own retries and Google's credentials."""

import concurrent.futures
import contextlib
import dataclasses
import errno
import posixpath
import uuid
from collections.abc import Iterator
from typing import IO

import tensorflow as tf

from offnorm.base.files import CALLS_AT_ONCE, Info


@contextlib.contextmanager
def _as_os_errors(path: str) -> Iterator[None]:
    try:
        yield
    except tf.errors.NotFoundError as error:
        raise FileNotFoundError(errno.ENOENT, error.message, path) from error
    except tf.errors.OpError as error:
        raise OSError(errno.EIO, error.message, path) from error


@dataclasses.dataclass(frozen=True)
class GFileStore:
    is_bucket: bool

    def info(self, path: str) -> Info | None:
        # Not gfile.isdir, which answers False when the call fails.
        with contextlib.suppress(FileNotFoundError), _as_os_errors(path):
            found = tf.io.gfile.stat(path)
            return Info(found.length, found.mtime_nsec, found.is_directory)
        return None

    def names(self, folder: str) -> list[str]:
        info = self.info(folder)
        if info is None or not info.is_folder:
            return []
        with _as_os_errors(folder):
            found = {name.strip("/") for name in tf.io.gfile.listdir(folder)} - {""}
        # ram:// lists by prefix, so that a folder `assets` seems to hold the `.extra` of `assets.extra`.
        return [name for name in found if not name.startswith(".") or self.info(posixpath.join(folder, name))]

    def tree(self, folder: str) -> dict[str, Info]:
        """TensorFlow's listing has no sizes, so it takes a call for each file. Many are made at once."""
        found: dict[str, Info] = {}
        folders = [folder]
        with concurrent.futures.ThreadPoolExecutor(CALLS_AT_ONCE) as pool:
            while folders:
                listings = zip(folders, pool.map(self.names, folders), strict=True)
                paths = [posixpath.join(parent, name) for parent, names in listings for name in names]
                level = {path: info for path, info in zip(paths, pool.map(self.info, paths), strict=True) if info}
                found |= {path: info for path, info in level.items() if not info.is_folder}
                folders = [path for path, info in level.items() if info.is_folder]
        return found

    def make_folder(self, path: str) -> None:
        # In a bucket TensorFlow would write an empty object, which Kubeflow's launcher downloads as a file.
        if not self.is_bucket:
            with _as_os_errors(path):
                tf.io.gfile.makedirs(path)

    @contextlib.contextmanager
    def reading(self, path: str) -> Iterator[IO[bytes]]:
        with _as_os_errors(path), tf.io.gfile.GFile(path, "rb") as file:
            yield file

    @contextlib.contextmanager
    def writing(self, path: str) -> Iterator[IO[bytes]]:
        partial = posixpath.join(posixpath.dirname(path), f".partial-{uuid.uuid4().hex}")
        try:
            with _as_os_errors(path), tf.io.gfile.GFile(partial, "wb") as file:
                file.write(b"")  # the file exists only once it is written to
                yield file
            self.rename(partial, path)
        except BaseException:
            self.remove(partial)
            raise

    def rename(self, source: str, target: str) -> None:
        with _as_os_errors(source):
            tf.io.gfile.rename(source, target, overwrite=True)

    def remove(self, path: str) -> None:
        info = self.info(path)
        if info is None:
            return
        # In reverse, since ram:// cannot delete a folder `assets` while there is an `assets.extra`.
        for name in sorted(self.names(path), reverse=True) if info.is_folder else ():
            self.remove(posixpath.join(path, name))
        # In a bucket, the folder has gone with its last file.
        with contextlib.suppress(FileNotFoundError), _as_os_errors(path):
            (tf.io.gfile.rmtree if info.is_folder else tf.io.gfile.remove)(path)
