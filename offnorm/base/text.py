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

WESTERN = "cp1252"  # what Excel's "CSV" and Notepad's "ANSI" are on a Western Windows
ENCODING_HINT = "Or, in train and evaluate, set data.encoding to its encoding, such as cp1251, shift_jis or gbk."


class EncodingError(UnreadableError):
    """A file's bytes are not text in the encoding that was expected."""


def read_text(path: str, limit: int, encoding: str | None = None) -> str:
    """A file of at most `limit` bytes."""
    return decode(limits.read_bounded(path, limit), encoding)[0]


def decode(data: bytes, encoding: str | None = None) -> tuple[str, bool]:
    """The text, and whether it was only taken for Windows-1252, which fits nearly any bytes."""
    if encoding:
        try:
            return data.decode(encoding).lstrip("\ufeff"), False
        except UnicodeError as error:
            raise EncodingError(f"it is not in the encoding {encoding}") from error
    # With a sample of one byte, only validity counts. Judged as language, UTF-8 with a `€` or a `○` loses to cp1252.
    found = charset_normalizer.from_bytes(
        data,
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        cp_isolation=["utf_8", "utf_16", WESTERN],
        preemptive_behaviour=False,
    ).best()
    if found is None:
        raise EncodingError("it is not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
    return str(found).lstrip("\ufeff"), found.encoding == WESTERN


def looks_garbled(text: str) -> bool:
    """Whether half of a word is accents and signs, as in `áðàê`: Russian or Chinese, read as Windows-1252."""
    words = () if text.isascii() else re.split(r"[\s!-@_]+", text)
    return any(sum(byte > 127 for byte in word.encode(WESTERN, "ignore")) >= max(2, len(word) / 2) for word in words)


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
