"""The rows of a manifest in CSV or JSON Lines, as spreadsheets and people save them."""

import csv
import io
import itertools
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from ...base import text
from ...base.errors import UnreadableError
from .entries import word

COLUMNS = {
    **dict.fromkeys(("path", "image", "image_path", "file", "file_path", "filepath", "filename", "file_name"), "path"),
    **dict.fromkeys(("label", "is_anomaly", "anomalous"), "label"),
    **dict.fromkeys(("mask", "mask_path"), "mask"),
    **{name: name for name in ("split", "group", "kind", "confirmed", "product", "class", "object")},
}
TITLE_ROWS = 50
DELIMITERS = ",;\t|"
# An object or a list of them, be it below a comment or a stray line.
_JSON_START = re.compile(r'\s*(\{|\[\s*\{)|(?:[^\n]*\n){1,5}\{ *"[^"\n]*" *:')


class Row(NamedTuple):
    """A row's cells by their names in `COLUMNS`, and the others by their headings."""

    line: int
    cells: dict[str, str]
    unread: dict[str, str]


def rows_in(source: str, wanted: Collection[str] = frozenset(COLUMNS.values())) -> Iterator[Row]:
    """Only the `wanted` columns are read, and so only they can be at fault."""
    return _json_rows(source, wanted) if _JSON_START.match(source) else _csv_rows(source, wanted)


def _named(line: int, keys: list[str], wanted: Collection[str]) -> list[str]:
    """The column that each heading stands for; an empty name for one that is not read."""
    columns = [column if (column := COLUMNS.get(word(key), "")) in wanted else "" for key in keys]
    for column in filter(None, columns):
        if columns.count(column) > 1:
            twins = " and ".join(f"'{key}'" for key, other in zip(keys, columns, strict=True) if other == column)
            raise UnreadableError(f"line {line} has {twins}, which both give the {column}; remove or rename one")
    return columns


def _json_records(source: str) -> Iterator[tuple[int, object]]:
    """The numbered items of one list, or else the numbered lines."""
    if source.lstrip().startswith("["):
        yield from enumerate(text.parse_json(source), 1)
        return
    for line, content in enumerate(re.split(r"\r\n?|\n", source), 1):
        try:
            if content.strip() and not content.startswith("# "):
                yield line, text.parse_json(content)
        except UnreadableError as error:
            raise UnreadableError(f"line {line}: {error}; write one JSON object on each line") from error


def _json_rows(source: str, wanted: Collection[str]) -> Iterator[Row]:
    for line, record in _json_records(source):
        if not isinstance(record, dict):
            raise UnreadableError(f'line {line} is not an object such as {{"path": "a.png"}}')
        row = Row(line, {}, {})
        for column, (key, value) in zip(_named(line, list(record), wanted), record.items(), strict=True):
            if not column:
                row.unread[key] = "" if value in (None, [], {}) else str(value).strip()
            elif isinstance(value, list | dict):
                raise UnreadableError(f'line {line} has a list or object under "{key}"; write one value')
            else:
                row.cells[column] = "" if value is None else str(value).strip()
        if record and "path" not in row.cells:
            raise UnreadableError(f'line {line} has no "path"; add one')
        yield row


def _cells(source: str, delimiter: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(source, newline=None), delimiter=delimiter, skipinitialspace=delimiter != "\t")


def _find_header(source: str) -> tuple[int, str]:
    """The rows above the header, and the delimiter: those that give the most known headings, `path` among them."""
    headings = {
        (above, delimiter): sum(word(cell) in COLUMNS for cell in row)
        for delimiter in DELIMITERS
        for above, row in enumerate(itertools.islice(_cells(source, delimiter), TITLE_ROWS))
        if any(COLUMNS.get(word(cell)) == "path" for cell in row)
    }
    if not headings:
        raise UnreadableError("no header names a `path` column; add one such as path,label,mask,split,group")
    earliest_first = sorted(headings, key=lambda found: found[0])
    return max(earliest_first, key=headings.__getitem__)


def _csv_rows(source: str, wanted: Collection[str]) -> Iterator[Row]:
    above, delimiter = _find_header(source)
    rows = itertools.islice(enumerate(_cells(source, delimiter), 1), above, None)
    line, header = next(rows)
    columns = _named(line, header, wanted)
    headings = [heading.strip() for heading in header]
    # A column with no heading, or with another's, may hold the labels as well as any.
    headings = [name if name and name not in headings[:at] else f"column{at + 1}" for at, name in enumerate(headings)]
    for line, row in rows:
        if row == header or (row and row[0].startswith("# ")):
            continue
        if any(cell.strip() for cell in row[len(columns) :]):
            raise UnreadableError(
                f"line {line} has more cells than the header; put quotes around a name with '{delimiter}'"
            )
        cells = list(itertools.zip_longest(columns, headings, map(str.strip, row[: len(columns)]), fillvalue=""))
        yield Row(
            line,
            {column: cell for column, _, cell in cells if column},
            {heading: cell for column, heading, cell in cells if not column},
        )
