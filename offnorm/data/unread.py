"""Files that seem to label the images, and that the listing did not read. The images are then not known to be good."""

import collections
import contextlib
import io
import posixpath
import re
import zipfile
from collections.abc import Iterator, Sequence

from offnorm.base import files, limits, text
from offnorm.base.errors import OffnormError, UnreadableError
from offnorm.data.labelling.sheets import stem
from offnorm.runtime.datasets import alarms, manifest
from offnorm.runtime.datasets.answers import UNLABELLED, Answers, Option, key
from offnorm.runtime.datasets.entries import Entry
from offnorm.runtime.images import discovery, masks

TABLES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".txt")
WORKBOOKS = (".xlsx", ".ods")
ANY_BYTES = "latin_1"  # in which a file of an unknown encoding still shows its ASCII names
NEARLY_ALL = 0.9  # a camera writes a file beside every image, and a person only beside some
_IMAGE_FOLDERS = ("images", "jpegimages")
_LABEL_FOLDERS = ("labels", "annotations", "segmentationclass", "masks")


def ask(root: str, others: Sequence[str], normal: Sequence[Entry], answers: Answers) -> None:
    """`others` are the files that were passed over, and `normal` the images that count as good."""
    presumed = [entry for entry in normal if entry.presumed]
    if presumed and answers.label(UNLABELLED) == "normal":
        presumed = []
    settle = [Option("good", [UNLABELLED], "all are good")]
    stems = {key(stem(entry.name)) for entry in normal}
    own = [path for path in others if key(stem(path)) in stems or key(stem(stem(path))) in stems]
    for path in sorted(set(others) - set(own)):
        name = text.printable(path)
        if discovery.suffix(path) in TABLES and (listed := _as_manifest(path)) is not None:
            bad = {posixpath.normpath(entry.path) for entry in listed if entry.anomalous}
            if names := [entry.name for entry in normal if posixpath.normpath(entry.path) in bad]:
                problem = f"{name} calls {text.some(names)} bad, which would count as good here."
                answers.ask(problem, remedy="To use its labels, name that file as the data. Otherwise move it away.")
            if all(files.exists(entry.path) for entry in listed if entry.anomalous or not entry.name.isascii()):
                continue
        if _mentions(path, presumed):
            remedy = "To use its labels, name it as the data, saved as CSV with the columns `path` and `label`."
            answers.ask(f"{name} names some of the images, and may say which are bad.", settle, remedy)
    if presumed and (odd := _odd_ones(own, normal)):
        problem = f"Files such as {text.some(odd)} may say which images are bad, in a form that offnorm does not read."
        answers.ask(problem, settle, "Or list the images in a manifest, with a `label` column.")
    if presumed and (outside := next(_labels_outside(root, presumed), None)):
        base, path = outside
        answers.ask(f"{path} labels these images from outside the data.", settle, f"Or name {base} as the data.")


def _as_manifest(path: str) -> list[Entry] | None:
    """None if it is no manifest, or leaves doubt."""
    for encoding in (None, ANY_BYTES):
        with contextlib.suppress(OffnormError):
            return manifest.read_manifest(path, encoding=encoding, warn=lambda _: None)
    return None


def _content(path: str) -> str:
    """Nothing of a file that cannot be read. A workbook keeps its cells' text in one XML file."""
    with contextlib.suppress(UnreadableError, zipfile.BadZipFile):
        data = limits.read_bounded(path, limits.MANIFEST_BYTES)
        if discovery.suffix(path) not in WORKBOOKS:
            with contextlib.suppress(text.EncodingError):
                return text.decode(data)[0]
            return data.decode(ANY_BYTES)
        with zipfile.ZipFile(io.BytesIO(data)) as book:
            members = [name for name in book.namelist() if re.search(r"(sharedStrings|sheet1|content)\.xml$", name)]
            return "".join(book.open(name).read(limits.ANNOTATION_BYTES).decode(errors="replace") for name in members)
    return ""


def _mentions(path: str, entries: Sequence[Entry]) -> bool:
    """Whether a file names an image, or two by their stems. Checksums and a bare list of all of them say no more."""
    if not entries or discovery.suffix(path) not in (*TABLES, *WORKBOOKS, ".xml"):
        return False
    written = _content(path)
    if not all(entry.name.isascii() for entry in entries) and text.looks_garbled(written):
        return True  # it may name them in another encoding
    content = key(written)
    cells = {cell.strip() for cell in re.split(r"""[\r\n\t,;|"'<>/\\]""", content)}
    cells |= {word for cell in cells for word in cell.split()}
    names = {key(posixpath.basename(entry.name)) for entry in entries}
    stems = {stem(name) for name in names if not re.fullmatch(r"0|[1-9]\d*", stem(name))}
    if discovery.suffix(path) == ".txt":
        rests = {re.sub(r"[a-f\d]{32,}|\S+\.\w{3,4}\b|[\s*]", "", line) for line in content.splitlines()}
        if cells >= names and len(rests - {""}) <= 1:
            return False
    return not cells.isdisjoint(names) or len(cells & stems) > 1


def _odd_ones(sidecars: Sequence[str], normal: Sequence[Entry]) -> list[str]:
    """Of files named after the images, those that differ from most: by being there, or by a word such as NG."""
    texts = [path for path in sidecars if discovery.suffix(path) in (*TABLES, ".xml")]
    by_words = collections.defaultdict(list)
    for path in texts:
        if content := _content(path).strip():
            words = set(re.findall(r"[^\W\d]+", content))
            by_words[
                frozenset(word.lower() for word in words if word in ("true", "True") or alarms.alarm(word))
            ].append(path)
    is_partial = 0 < sum(map(len, by_words.values())) < NEARLY_ALL * len(normal)
    odd = min(by_words.values(), key=len) if len(by_words) > 1 or is_partial else []
    return [text.printable(posixpath.basename(path)) for path in odd]


def _labels_outside(root: str, presumed: Sequence[Entry]) -> Iterator[tuple[str, str]]:
    """For data such as `set/images` or `set/images/train`: `set`, and each file in `set/labels` that marks an image."""
    stems = {key(stem(entry.name)) for entry in presumed}
    for folder in (root, posixpath.dirname(root)):
        base, name = posixpath.split(folder)
        if name.lower() not in _IMAGE_FOLDERS:
            continue
        for beside in (files.join(base, name) for name in files.names(base) if name.lower() in _LABEL_FOLDERS):
            inner = files.join(beside, root.removeprefix(folder).lstrip("/"))
            for path in files.walk(inner if files.is_folder(inner) else beside) if files.is_folder(beside) else ():
                if key(stem(path)) not in stems:
                    marks_one = discovery.suffix(path) == ".json" and _mentions(path, presumed)
                else:
                    marks_one = not masks.is_empty(path) if discovery.is_image(path) else bool(_content(path).strip())
                if marks_one:
                    yield text.printable(base), text.printable(path)
