"""Which of a manifest's columns gives each row's label, when that is not plain from a heading `label`."""

import collections
from collections.abc import Sequence

from . import alarms, labels
from .answers import UNLABELLED, Answers, Option

Cells = dict[str, str]  # by their headings
Chosen = dict[str, dict[str, bool]]  # by heading and value, whether it means anomalous


def label_columns(rows: Sequence[Cells], answers: Answers, manifest: str) -> Chosen:
    """The columns that the settings name a value of. Failing those, it asks about one that may hold labels."""
    headings = dict.fromkeys(heading for row in rows for heading in row)
    columns = {heading: collections.Counter(row.get(heading, "") for row in rows) for heading in headings}
    doubtful = {heading: counts for heading, counts in columns.items() if labels.may_hold_labels(heading, counts)}
    decided = _decided(doubtful, answers) or _decided(columns if answers.given else {}, answers)
    # Naming all of a column's values as good says that it holds no labels.
    chosen = {heading: said for heading, said in decided.items() if any(said.values())}
    unsettled = [heading for heading in chosen if len(chosen[heading]) < len(columns[heading])]
    if not chosen:
        unsettled = [heading for heading in labels.likeliest_first(doubtful) if heading not in decided]
    if unsettled:
        _ask(unsettled, {heading: columns[heading] for heading in {*doubtful, *unsettled}}, answers, manifest)
    return chosen


def _decided(columns: dict[str, labels.Counts], answers: Answers) -> Chosen:
    said = {heading: labels.by_settings(counts, answers, heading) for heading, counts in columns.items()}
    return {heading: values for heading, values in said.items() if values}


def _ask(headings: list[str], doubtful: dict[str, labels.Counts], answers: Answers, manifest: str) -> None:
    first, counts = headings[0], doubtful[headings[0]]
    sharing = [heading for heading in doubtful if not counts.keys().isdisjoint(doubtful[heading])]
    prefix = f"{first}=" if len(sharing) > 1 else ""
    # One column for each kind of defect: a row is good only if all of them say so.
    alike = [heading for heading in headings if doubtful[heading].keys() == counts.keys()]
    has_own_verdict = labels.names_labels(first) and not alarms.alarm(first)
    prefixes = [f"{heading}=" for heading in alike] if prefix and not has_own_verdict else [prefix]
    options = labels.options(counts, prefixes)
    if len(counts) <= labels.MOST_LABELS:
        options.append(
            Option("good", [prefix + (cell or UNLABELLED) for cell in labels.merged(counts)], "all are good")
        )
    answers.offer(*counts)
    answers.ask(
        f"The manifest {manifest} has no `label` for its rows, and its column `{first}` may hold labels "
        f"({labels.describe(counts)}).",
        options,
        "Or add a column `label` with good and bad.",
    )
