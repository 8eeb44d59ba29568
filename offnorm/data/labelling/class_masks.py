"""The masks that CVAT and Pascal VOC keep in `SegmentationClass/`, with a colour or an index for each class."""

import functools
import posixpath
import re
from collections.abc import Collection

import numpy as np

from offnorm.base import files, limits
from offnorm.base.errors import UnreadableError
from offnorm.data.labelling import sheets
from offnorm.runtime.datasets.entries import Mark
from offnorm.runtime.images import masks, reading

FORMAT = "segmentation masks"
BLACK, VOID = (0, 0, 0), 255  # VOC outlines its objects with the last index
_LISTS = ("labelmap.txt", "class_names.txt")  # CVAT's, and that of labelme's converter
_FOLDER = re.compile(r"/(segmentation_?(class|object)|annotationsvis)([a-z]*)/")
Colour = tuple[int, ...]


def is_in_mask_folder(name: str) -> bool:
    """Whether a file, by its path below the data, is a mask or a picture of one."""
    return _FOLDER.search(f"/{name.lower()}") is not None


def is_list(path: str) -> bool:
    return posixpath.basename(path).lower() in _LISTS


def read(pictures: Collection[str], lists: Collection[str], encoding: str | None) -> list[sheets.Sheet]:
    """`SegmentationObject/` shows the same pixels by instance, so it is read only where it is alone."""
    by_kind: dict[str | None, list[str]] = {}
    for path in pictures:
        *_, folder = _FOLDER.finditer(path.lower())
        by_kind.setdefault(folder[2] if folder[3] in ("", "png", "aug") else None, []).append(path)
    classes_in = functools.cache(_classes)
    found = []
    for path in by_kind.get("class") or by_kind.get("object", []):
        above = [file for file in lists if path.startswith(f"{posixpath.dirname(file)}/")]
        classes = classes_in(max(above, key=len), encoding) if above and "class" in by_kind else ()
        with sheets.reading(path):
            found.append(sheets.Sheet(FORMAT, path, sheets.own_image(path), _marks(path, classes, files.stat(path))))
    return found


def _classes(path: str, encoding: str | None) -> tuple[tuple[str, Colour], ...]:
    """From lines such as `crack:250,50,83::`, or of a name alone, in the order of their indices."""
    found = []
    for line in map(str.strip, sheets.text_of(path, encoding, limits.CONFIG_BYTES).splitlines()):
        if line and not line.startswith(("#", "__ignore__")):
            coloured = re.match(r"(.*?)\s*:\s*(\d+)\s*,\s*(\d+)\s*,\s*(\d+)\s*(?::|$)", line)
            found.append((coloured[1], tuple(map(int, coloured.groups()[1:]))) if coloured else (line.strip(":"), ()))
    return tuple(found)


@functools.lru_cache(maxsize=100_000)  # one run lists its data several times
def _marks(path: str, classes: tuple[tuple[str, Colour], ...], _stamp: tuple[int, int]) -> tuple[Mark, ...]:
    picture = reading.read(path)
    if picture.lossy:
        return (Mark("anomalous", "colour", source=path),) if masks.binarise(picture).any() else ()
    by_colour = {colour: name for name, colour in classes if colour}
    indices = index_image(picture)
    if indices is not None and (picture.indices is None or not by_colour):
        names = dict(enumerate(name for name, _ in classes))
        present = [int(index) for index in np.unique(indices) if index]
        present = [index for index in present if index != VOID] or present
        return tuple(Mark(names.get(index, "anomalous"), "index", (index,), source=path) for index in present)
    if picture.pixels.dtype != np.uint8:
        raise UnreadableError("its colours have more than eight bits")
    packed = picture.pixels[..., :3] @ np.array([1 << 16, 1 << 8, 1])
    colours = [tuple(int(value).to_bytes(3, "big")) for value in np.unique(packed)]
    names_of = {BLACK: "background"} | by_colour
    return tuple(Mark(names_of.get(colour, "anomalous"), "colour", colour, source=path) for colour in colours)


def index_image(picture: reading.Picture) -> np.ndarray | None:
    """[height, width], if the mask has a palette or one channel."""
    return picture.pixels[..., 0] if picture.pixels.shape[2] < 3 else picture.indices
