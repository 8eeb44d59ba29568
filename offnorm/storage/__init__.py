"""The remote file systems behind `base.files`. Each is imported only when a path needs it.

Both have the same methods. A call that fails raises OSError, and never answers as if nothing were there.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from offnorm.storage.gfile import GFileStore
    from offnorm.storage.s3 import S3Store

S3_SCHEMES = ("s3://", "minio://")


def is_s3(path: str) -> bool:
    """Whether a path is on an S3 server, which TensorFlow cannot reach by itself."""
    return path.startswith(S3_SCHEMES)


def store_for(path: str) -> "S3Store | GFileStore":
    scheme = path.partition("://")[0]
    if is_s3(path):
        from offnorm.storage import s3

        return s3.S3Store(scheme)
    from offnorm.storage import gfile

    return gfile.GFileStore(is_bucket=scheme == "gs")
