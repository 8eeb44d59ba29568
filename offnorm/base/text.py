"""Users' text on its way in and out."""

import csv
import io
import json
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import charset_normalizer

from . import limits
from .errors import UnreadableError

ENCODINGS = ["utf_16", "utf_8", "cp1252"]  # the first that fits is taken, and UTF-16 only with its byte-order mark


class EncodingError(UnreadableError):
    """A file's bytes are not text in the encoding that was expected."""


def read_text(path: str, limit: int, encoding: str | None = None) -> str:
    """A file of at most `limit` bytes, in `encoding` or else in one of `ENCODINGS`."""
    data = limits.read_bounded(path, limit)
    if encoding:
        try:
            return data.decode(encoding).lstrip("\ufeff")
        except UnicodeError as error:
            raise EncodingError(f"it is not in the encoding {encoding}") from error
    # With no threshold, only the bytes count, and not whether the text looks like a language.
    fitting = charset_normalizer.from_bytes(data, cp_isolation=ENCODINGS, threshold=math.inf)
    if not fitting:
        raise EncodingError("it is not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
    return str(min(fitting, key=lambda match: ENCODINGS.index(match.encoding))).lstrip("\ufeff")


def parse_json(text: str) -> Any:
    """Raises UnreadableError with the reason if the text cannot be parsed."""
    try:
        return json.loads(text)
    except RecursionError as error:
        raise UnreadableError("it is nested too deeply") from error
    except ValueError as error:
        raise UnreadableError(f"it is not valid JSON ({error})") from error


def printable(text: str) -> str:
    """A file name that is not valid UTF-8, made safe for protocol buffers and JSON."""
    return text.encode(errors="replace").decode()


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    """CSV in which no text cell is a spreadsheet formula."""
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    for row in rows:
        writer.writerow(
            f"'{cell}" if isinstance(cell, str) and re.match(r"[=+\-@\t\r]", cell) else cell for cell in row
        )
    return out.getvalue()


def count(number: int, noun: str) -> str:
    """Such as `1 image` or `1,200 images`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(items: Sequence[str], most: int = 3) -> str:
    """Such as `a, b, c and 7 more`."""
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest
