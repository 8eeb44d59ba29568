"""What a listing says of each file, and the words that people use for labels and splits."""

import collections
import dataclasses
import posixpath
import re
import unicodedata
from collections.abc import Sequence
from typing import Literal

from ...base import text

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
UNKNOWN_KIND = "unknown"  # of a defect that is like none of the kinds that a model has learned
MOST_FOLDERS = 20


def word(raw: str) -> str:
    """A label or a heading in lower case, with `_` between its words and no stray marks around it."""
    return re.sub(r"[-\s_]+", "_", unicodedata.normalize("NFKC", raw).strip().strip(".*:#\0").lower())


def by_folder(names: Sequence[str]) -> str:
    """Such as `30 in train/good/, 5 in extra/`. Where the folders are too many to read, their parents stand in."""
    counts = collections.Counter(tuple(posixpath.dirname(name).split("/")) for name in names)
    while len(counts) > MOST_FOLDERS:
        depth = max(map(len, counts)) - 1
        parents: collections.Counter[tuple[str, ...]] = collections.Counter()
        for folders, number in counts.items():
            parents[folders[:depth]] += number
        if len(parents) == 1:  # which would tell nothing
            break
        counts = parents
    shown = {"/".join(folders) + "/" if any(folders) else "the top folder": n for folders, n in sorted(counts.items())}
    return text.printable(text.some([f"{number:,} in {folder}" for folder, number in shown.items()], MOST_FOLDERS))


@dataclasses.dataclass(frozen=True)
class Mark:
    """One thing that was marked in a labelling tool. A `flag` is about the whole image, and has no place."""

    label: str
    form: Literal["box", "polygon", "line", "runs", "bitmap", "colour", "index", "flag"] = "flag"
    numbers: tuple[float, ...] = ()  # x and y in turn; or the lengths of runs, a colour, or an index
    canvas: tuple[int, int] | None = None  # the height and width that x and y refer to, if not the image's own
    source: str = ""  # compressed runs, a PNG in base64, or the file that has the colour or index


@dataclasses.dataclass(frozen=True)
class Annotation:
    """What a labelling tool's files say about one image. Without a `file`, they say nothing."""

    file: str = ""
    defects: tuple[Mark, ...] = ()
    role: Role | None = None
    doubt: str = ""  # why an image without a file or a mark cannot be taken as good here
    is_listed: bool = False  # as CVAT lists an image with nothing marked, in place of writing a file for it


@dataclasses.dataclass(frozen=True)
class Entry:
    """One listed file. `mask` is a mask file, a folder with one for each defect, or the file that `marks` are from."""

    path: str
    name: str  # the path below the data's folder: it stays the same when that folder moves
    role: Role = "train"
    anomalous: bool = False
    kind: str = ""
    mask: str = ""
    group: str = ""
    image_class: str = ""
    confirmed: bool = False  # a person has looked at this normal image, and found it good
    presumed: bool = False  # it is normal only in that nothing says otherwise
    marks: tuple[Mark, ...] = ()


@dataclasses.dataclass(frozen=True)
class Listing:
    """All the files of the data, and what the user should know about how they were understood."""

    source: SourceKind
    entries: list[Entry]
    warnings: list[str]
    objection: str = ""  # why training cannot start, though evaluation may
    hint: str = ""  # a setting that may give it the normal images that it lacks

    def training(self) -> list[Entry]:
        """The normal files that the model learns from."""
        return [entry for entry in self.entries if entry.role == "train" and not entry.anomalous]

    def testing(self) -> list[Entry]:
        """A file of records may hold anomalies wherever it lies, so every one is read."""
        return [e for e in self.entries if e.role != "train" or e.anomalous or self.source == "records"]

    @property
    def lacks(self) -> Literal["nothing", "normal test images", "all test images"]:
        """What the data lacks for an evaluation, which decides how many normal images are held out."""
        if any(entry.role == "test" and not entry.anomalous for entry in self.entries):
            return "nothing"
        return "normal test images" if any(entry.anomalous for entry in self.entries) else "all test images"

    def describe(self) -> str:
        """The counts, and the folders that feed training, to follow the word `Found`."""
        noun = {"images": "image", "records": "TFRecord file", "slides": "slide"}[self.source]
        clauses = []
        if training := self.training():
            groups = {entry.group for entry in training if entry.group}
            grouped = f", in {text.count(len(groups), 'group')}" if groups else ""
            folders = by_folder([entry.name for entry in training])
            clauses.append(f"{text.count(len(training), f'normal {noun}')} to learn from{grouped} ({folders})")
        if held := [entry for entry in self.entries if entry.role != "train" or entry.anomalous]:
            kinds = collections.Counter(entry.kind for entry in held if entry.anomalous)
            counted = [f"{kind} {number}" for kind, number in sorted(kinds.items())]
            by_kind = f" ({text.some(counted, 8)})" if kinds else ""
            clauses.append(
                f"{len(held) - kinds.total():,} normal and {kinds.total():,} anomalous {noun}s to test on{by_kind}"
            )
        if masks := sum(bool(entry.mask) for entry in held):
            clauses.append(text.count(masks, "mask"))
        return "; ".join(clauses) or f"no {noun}s to use"
