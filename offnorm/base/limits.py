"""Bounds on input, well above real use. Past them a file is refused before it can exhaust memory."""

from . import files
from .errors import OUT_OF_MEMORY, UnreadableError

MIB = 1 << 20
IMAGE_PIXELS = 150_000_000
IMAGE_BYTES = 1024 * MIB
MANIFEST_BYTES = 512 * MIB
ANNOTATION_BYTES = 256 * MIB
CONFIG_BYTES = MIB
NESTING = 32


def read_bounded(path: str, limit: int) -> bytes:
    """A file's bytes. Raises UnreadableError if it is missing, empty, or has more than `limit` of them."""
    try:
        size, _ = files.stat(path)
        if size > limit:
            raise UnreadableError(f"the file has {size / MIB:,.0f} MiB, over the limit of {limit // MIB:,} MiB")
        if size == 0:  # so are pipes and devices, on which a read could wait for ever
            raise UnreadableError("the file is empty")
        return files.read(path)
    except FileNotFoundError as error:
        raise UnreadableError("the file does not exist") from error
    except MemoryError as error:
        raise UnreadableError(OUT_OF_MEMORY) from error
    except OSError as error:
        raise UnreadableError(f"the file cannot be read ({error.strerror})") from error
