"""What can be said of some verdicts at once, without TensorFlow and without opening an image."""

import collections
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from offnorm.base import files, text
from offnorm.base.errors import OffnormError
from offnorm.calibration import observed
from offnorm.migrations import cards
from offnorm.runtime.datasets.entries import ANOMALOUS_WORDS, UNKNOWN_KIND, Entry, word
from offnorm.runtime.model import card

LEAST_BAD = 3  # verdicts, from which a model learns a defect or its name
USUAL_OF_A_KIND = 5
DOUBTS_PAGE = "doubts.html"
NO_KIND = ANOMALOUS_WORDS | {"", UNKNOWN_KIND}


class Doubt(NamedTuple):
    """A verdict that may be a slip."""

    entry: Entry
    reason: str  # a sentence that names no file
    like: Entry | None = None  # an image with the opposite verdict, which it looks like
    box: tuple[int, int, int, int] | None = None  # x, y, width and height of the spot, in the image's pixels

    def describe(self) -> str:
        like = f" Compare {text.printable(self.like.name)}." if self.like else ""
        return f"{text.printable(self.entry.name)}, judged {label_of(self.entry)}: {self.reason}{like}"


class DoubtError(OffnormError):
    """Nothing is learned until each of `doubts` has been answered."""

    def __init__(self, doubts: Sequence[Doubt], remedy: str = "Look at each, and correct or confirm it.") -> None:
        named = " ".join(doubt.describe() for doubt in doubts)
        super().__init__(f"{text.count(len(doubts), 'verdict')} may be wrong, so nothing was learned. {named} {remedy}")
        self.doubts, self._remedy = list(doubts), remedy

    def settled_by(self, setting: str, page: str) -> "DoubtError":
        """With the remedy for a user who cannot be asked."""
        remedy = f"{page} has the pictures. Correct the wrong verdicts or, if they are right, add {setting}"
        return DoubtError(self.doubts, remedy)

    def __reduce__(self) -> tuple[object, ...]:
        """Beam pickles what a component raises."""
        return DoubtError, (self.doubts, self._remedy)


def label_of(entry: Entry) -> str:
    return "bad" if entry.anomalous else "good"


def kind_of(entry: Entry) -> str:
    """Empty where the verdict says no more than `bad`."""
    return text.printable(entry.kind.strip()) if entry.anomalous and word(entry.kind) not in NO_KIND else ""


def spellings(kinds: Iterable[str]) -> dict[str, str]:
    """Each way of writing a kind, such as `Thread top` and `thread_top`, with the commonest one."""
    counts = collections.Counter(filter(None, kinds))
    commonest = {word(kind): kind for kind, _ in reversed(counts.most_common())}
    return {kind: commonest[word(kind)] for kind in counts}


def too_few(entries: Sequence[Entry]) -> str | None:
    """What to do, if nothing could be learned from these alone."""
    if len(entries) >= LEAST_BAD or not all(entry.anomalous for entry in entries):
        return None
    more = text.count(LEAST_BAD - len(entries), "more image" if entries else "image")
    return f"There is too little to learn from. Judge {more} as bad, or a false alarm as good."


def advice(entries: Sequence[Entry]) -> list[str]:
    """Which further verdicts would help."""
    return advice_on_kinds([kind_of(entry) for entry in entries])


def advice_on_kinds(kinds: Sequence[str]) -> list[str]:
    """`kinds` has one for each verdict."""
    counts = collections.Counter(map(spellings(kinds).get, filter(None, kinds)))
    return [
        f"{kind} has {text.count(count, 'verdict')}. Naming a kind takes {LEAST_BAD}, and {USUAL_OF_A_KIND} are better."
        for kind, count in counts.items()
        if count < USUAL_OF_A_KIND
    ]


def why_not(model: str) -> str | None:
    """Why this model cannot learn, and what to do about it; None if it can."""
    folder = card.find(model)
    stored, model_card = files.join(folder, card.PARTS), card.Card.load(folder)
    if reason := cards.why_unchangeable(model_card, "learn"):
        return reason
    if files.exists(files.join(stored, observed.RECORD_FILE)):
        return None
    if model_card.kind == "codebook":
        return (
            "This model was exported without what it needs to learn (export.learnable=false). Use the "
            "model that it was made from, or train again with export.learnable=true."
        )
    return (
        f"This model is a {model_card.kind}, and that kind of model cannot learn from verdicts. Train one "
        "with the default preset, or train this kind again with the good images added."
    )
