"""Manifests in CSV or JSON Lines, as spreadsheets and people save them."""

import csv
import functools
import io
import itertools
import posixpath
import re
from collections.abc import Callable, Iterator

from ..base import files, limits, text
from ..base.errors import OffnormError, UnreadableError
from .entries import ANOMALOUS_WORDS, NORMAL_WORDS, ROLE_WORDS, Entry, word

COLUMNS = {
    **dict.fromkeys(("path", "image", "image_path", "file", "file_path", "filepath", "filename", "file_name"), "path"),
    **dict.fromkeys(("label", "is_anomaly", "anomalous"), "label"),
    **dict.fromkeys(("mask", "mask_path"), "mask"),
    **{name: name for name in ("split", "group", "kind", "class")},
}
TITLE_ROWS = 50
Row = tuple[int, dict[str, str]]


def read_manifest(path: str, labelled: bool = True) -> list[Entry]:
    """Unless `labelled`, only the paths are read."""
    try:
        source = text.read_text(path, limits.MANIFEST_BYTES)
        rows = _json_rows(source) if re.match(r"\s*(\{|\[\s*\{)", source) else _csv_rows(source)
        locate = _locator(posixpath.dirname(path))
        entries = [
            _entry(line, cells if labelled else {"path": cells["path"]}, locate)
            for line, cells in rows
            if any(cells.values())
        ]
    except (UnreadableError, csv.Error) as error:
        raise OffnormError(f"Cannot use the manifest {path}: {error}.") from error
    if not entries:
        raise OffnormError(f"The manifest {path} lists no images. Add a row for each one.")
    return entries


def _named(line: int, keys: list[str]) -> list[str]:
    columns = [COLUMNS.get(word(key), "") for key in keys]
    for column in filter(None, columns):
        if columns.count(column) > 1:
            twins = " and ".join(f"'{key}'" for key, other in zip(keys, columns, strict=True) if other == column)
            raise UnreadableError(f"line {line} has {twins}, which both give the {column}; remove or rename one")
    return columns


def _json_rows(source: str) -> Iterator[Row]:
    whole = source.lstrip().startswith("[")
    for line, record in enumerate(text.parse_json(source) if whole else re.split(r"\r\n?|\n", source), 1):
        if not whole and not record.strip():
            continue
        try:
            record = record if whole else text.parse_json(record)
        except UnreadableError as error:
            raise UnreadableError(f"line {line}: {error}; write one JSON object on each line") from error
        if not isinstance(record, dict):
            raise UnreadableError(f'line {line} is not an object such as {{"path": "a.png"}}')
        values = ("" if value is None else str(value).strip() for value in record.values())
        cells = {column: value for column, value in zip(_named(line, list(record)), values, strict=True) if column}
        if record and "path" not in cells:
            raise UnreadableError(f'line {line} has no "path"; add one')
        yield line, cells


def _csv_rows(source: str) -> Iterator[Row]:
    def reader(delimiter: str) -> "Iterator[list[str]]":
        return csv.reader(io.StringIO(source, newline=None), delimiter=delimiter, skipinitialspace=delimiter != "\t")

    headers = [
        (sum(word(cell) in COLUMNS for cell in row), -index, delimiter == ",", delimiter)
        for delimiter in ",;\t|"
        for index, row in enumerate(itertools.islice(reader(delimiter), TITLE_ROWS))
        if any(COLUMNS.get(word(cell)) == "path" for cell in row)
    ]
    if not headers:
        raise UnreadableError("no header names a `path` column; add one such as path,label,mask,split,group")
    _, before, _, delimiter = max(headers)
    rows = itertools.islice(enumerate(reader(delimiter), 1), -before, None)
    line, header = next(rows)
    columns = _named(line, header)
    for line, row in rows:
        if any(cell.strip() for cell in row[len(columns) :]):
            raise UnreadableError(
                f"line {line} has more cells than the header; put quotes around a name with '{delimiter}'"
            )
        if row != header and not (row and row[0].startswith("# ")):
            cells = itertools.zip_longest(columns, row, fillvalue="")
            yield line, {column: cell.strip() for column, cell in cells if column}


def _entry(line: int, cells: dict[str, str], locate: Callable[[str], str]) -> Entry:
    if not cells["path"]:
        raise UnreadableError(f"line {line} has no path; add one or remove the row")
    cells = {key: "" if key != "path" and word(value) in _BLANK else value for key, value in cells.items()}
    split, label = word(cells.get("split", "")), word(cells.get("label", ""))
    if split and split not in ROLE_WORDS:
        raise UnreadableError(f"line {line} has the split '{cells['split']}'; write train, test or validation")
    if not label and split != "train" and ("label" in cells or split):
        raise UnreadableError(f"line {line} has no label; write good or bad")
    anomalous = is_anomalous(label) if label else bool(cells.get("mask"))
    if anomalous is None:
        raise UnreadableError(f"line {line} has the label '{cells['label']}'; write good or bad, or 0 or 1")
    named = bool(re.search(r"[^\W\d_]", label)) and label not in ("true", "yes")
    if anomalous and named and split == "train" and label not in ANOMALOUS_WORDS:  # a defect, or a misspelt `good`
        raise UnreadableError(f"line {line} is for training but has the label '{cells['label']}'; write good or bad")
    kind = cells.get("kind") or (label if named else "anomalous")
    return Entry(
        path=locate(cells["path"]),
        name=cells["path"].replace("\\", "/"),
        role=ROLE_WORDS[split or "train"],
        anomalous=anomalous,
        kind=kind if anomalous else "",
        mask=locate(cells["mask"]) if anomalous and cells.get("mask") else "",
        group=cells.get("group", ""),
        image_class=cells.get("class", ""),
    )


_BLANK = ("_", "n/a", "na", "nan", "null", "none", "")


def is_anomalous(label: str) -> bool | None:
    """Any other word names a kind of defect; any other number is ambiguous."""
    if label in NORMAL_WORDS or label in ("false", "no") or re.fullmatch(r"0([.,]0+)?", label):
        return False
    if label in ANOMALOUS_WORDS or re.fullmatch(r"1([.,]0+)?", label):
        return True
    return True if re.search(r"[^\W\d_]", label) else None


def _locator(base: str) -> Callable[[str], str]:
    """Finds a file as Windows would: either slash, any letter case, and another machine's drive in front."""

    @functools.cache
    def by_case(folder: str) -> dict[str, str]:
        return {name.lower(): name for name in files.names(folder)}

    def below(folder: str, parts: list[str]) -> str | None:
        for part in parts:
            name = part if part in (".", "..") else by_case(folder).get(part.lower())
            if name is None:
                return None
            folder = files.join(folder, name)
        return folder

    def locate(cell: str) -> str:
        if files.is_remote(cell):
            return cell
        for spelling in (cell, cell.replace("\\", "/")):
            if files.exists(path := files.join(base, spelling)):
                return path
        parts = [part for part in re.split(r"[\\/]", cell) if part]
        foreign = re.match(r"[a-zA-Z]:[\\/]|\\\\", cell)
        tries = [(base, parts[start:]) for start in range(len(parts) if foreign else 1)]
        tries.append((posixpath.dirname(base), parts))  # VisA keeps its manifests one folder down
        return next(filter(None, itertools.starmap(below, tries)), path)

    return locate
