"""From a manifest's rows to entries: their files, labels, splits and masks."""

import collections
import csv
import dataclasses
from collections.abc import Callable

from ...base import files, limits, progress, text
from ...base.errors import OffnormError, UnreadableError
from ..images import masks
from . import alarms, columns, labels, locating
from .answers import UNLABELLED, Answers, Option
from .entries import ROLE_WORDS, Entry, word
from .labels import BLANK, doubt_about, is_anomalous
from .manifest_rows import Row, rows_in
from .naming import meaning_of

PRODUCT_COLUMNS = ("product", "class", "object")  # the last is VisA's
_YES, _NO = ("true", "yes", "y", "x", "1"), ("false", "no", "n", "0", *BLANK)


def read_manifest(
    path: str,
    labelled: bool = True,
    encoding: str | None = None,
    warn: Callable[[str], None] = progress.warn,
    must_label: bool = False,
    answers: Answers | None = None,
    to_score: bool = False,
) -> list[Entry]:
    """An entry for each row, even if its file is missing. Unless `labelled`, only the paths are read.

    With `must_label`, no row is taken as normal for want of a label. Doubts go to `answers`, or else stop it.
    With `to_score`, a path in doubt stops nothing and is `Unfound`, so that its part can be rejected.
    """
    asked = answers or Answers()
    try:
        source, is_a_guess = text.decode(limits.read_bounded(path, limits.MANIFEST_BYTES), encoding)
        rows = [row for row in (rows_in(source) if labelled else rows_in(source, ["path"])) if any(row.cells.values())]
        located = _located(rows, path, to_score)
        entries = [_entry(row, located) for row in rows]
        if labelled and is_a_guess:
            _check_the_guess(rows, entries)
        if labelled:
            entries = _Labeller(path, asked, must_label).labelled(rows, entries)
    except text.EncodingError as error:
        raise OffnormError(f"Cannot use the manifest {path}: {error}. {text.ENCODING_HINT}") from error
    except (UnreadableError, csv.Error) as error:
        raise OffnormError(f"Cannot use the manifest {path}: {error}.") from error
    if not answers:
        asked.check()
    if not entries:
        raise OffnormError(f"The manifest {path} lists no images. Add a row for each one.")
    if missing := missing_files(entries):
        warn(describe_missing(path, missing, len(entries)))
    return entries


def _located(rows: list[Row], manifest: str, to_score: bool) -> dict[str, str]:
    """The path for each cell that names an image or a mask."""
    lines = {cell: row.line for row in rows for cell in (row.cells["path"], _cell(row, "mask")) if cell}
    # A verdict must be about the very file that a row names, and not about one like it.
    located = locating.locate(lines, manifest, may_have_moved=not to_score)
    for cell, path in located.items():
        if isinstance(path, locating.Unfound) and path.is_ambiguous and not to_score:
            raise UnreadableError(f"line {lines[cell]} has {cell}, but {path.reason}")
    return located


def _check_the_guess(rows: list[Row], entries: list[Entry]) -> None:
    """A file that is found bears the encoding out. A wrong one would lose images, or change their labels."""
    for row, entry in zip(rows, entries, strict=True):
        located = {"path": entry.path, "mask": entry.mask}
        for column, cell in row.cells.items():
            if not cell.isascii() and located.get(column) and not files.exists(located[column]):
                problem = "which names no file"
            elif column not in located and text.looks_garbled(cell):
                problem = "which looks garbled"
            else:
                continue
            raise text.EncodingError(
                f"it is not UTF-8, and in {text.WESTERN} line {row.line} has {cell!r}, {problem}; save it as UTF-8"
            )


def missing_files(entries: list[Entry]) -> list[Entry]:
    """The entries whose local file does not exist."""
    return [entry for entry in entries if _is_missing(entry.path)]


def _is_missing(path: str) -> bool:
    return isinstance(path, locating.Unfound) or not (files.is_remote(path) or files.exists(path))


def describe_missing(manifest: str, missing: list[Entry], listed: int) -> str:
    """Names the files that were not found, and the likely causes."""
    names = [entry.name for entry in missing]
    message = f"{len(names):,} of the {listed:,} files in {manifest} were not found: {text.some(names)}."
    if isinstance(first := missing[0].path, locating.Unfound):
        return f"{message} As for the first, {first.reason}."
    if all(name.isascii() for name in names):
        return f"{message} Give each path from the manifest's own folder."
    return f"{message} If the names look wrong, save the manifest as UTF-8. {text.ENCODING_HINT}"


def _cell(row: Row, column: str) -> str:
    cell = row.cells.get(column, "")
    return "" if word(cell) in BLANK else cell


def _entry(row: Row, located: dict[str, str]) -> Entry:
    """All but the label."""
    if not (path := row.cells["path"]):
        raise UnreadableError(f"line {row.line} has no path; add one or remove the row")
    split, mask = word(_cell(row, "split")), _cell(row, "mask")
    if split and split not in ROLE_WORDS:
        raise UnreadableError(f"line {row.line} has the split {row.cells['split']!r}; write train, test or validation")
    if (confirmed := word(labels.plain(_cell(row, "confirmed")))) not in _YES + _NO:
        raise UnreadableError(f"line {row.line} has {row.cells['confirmed']!r} under `confirmed`; write true or false")
    return Entry(
        path=located[path],
        name=path.replace("\\", "/"),
        role=ROLE_WORDS[split or "train"],
        mask=mask and located[mask],
        group=_cell(row, "group"),
        image_class=next(filter(None, (_cell(row, name) for name in PRODUCT_COLUMNS)), ""),
        confirmed=confirmed in _YES,
    )


def _with_label(entry: Entry, row: Row, anomalous: bool, label: str = "") -> Entry:
    if not anomalous:
        return dataclasses.replace(entry, mask="")
    kind = _cell(row, "kind") or (word(label) if labels.names_a_kind(word(label)) else "anomalous")
    return dataclasses.replace(entry, anomalous=True, kind=kind, confirmed=False)


class _Labeller:
    """Gives each row its label: from `label`, from another column that the settings point to, or from its mask."""

    def __init__(self, manifest: str, answers: Answers, must_label: bool) -> None:
        self._manifest, self._answers, self._must_label = manifest, answers, must_label

    def labelled(self, rows: list[Row], entries: list[Entry]) -> list[Entry]:
        counts = collections.Counter(row.cells.get("label", "") for row in rows)
        # A blank is no label, unless it is spelt out and named, as with data.good=none.
        given = [cell for cell in counts if word(cell) not in BLANK or self._is_named(cell)]
        self._answers.offer(*given)
        said = labels.by_settings(given, self._answers)
        self._ask_if_none_is_good(collections.Counter({cell: counts[cell] for cell in given}), said)
        done: dict[int, Entry] = {}
        labelled = set(given)
        for row, entry in zip(rows, entries, strict=True):
            if (cell := row.cells.get("label", "")) in labelled:
                anomalous = said[cell] if cell in said else self._read(row)
                done[row.line] = _with_label(entry, row, anomalous, cell)
                if not anomalous and cell not in said and (against := _speaks_against(row, entry)):
                    problem = f"has the label {cell!r}, but {against}; correct one of them"
                    self._ask(row, problem, [Option("good", [cell], "the label is right in all such rows")])
        others = [(row, entry) for row, entry in zip(rows, entries, strict=True) if row.line not in done]
        says_good = any(entry.role == "train" and not entry.anomalous for entry in done.values())
        done |= self._without_labels(others, says_good)
        return [done[row.line] for row in rows]

    def _is_named(self, cell: str) -> bool:
        return bool(cell) and labels.named(cell, self._answers) is not None

    def _ask(self, row: Row, problem: str, options: list[Option]) -> None:
        self._answers.ask(f"Cannot use the manifest {self._manifest}: line {row.line} {problem}.", options)

    def _read(self, row: Row) -> bool:
        """Whether a label means anomalous. One that could mean either is asked about."""
        cell = row.cells["label"]
        label = word(cell)
        anomalous, is_plain = is_anomalous(label), meaning_of(label).label == "anomalous" and meaning_of(label).plain
        if doubt := doubt_about(label):
            problem = f"has the label {cell!r}, {doubt}"
        elif anomalous is None:
            problem = f"has the label {cell!r}; write good or bad, or 0 or 1"
        elif anomalous and word(_cell(row, "split")) == "train" and labels.names_a_kind(label) and not is_plain:
            problem = f"is for training but has the label {cell!r}; write good or bad"
        else:
            return anomalous
        self._ask(row, problem, [Option("good", [cell], "it means good"), Option("bad", [cell], "it means bad")])
        return True

    def _ask_if_none_is_good(self, counts: labels.Counts, said: dict[str, bool]) -> None:
        unknown = collections.Counter({cell: counts[cell] for cell in counts if labels.is_unknown(word(cell))})
        has_good = any(not said.get(cell, is_anomalous(word(cell)) is not False) for cell in counts)
        if not has_good and len(labels.merged(unknown)) > 1 and not said.keys() >= unknown.keys():
            self._answers.ask(
                f"No label in the manifest {self._manifest} is known to mean good ({labels.describe(counts)}).",
                [*labels.options(unknown), Option("bad", list(labels.merged(unknown)), "all are bad")],
            )

    def _without_labels(self, pairs: list[tuple[Row, Entry]], others_say_good: bool) -> dict[int, Entry]:
        """`others_say_good` is true if training rows are labelled good, so that a blank is not just left unsaid."""
        done = {
            row.line: _with_label(entry, row, True)
            for row, entry in pairs
            if entry.mask and not self._must_label and self._may_be_blank(row) and not masks.is_empty(entry.mask)
        }
        pairs = [(row, entry) for row, entry in pairs if row.line not in done]
        if chosen := columns.label_columns([_other_cells(row) for row, _ in pairs], self._answers, self._manifest):
            return done | {row.line: _by_columns(entry, row, chosen) for row, entry in pairs}
        said = self._answers.label(UNLABELLED) if pairs else None
        for row, entry in pairs:
            done[row.line] = _with_label(entry, row, said == "anomalous")
            if said:
                continue
            if self._must_label or not self._may_be_blank(row) or (others_say_good and not entry.mask):
                remedy = "write good or bad" + ("" if "label" in row.cells else " in a `label` column")
                options = [Option("good", [UNLABELLED], "all such rows are good")]
                self._ask(row, f"has no label; {remedy}", options)
            elif not entry.mask and not entry.confirmed:
                done[row.line] = dataclasses.replace(done[row.line], presumed=True)
        return done

    @staticmethod
    def _may_be_blank(row: Row) -> bool:
        split = word(_cell(row, "split"))
        return split == "train" or ("label" not in row.cells and bool(_cell(row, "mask") or not split))


def _speaks_against(row: Row, entry: Entry) -> str:
    """What in a row that is labelled good says that it is not."""
    for heading, cell in _other_cells(row).items():
        if labels.names_labels(heading) and alarms.is_only_an_alarm(cell):
            return f"{cell!r} under `{heading}`"
    has_mask = entry.mask and files.exists(entry.mask)
    return "its mask marks something" if has_mask and not masks.is_empty(entry.mask) else ""


def _by_columns(entry: Entry, row: Row, chosen: columns.Chosen) -> Entry:
    """A row is good only if every chosen column says so. A column of labels names no products."""
    cells = _other_cells(row)
    against = [cells.get(heading, "") for heading, said in chosen.items() if said.get(cells.get(heading, ""), True)]
    products = [_cell(row, name) for name in PRODUCT_COLUMNS if name not in chosen]
    entry = dataclasses.replace(entry, image_class=next(filter(None, products), ""))
    return _with_label(entry, row, bool(against), "".join(against[:1]))


def _other_cells(row: Row) -> columns.Cells:
    """Those that may be labels. People call that column `class` or `kind` too."""
    return {name: row.cells[name] for name in (*PRODUCT_COLUMNS, "kind") if name in row.cells} | row.unread
