"""YOLO: one text file for each image, with a row for each box or polygon, in shares of the image's sides."""

import dataclasses
import functools
import posixpath
import re
from collections.abc import Collection
from typing import Any

import yaml

from offnorm.base import files, limits
from offnorm.base.errors import UnreadableError
from offnorm.data.labelling import sheets
from offnorm.runtime.datasets.answers import key
from offnorm.runtime.datasets.entries import Mark
from offnorm.runtime.images import discovery

FORMAT = "YOLO"
UNIT_SQUARE = (1, 1)
OVERHANG = 0.5  # a shape may reach past the image's edge, but pixels would reach much further
_NUMBER = r"[-+]?[\d.,]+(?:[eE][-+]?\d+)?"
_ROW = re.compile(rf"\s*\d+(?:\.0*)?(?:[ \t;]+{_NUMBER}){{4}}|\s*\d+(?:, ?\d*\.\d+){{4}}")


@dataclasses.dataclass(frozen=True)
class _Classes:
    names: dict[int, str]
    has_keypoints: bool = False


def read(
    root: str, paths: Collection[str], stems: Collection[str], encoding: str | None
) -> tuple[list[sheets.Sheet], list[str]]:
    """Sheets for the label files among `paths`, and the other files that belong to them. `stems` are the images'."""
    lists = [path for path in paths if _lists_classes(path)]
    texts = [path for path in paths if discovery.suffix(path) == ".txt" and path not in lists]
    labelled_folders = {posixpath.dirname(path) for path in texts if key(sheets.stem(path)) in stems}
    sources = {
        path: sheets.text_of(path, encoding)
        for path in texts
        if _is_in_labels(path, root) or posixpath.dirname(path) in labelled_folders
    }
    with_rows = {path for path, source in sources.items() if _ROW.match(source)}
    if not with_rows and not any(_is_in_labels(path, root) and not source.strip() for path, source in sources.items()):
        return [], []
    classes_in = functools.cache(lambda folder: _classes(folder, lists, encoding))
    found = []
    for path, source in sources.items():
        if path in with_rows or key(sheets.stem(path)) in stems:
            classes = classes_in(posixpath.dirname(path))
            with sheets.reading(path):
                marks = [_mark(line, row, classes) for line, row in enumerate(source.splitlines(), 1) if row.strip()]
            found.append(sheets.Sheet(FORMAT, path, sheets.own_image(path), tuple(marks)))
    of_splits = [path for path in paths if re.fullmatch(r"(train|val|valid|test)\.(txt|cache)|obj\.data", _name(path))]
    return found, lists + of_splits


def image_lists(paths: Collection[str], encoding: str | None) -> list[str]:
    """The files that a `data.yaml` names for its splits. There CVAT lists all images, and writes no empty labels."""
    named = {
        posixpath.normpath(files.join(posixpath.dirname(path), value))
        for path in paths
        if _is_yaml(path)
        for value in _yaml(path, encoding).values()
        if isinstance(value, str)
    }
    return [path for path in paths if discovery.suffix(path) == ".txt" and posixpath.normpath(path) in named]


def _name(path: str) -> str:
    return posixpath.basename(path).lower()


def _is_in_labels(path: str, root: str) -> bool:
    return "labels" in path.removeprefix(root).lower().split("/")


def _is_yaml(path: str) -> bool:
    return discovery.suffix(path) in (".yaml", ".yml")


def _lists_classes(path: str) -> bool:
    return _is_yaml(path) or discovery.suffix(path) in (".names", ".labels") or _name(path) == "classes.txt"


def _yaml(path: str, encoding: str | None) -> dict[str, Any]:
    with sheets.reading(path):
        try:
            # This loader builds only text, so that a class `no` stays a name.
            tree = yaml.load(sheets.text_of(path, encoding, limits.CONFIG_BYTES), yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            raise UnreadableError("it is not valid YAML") from error
    return tree if isinstance(tree, dict) else {}


def _classes(folder: str, lists: list[str], encoding: str | None) -> _Classes:
    """From the nearest list in the folder or above it: Ultralytics' `data.yaml`, or one name on each line."""
    above = [path for path in lists if f"{folder}/".startswith(f"{posixpath.dirname(path)}/")]
    for path in sorted(above, key=lambda path: -path.count("/")):
        if not _is_yaml(path):
            lines = sheets.text_of(path, encoding, limits.CONFIG_BYTES).strip().splitlines()
            return _Classes(dict(enumerate(map(str.strip, lines))))
        tree = _yaml(path, encoding)
        if names := tree.get("names"):
            with sheets.reading(path):
                numbered = names.items() if isinstance(names, dict) else enumerate(names)
                return _Classes({int(number): name.strip() for number, name in numbered}, "kpt_shape" in tree)
    return _Classes({})


def _mark(line: int, row: str, classes: _Classes) -> Mark:
    """A box may be followed by a confidence, a track or keypoints. An oriented box is a polygon."""
    cells = re.split(r"[\s;]+|,\s*", row.strip()) if "." in row or " " not in row else row.split()
    try:
        number, *values = sheets.numbers(cells)
    except ValueError as error:
        raise UnreadableError(f"line {line} is not a class's number followed by coordinates") from error
    is_box = len(values) < 6 or classes.has_keypoints
    values = values[:4] if is_box else values[: len(values) // 2 * 2]
    if len(values) < 4 or number % 1 or not all(-OVERHANG <= value <= 1 + OVERHANG for value in values):
        raise UnreadableError(f"line {line} needs a class's number, and four or more coordinates from 0 to 1")
    label = classes.names.get(int(number)) or f"class {int(number)}"
    if not is_box:
        return Mark(label, "polygon", tuple(values), UNIT_SQUARE)
    x, y, width, height = values
    return Mark(label, "box", (x - width / 2, y - height / 2, x + width / 2, y + height / 2), UNIT_SQUARE)
