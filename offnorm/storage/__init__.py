"""The remote file systems behind `base.files`. Each is imported only when a path needs it."""

from offnorm.base.remote import Store

S3_SCHEMES = ("s3://", "minio://")


def is_s3(path: str) -> bool:
    """Whether a path is on an S3 server, which TensorFlow cannot reach by itself."""
    return path.startswith(S3_SCHEMES)


def store_for(path: str) -> Store:
    """The file system of a remote path."""
    scheme = path.partition("://")[0]
    if is_s3(path):
        from offnorm.storage import s3

        return s3.connect(scheme)
    from offnorm.storage import gfile

    return gfile.GFileStore(is_bucket=scheme == "gs")
