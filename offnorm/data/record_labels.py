"""Questions about the labels in users' own TFRecords, before any is learned from."""

import collections
import contextlib
import itertools
from collections.abc import Sequence

from offnorm.base import text
from offnorm.base.errors import UnreadableError
from offnorm.config.data import DataSettings
from offnorm.data import foreign_records
from offnorm.runtime.datasets import alarms, labels
from offnorm.runtime.datasets.answers import UNLABELLED, Answers, Option
from offnorm.runtime.datasets.entries import Entry, word

SAMPLE = 2000  # records, which tell whether all of them need reading
LONGEST_LABEL = 200


def has_labels(path: str, settings: DataSettings) -> bool:
    """By its first record."""
    try:
        return settings.records.label_key in next(foreign_records.read_values(path), {})
    except UnreadableError:
        return False


def ask(files: Sequence[Entry], settings: DataSettings, answers: Answers) -> None:
    """About the records' labels or, if they have none, about a feature that may hold them."""
    label_key = settings.records.label_key
    features = _features(files, settings, max(SAMPLE // len(files), 10))
    has_other_labels = label_key not in features and any(map(labels.names_labels, features))
    if answers.given or has_other_labels:  # records are often sorted, so that the first ones all have one label
        features = _features(files, settings, None)
    if counts := features.get(label_key):
        _ask_about_labels(counts, label_key, answers)
    elif answers.label(UNLABELLED) != "normal":
        _ask_about_features(features, f"The records have no `{label_key}`", answers)


def _ask_about_features(features: dict[str, labels.Counts], lack: str, answers: Answers) -> None:
    all_good = Option("good", [UNLABELLED], "all are good")
    names = [name for key in foreign_records.NAME_KEYS for name in features.pop(key, ())]
    doubtful = {key: counts for key, counts in features.items() if labels.may_hold_labels(key, counts)}
    for key in labels.likeliest_first(doubtful)[:1]:
        options = labels.options(doubtful[key], also=f"data.records.label_key={key}")
        problem = f"{lack}, and their `{key}` may hold labels ({labels.describe(doubtful[key])})."
        answers.ask(problem, [*options, all_good])
    if alarming := [name for name in names if any(map(alarms.alarm, name.split("/")[-2:]))]:
        problem = f"{lack}, and some are named like defects: {text.some(alarming)}."
        answers.ask(problem, [all_good], "Otherwise give them labels.")


def _features(files: Sequence[Entry], settings: DataSettings, most: int | None) -> dict[str, labels.Counts]:
    """The values of each feature that is no picture, in up to `most` records of each file. A missing one is blank."""
    read_anyway = {settings.records.image_key, settings.records.mask_key, settings.records.group_key, "digest"}
    features: dict[str, labels.Counts] = collections.defaultdict(collections.Counter)
    total = 0
    for file in files:
        with contextlib.suppress(UnreadableError):  # DataPrep lists the file with its reason
            for values in itertools.islice(foreign_records.read_values(file.path), most):
                total += 1
                for key in values.keys() - read_anyway:
                    value = values[key]
                    if not isinstance(value, bytes) or len(value) <= LONGEST_LABEL:
                        features[key][foreign_records.text_of(values, key)] += 1
    return {key: counts + collections.Counter({"": total - counts.total()}) for key, counts in sorted(features.items())}


def _ask_about_labels(counts: labels.Counts, label_key: str, answers: Answers) -> None:
    answers.offer(*counts)
    said = {cell: labels.named(cell, answers) for cell in counts}
    good = [cell for cell in counts if cell and not foreign_records.is_anomalous(cell, answers)]
    if not good and said.get("") is not False and (options := labels.options(counts)):
        known_to_be_bad = [cell for cell in counts if said[cell] or not labels.is_unknown(word(cell))]
        if len(counts) - len(known_to_be_bad) > 1 or (any(said.values()) and len(known_to_be_bad) < len(counts)):
            answers.ask(f"No `{label_key}` of the records is known to mean good ({labels.describe(counts)}).", options)
    if good and "" in counts and said[""] is None:
        answers.ask(
            f"Some records have no `{label_key}` ({labels.describe(counts)}).",
            [Option("good", [UNLABELLED], "those are good"), Option("bad", [UNLABELLED], "they are bad")],
        )
