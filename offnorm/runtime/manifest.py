"""Manifests in CSV or JSON Lines, as spreadsheets and people save them."""

import csv
import functools
import io
import itertools
import posixpath
import re
import unicodedata
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..base import files, limits, progress, text
from ..base.errors import OffnormError, UnreadableError
from . import masks
from .entries import ANOMALOUS_WORDS, ROLE_WORDS, Entry, word
from .naming import meaning_of, near_normal

COLUMNS = {
    **dict.fromkeys(("path", "image", "image_path", "file", "file_path", "filepath", "filename", "file_name"), "path"),
    **dict.fromkeys(("label", "is_anomaly", "anomalous"), "label"),
    **dict.fromkeys(("mask", "mask_path"), "mask"),
    **dict.fromkeys(("product", "class"), "class"),
    **{name: name for name in ("split", "group", "kind", "confirmed")},
}
TITLE_ROWS = 50
DELIMITERS = ",;\t|"
# An object or a list of them, be it below a comment or a stray line.
_JSON_START = re.compile(r'\s*(\{|\[\s*\{)|(?:[^\n]*\n){1,5}\{ *"[^"\n]*" *:')
_BLANK = ("_", "n/a", "na", "nan", "null", "none", "")  # as `word` spells them, so that `_` is also a dash
_YES, _NO = ("true", "yes", "y", "x", "1"), ("false", "no", "n", "0", *_BLANK)
_ENCODING_HINT = "set data.encoding to the manifest's encoding, such as cp1251 or shift_jis"


class Row(NamedTuple):
    """A row's cells by their names in `COLUMNS`, and the headings of those that are not read."""

    line: int
    cells: dict[str, str]
    unread: list[str]


def read_manifest(
    path: str,
    labelled: bool = True,
    encoding: str | None = None,
    warn: Callable[[str], None] = progress.warn,
    must_label: bool = False,
) -> list[Entry]:
    """An entry for each row, even if its file is missing. Unless `labelled`, only the paths are read.

    With `must_label`, no row is taken as normal for want of a label.
    """
    try:
        source = text.read_text(path, limits.MANIFEST_BYTES, encoding)
        is_json = _JSON_START.match(source)
        locate = _locator(posixpath.dirname(path))
        entries: list[Entry] = []
        columns: set[str] = set()
        unread: set[str] = set()
        answers: set[str] = set()
        for row in _json_rows(source) if is_json else _csv_rows(source):
            if any(row.cells.values()):
                if must_label and word(row.cells.get("label", "")) in _BLANK:
                    raise UnreadableError(f"line {row.line} has no label; write good or bad in a `label` column")
                entries.append(_entry(row.line, row.cells if labelled else {"path": row.cells["path"]}, locate))
                columns.update(row.cells)
                unread.update(row.unread)
                answers.add(row.cells.get("confirmed", ""))
    except text.EncodingError as error:
        raise OffnormError(
            f"Cannot use the manifest {path}: {error}. In train and evaluate you can also {_ENCODING_HINT}."
        ) from error
    except (UnreadableError, csv.Error) as error:
        raise OffnormError(f"Cannot use the manifest {path}: {error}.") from error
    if not entries:
        raise OffnormError(f"The manifest {path} lists no images. Add a row for each one.")
    if missing := missing_files(entries):
        warn(describe_missing(path, missing, len(entries)))
    # No error, since release 0.1 passed over such a column whatever it held.
    if labelled and (unclear := sorted(repr(cell) for cell in answers if _answer(cell) not in _YES + _NO)):
        warn(f"Took {text.some(unclear)} under `confirmed` for no. Write true for an image that was found good.")
    if labelled and "label" not in columns:
        rule = "an image is normal unless its mask marks something" if "mask" in columns else "every image is normal"
        others = sorted(unread | (columns & {"kind", "class"}))
        if others or "mask" in columns:
            remedy = f" If one of {text.some(others, 8)} holds the labels, rename it." if others else ""
            warn(f"The manifest has no `label` column, so {rule}.{remedy}")
    return entries


def missing_files(entries: list[Entry]) -> list[Entry]:
    """The entries whose local file does not exist."""
    return [entry for entry in entries if not files.is_remote(entry.path) and not files.exists(entry.path)]


def describe_missing(manifest: str, missing: list[Entry], listed: int) -> str:
    """Names the files that were not found, and the likely causes."""
    names = [entry.name for entry in missing]
    message = f"{len(names):,} of the {listed:,} files in {manifest} were not found: {text.some(names)}."
    if all(name.isascii() for name in names):
        return f"{message} Give each path from the manifest's own folder."
    return f"{message} If the names look wrong, save the manifest as UTF-8 or, in train and evaluate, {_ENCODING_HINT}."


def _named(line: int, keys: list[str]) -> list[str]:
    """The column that each heading stands for; an empty name for one that is not read."""
    columns = [COLUMNS.get(word(key), "") for key in keys]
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


def _json_rows(source: str) -> Iterator[Row]:
    for line, record in _json_records(source):
        if not isinstance(record, dict):
            raise UnreadableError(f'line {line} is not an object such as {{"path": "a.png"}}')
        row = Row(line, {}, [])
        for column, (key, value) in zip(_named(line, list(record)), record.items(), strict=True):
            if not column:
                row.unread.append(key)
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


def _csv_rows(source: str) -> Iterator[Row]:
    above, delimiter = _find_header(source)
    rows = itertools.islice(enumerate(_cells(source, delimiter), 1), above, None)
    line, header = next(rows)
    columns = _named(line, header)
    unread = [
        heading.strip() for heading, column in zip(header, columns, strict=True) if heading.strip() and not column
    ]
    for line, row in rows:
        if row == header or (row and row[0].startswith("# ")):
            continue
        if any(cell.strip() for cell in row[len(columns) :]):
            raise UnreadableError(
                f"line {line} has more cells than the header; put quotes around a name with '{delimiter}'"
            )
        cells = itertools.zip_longest(columns, row, fillvalue="")
        yield Row(line, {column: cell.strip() for column, cell in cells if column}, unread)


def _entry(line: int, cells: dict[str, str], locate: Callable[[str], str]) -> Entry:
    if not cells["path"]:
        raise UnreadableError(f"line {line} has no path; add one or remove the row")
    cells = {key: "" if key != "path" and word(value) in _BLANK else value for key, value in cells.items()}
    split, label = word(cells.get("split", "")), word(cells.get("label", ""))
    if split and split not in ROLE_WORDS:
        raise UnreadableError(f"line {line} has the split {cells['split']!r}; write train, test or validation")
    role, mask = ROLE_WORDS[split or "train"], locate(cells["mask"]) if cells.get("mask") else ""
    if label:
        anomalous = _read_label(line, cells["label"], for_training=split == "train")
    elif split == "train" or ("label" not in cells and (mask or not split)):
        anomalous = bool(mask) and not masks.is_empty(mask)
    else:
        raise UnreadableError(f"line {line} has no label; write good or bad")
    kind = cells.get("kind") or (label if _names_a_kind(label) else "anomalous")
    return Entry(
        path=locate(cells["path"]),
        name=cells["path"].replace("\\", "/"),
        role=role,
        anomalous=anomalous,
        kind=kind if anomalous else "",
        mask=mask if anomalous else "",
        group=cells.get("group", ""),
        image_class=cells.get("class", ""),
        confirmed=_answer(cells.get("confirmed", "")) in _YES and not anomalous,
    )


def _answer(cell: str) -> str:
    """A spreadsheet may have saved 1 as 1.0."""
    return re.sub(r"[.,]0+$", "", word(cell))


def _read_label(line: int, cell: str, for_training: bool) -> bool:
    """Whether a label means anomalous. One that could mean either is refused."""
    label = word(cell)
    if doubt := doubt_about(label):
        raise UnreadableError(f"line {line} has the label {cell!r}, {doubt}")
    anomalous = is_anomalous(label)
    if anomalous is None:
        raise UnreadableError(f"line {line} has the label {cell!r}; write good or bad, or 0 or 1")
    is_plain = meaning_of(label).label == "anomalous" and meaning_of(label).plain
    if anomalous and for_training and _names_a_kind(label) and not is_plain:  # a defect, or another word for normal
        raise UnreadableError(f"line {line} is for training but has the label {cell!r}; write good or bad")
    return anomalous


def _names_a_kind(label: str) -> bool:
    return re.search(r"[^\W\d_]", label) is not None and label not in ("true", "yes")


def doubt_about(label: str) -> str:
    """Why a label that `is_anomalous` takes for a defect may have been meant as normal; nothing if it cannot."""
    meaning = meaning_of(label)
    remedy = "write good, or write bad and put the name under `kind`"
    if not is_anomalous(label):
        return ""
    if meant := near_normal(label):
        return f"which is one typing error from '{meant}'; {remedy}"
    return f"which may be normal or not; {remedy}" if meaning.label in ("normal", "mixed") else ""


def is_anomalous(label: str) -> bool | None:
    """Any other word than one for normal names a kind of defect; any other number than 0 or 1 is ambiguous."""
    meaning = meaning_of(label)
    if (meaning.label == "normal" and meaning.plain) or label in ("false", "no") or re.fullmatch(r"0([.,]0+)?", label):
        return False
    if label in ANOMALOUS_WORDS or re.fullmatch(r"1([.,]0+)?", label):
        return True
    return True if re.search(r"[^\W\d_]", label) else None


def _loosely(name: str) -> str:
    """macOS stores an accent apart from its letter, where other systems join the two."""
    return unicodedata.normalize("NFC", name).lower()


def _locator(base: str) -> Callable[[str], str]:
    """Finds a file as Windows would: either slash, any letter case, and another machine's drive in front."""

    @functools.cache
    def by_case(folder: str) -> dict[str, str]:
        return {_loosely(name): name for name in files.names(folder)}

    def below(folder: str, parts: list[str]) -> str | None:
        for part in parts:
            name = part if part in (".", "..") else by_case(folder).get(_loosely(part))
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
        has_drive = re.match(r"[a-zA-Z]:[\\/]|\\\\", cell)
        tries = [(base, parts[start:]) for start in range(len(parts) if has_drive else 1)]
        tries.append((posixpath.dirname(base), parts))  # VisA keeps its manifests one folder down
        return next(filter(None, itertools.starmap(below, tries)), path)

    return locate
