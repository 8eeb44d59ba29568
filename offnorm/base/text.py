"""Users' text on its way in and out."""

import csv
import io
import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

import charset_normalizer

from . import limits
from .errors import UnreadableError


def read_text(path: str, limit: int) -> str:
    data = limits.read_bounded(path, limit)
    best = charset_normalizer.from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0).best()
    if best is None:
        raise UnreadableError("it is not text; save it as UTF-8")
    return str(best).lstrip("\ufeff")


def parse_json(text: str) -> Any:
    depth = 0
    for token in re.finditer(r'"[^"\\]*(?:\\.[^"\\]*)*"?|[\[\]{}]', text):
        depth += {"[": 1, "{": 1, "]": -1, "}": -1}.get(token[0], 0)
        if depth > limits.NESTING:
            raise UnreadableError(f"it is nested more than {limits.NESTING} levels deep")
    try:
        return json.loads(text)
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
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(items: Sequence[str], most: int = 3) -> str:
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest
