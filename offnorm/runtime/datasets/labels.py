"""Labels in a manifest's cells or in records, and columns that may hold labels under another heading."""

import collections
import re
from collections.abc import Iterable, Mapping

from ...base import text
from . import alarms, series
from .answers import UNLABELLED, Answers, Option, key
from .entries import ANOMALOUS_WORDS, word
from .naming import meaning_of, near_normal, words_of

Counts = collections.Counter[str]  # of a column's values

BLANK = ("_", "n/a", "na", "nan", "null", "none", "")  # as `word` spells them, so that `_` is also a dash
MOST_LABELS = 12
# Headings that say what else a column is about. A word that is missing here costs a question, and never a wrong label.
_ABOUT = series.UNITS | words_of(
    "angle annotator article at author bits by captured channels checksum color colorspace colour created "
    "depth device digest dpi exposure ext filename fold format gain hash height idx index inspector key lens licence "
    "license light lighting machine magnification material md model modified ms name object operator path product "
    "resolution scanner sensor sha shape side site size sku source stain supplier temp temperature time timestamp "
    "unnamed url user uuid variant version width xmax xmin ymax ymin"
)


def plain(cell: str) -> str:
    """A cell as it is compared. A spreadsheet may have saved 1 as 1.0."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", key(cell))


def is_anomalous(label: str) -> bool | None:
    """Any other word than one for normal names a kind of defect; any other number than 0 or 1 is ambiguous."""
    if is_a_word_for_normal(label) or label in ("false", "no") or re.fullmatch(r"0([.,]0+)?", label):
        return False
    if label in ANOMALOUS_WORDS or re.fullmatch(r"1([.,]0+)?", label):
        return True
    return True if re.search(r"[^\W\d_]", label) else None


def is_a_word_for_normal(label: str) -> bool:
    return meaning_of(label).label == "normal" and meaning_of(label).plain


def names_a_kind(label: str) -> bool:
    return re.search(r"[^\W\d_]", label) is not None and label not in ("true", "yes", "false", "no")


def doubt_about(label: str) -> str:
    """Why a label that `is_anomalous` takes for a defect may have been meant as normal; nothing if it cannot."""
    remedy = "write good, or write bad and put the name under `kind`"
    if not is_anomalous(label):
        return ""
    if meant := near_normal(label):
        return f"which is one typing error from '{meant}'; {remedy}"
    return f"which may be normal or not; {remedy}" if meaning_of(label).label in ("normal", "mixed") else ""


def is_unknown(label: str) -> bool:
    """True of `gut` and of `hole` alike, but not of `bad` or `crack`."""
    return names_a_kind(label) and meaning_of(label).label is None


def named(cell: str, answers: Answers, heading: str = "") -> bool | None:
    """Whether the settings call a cell anomalous; None if they do not name it. `qc=0` names it in one column."""
    spellings = [cell, plain(cell), word(cell)] if cell else [UNLABELLED]
    said = answers.label(*spellings, *(f"{heading}={spelling}" for spelling in spellings))
    return None if said is None else said == "anomalous"


def by_settings(cells: Iterable[str], answers: Answers, heading: str = "") -> dict[str, bool]:
    """Whether each of a column's values is anomalous, as far as the settings decide it."""
    said = {cell: named(cell, answers, heading) for cell in cells}
    decided = {cell: anomalous for cell, anomalous in said.items() if anomalous is not None}
    others = [cell for cell in said if cell not in decided]
    if not all(decided.values()):  # once the good ones are named, the others are bad, be they 0 or 1
        return decided | {cell: not is_a_word_for_normal(word(cell)) for cell in others}
    is_the_only_other = len(set(map(plain, others))) == 1 and not alarms.alarm(others[0])
    return decided | dict.fromkeys(others, False) if decided and is_the_only_other else decided


def may_hold_labels(heading: str, counts: Counts) -> bool:
    """Not if the heading says otherwise, or the values are all alike, all different, dates or lots."""
    words = meaning_of(heading).words
    if words and all(name in _ABOUT or name.isdecimal() for name in words):
        return any(map(alarms.is_only_an_alarm, counts)) and any(map(is_a_word_for_normal, map(word, counts)))
    values = merged(counts)
    if len(values) == 1:
        (value,) = values
        return alarms.is_only_an_alarm(value) or (bool(alarms.alarm(heading)) and value in ("1", "true", "yes"))
    if any(alarms.alarm(value) for value in values):
        return True
    commonest = values.most_common(1)[0][1]
    if commonest == 1 < len(values) - 2 or (len(values) > MOST_LABELS and commonest < 0.3 * values.total()):
        return False
    one_stands_out = len(values) >= series.LEAST_IN_A_SERIES and commonest >= values.total() / 2
    return names_labels(heading) or one_stands_out or len(set(series.gists([(v,) for v in values]).values())) > 1


def names_labels(heading: str) -> bool:
    """As `qc_result` and `is_defect` do."""
    meaning = meaning_of(heading)
    return bool(meaning.label) or not series.CLASS_WORDS.isdisjoint(meaning.words)


def merged(counts: Counts) -> Counts:
    """With one spelling for each value, which is its first."""
    spelling: dict[str, str] = {}
    values: Counts = collections.Counter()
    for cell, number in counts.items():
        values[spelling.setdefault(plain(cell), cell)] += number
    return values


def likeliest_first(columns: Mapping[str, Counts]) -> list[str]:
    def unlikeliness(heading: str) -> tuple[bool, bool, int]:
        has_label_words = any(meaning_of(cell).label for cell in columns[heading])
        return not has_label_words, not names_labels(heading), len(columns[heading])

    return sorted(columns, key=unlikeliness)


def describe(counts: Counts) -> str:
    """Such as `15 OK, 5 NG`."""
    return text.some([f"{number:,} {cell or 'blank'}" for cell, number in merged(counts).most_common()], 6)


def options(counts: Counts, prefixes: Iterable[str] = ("",), also: str = "") -> list[Option]:
    """The settings that call each of the commonest values good, but for those that plainly are not."""
    values = [cell for cell, _ in merged(counts).most_common() if not alarms.alarm(cell)]
    return [
        Option("good", [prefix + (cell or UNLABELLED) for prefix in prefixes], f"{cell or 'a blank'} means good", also)
        for cell in values[:2]
    ]
