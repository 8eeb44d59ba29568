"""What a listing says of each file, and the words that people use for labels and splits."""

import collections
import dataclasses
import re
import unicodedata
from typing import Literal

from ..base import text

Role = Literal["train", "test", "validation"]
SourceKind = Literal["images", "records", "slides"]

NORMAL_WORDS = frozenset(
    {"good", "ok", "okay", "normal", "normals", "pass", "passed", "healthy", "nominal", "negative", "benign"}
    | {"defect_free", "no_defect", "non_defective", "not_defective", "flawless", "io"}
)
ANOMALOUS_WORDS = frozenset(
    {"bad", "ng", "nok", "not_ok", "not_good", "nio", "ko", "abnormal", "anomaly", "anomalies", "anomalous"}
    | {"defect", "defects", "defective", "faulty", "fail", "failed", "reject", "tumour", "tumor", "positive"}
)
ROLE_WORDS: dict[str, Role] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
    **dict.fromkeys(("val", "valid", "validation", "labelled", "labeled"), "validation"),
}


def word(raw: str) -> str:
    return re.sub(r"[-\s_]+", "_", unicodedata.normalize("NFKC", raw).strip().strip(".*:#\0").lower())


@dataclasses.dataclass(frozen=True)
class Entry:
    path: str
    name: str  # the path below the data's folder: it stays the same when that folder moves
    role: Role = "train"
    anomalous: bool = False
    kind: str = ""
    mask: str = ""
    group: str = ""
    image_class: str = ""


@dataclasses.dataclass(frozen=True)
class Listing:
    source: SourceKind
    entries: list[Entry]
    warnings: list[str]

    def training(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.role == "train" and not entry.anomalous]

    def testing(self) -> list[Entry]:
        """A file of records may hold anomalies wherever it lies, so every one is read."""
        return [e for e in self.entries if e.role != "train" or e.anomalous or self.source == "records"]

    @property
    def lacks(self) -> Literal["nothing", "normal test images", "all test images"]:
        if any(entry.role == "test" and not entry.anomalous for entry in self.entries):
            return "nothing"
        return "normal test images" if any(entry.anomalous for entry in self.entries) else "all test images"

    def describe(self) -> str:
        noun = {"images": "image", "records": "TFRecord file", "slides": "slide"}[self.source]
        held = [entry for entry in self.entries if entry.role != "train" or entry.anomalous]
        kinds = collections.Counter(entry.kind for entry in held if entry.anomalous)
        parts = [f"{text.count(len(self.training()), f'normal {noun}')} to learn from"] if self.training() else []
        if groups := {entry.group for entry in self.training() if entry.group}:
            parts[0] += f", in {text.count(len(groups), 'group')}"
        if held:
            parts.append(f"{len(held) - kinds.total():,} normal and {kinds.total():,} anomalous {noun}s to test on")
        if kinds:
            parts[-1] += f" ({text.some([f'{kind} {number}' for kind, number in sorted(kinds.items())], 8)})"
        if masks := sum(bool(entry.mask) for entry in held):
            parts.append(text.count(masks, "mask"))
        return "; ".join(parts)
