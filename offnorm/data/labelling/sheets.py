"""What every format's reader gives, and what they share."""

import contextlib
import dataclasses
import math
import posixpath
from collections.abc import Iterable, Iterator

from offnorm.base import files, limits, text
from offnorm.base.errors import OffnormError, UnreadableError
from offnorm.runtime.datasets.entries import Mark, Role


@dataclasses.dataclass(frozen=True)
class Sheet:
    """What one file says about one image."""

    format: str
    file: str
    images: tuple[str, ...]  # the paths that the image may have, the likeliest first; only their ends need be right
    marks: tuple[Mark, ...]
    role: Role | None = None


def stem(path: str) -> str:
    """A file's name without its last suffix."""
    return posixpath.splitext(posixpath.basename(path))[0]


def own_image(file: str) -> tuple[str, ...]:
    """The image that a file is named after: `a.jpg` for both `a.xml` and `a.jpg.xml`."""
    return file, posixpath.splitext(file)[0]


def stated_image(file: str, name: object) -> tuple[str, ...]:
    """The image that a file names, on whatever system that was written."""
    return (posixpath.join(posixpath.dirname(file), str(name).replace("\\", "/").lstrip("/")),) if name else ()


def label(name: object) -> str:
    """A class without a name is a defect all the same."""
    return ("" if name is None else str(name).strip()) or "anomalous"


def numbers(values: Iterable[object]) -> tuple[float, ...]:
    """Some tools write numbers as text, and with a decimal comma."""
    found = tuple(float(str(value).replace(",", ".")) for value in values)
    if not all(map(math.isfinite, found)):
        raise ValueError("a coordinate is not a number")
    return found


def canvas(height: object, width: object) -> tuple[int, int] | None:
    """None where a tool left the size out, or wrote 0."""
    rows, columns = map(round, numbers([height or 0, width or 0]))
    if rows * columns > limits.IMAGE_PIXELS:
        raise UnreadableError(f"it gives an image of over {limits.IMAGE_PIXELS:,} pixels")
    return (rows, columns) if min(rows, columns) > 0 else None


def text_of(file: str, encoding: str | None, limit: int = limits.ANNOTATION_BYTES) -> str:
    """Of a file that may be empty."""
    with reading(file):
        return text.read_text(file, limit, encoding) if files.stat(file)[0] else ""


@contextlib.contextmanager
def reading(file: str) -> Iterator[None]:
    """Annotations that cannot be read stop the run, since the defects in them would be learned as good."""
    try:
        yield
    except (UnreadableError, ValueError, TypeError, KeyError, IndexError, AttributeError) as error:
        reasons = {UnreadableError: str(error), text.EncodingError: str(error), KeyError: f"{error} is missing"}
        reason = reasons.get(type(error), f"it is malformed ({error})")
        is_encoding = isinstance(error, text.EncodingError)
        remedy = text.ENCODING_HINT if is_encoding else "Correct them, or have the tool write them again."
        message = f"Cannot use the annotations {file}: {reason}. {remedy}"
        raise OffnormError(text.printable(message)) from error
