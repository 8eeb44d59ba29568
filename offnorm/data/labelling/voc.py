"""Pascal VOC: one XML file for each image, with boxes, and lists of the images in each split."""

import posixpath
from collections.abc import Iterable
from xml.etree.ElementTree import Element

from offnorm.data.labelling import sheets
from offnorm.runtime.datasets.answers import key
from offnorm.runtime.datasets.entries import ROLE_WORDS, Mark, Role

FORMAT = "Pascal VOC"


def read(file: str, root: Element) -> list[sheets.Sheet]:
    canvas = sheets.canvas(root.findtext("size/height"), root.findtext("size/width"))
    marks = tuple(_mark(found, canvas) for found in root.findall("object") if found.findtext("deleted") != "1")
    images = sheets.own_image(file) + sheets.stated_image(file, (root.findtext("filename") or "").strip())
    return [sheets.Sheet(FORMAT, file, images, marks)]


def _mark(found: Element, canvas: tuple[int, int] | None) -> Mark:
    """Roboflow and the first LabelMe add a polygon, whose x and y are its only numbers."""
    label = sheets.label(found.findtext("name"))
    corners = [node.text for node in found.iterfind("polygon//*") if node.tag.rstrip("0123456789") in ("x", "y")]
    if len(corners) >= 6:
        return Mark(label, "polygon", sheets.numbers(corners), canvas)
    if (box := found.find("bndbox")) is not None:
        return Mark(label, "box", sheets.numbers(map(box.findtext, ("xmin", "ymin", "xmax", "ymax"))), canvas)
    return Mark(label)


def is_list(path: str) -> bool:
    return "imagesets" in path.lower().split("/")[-3:-1]


def lists_masks(path: str) -> bool:
    """CVAT's list of the images that have a mask or no annotation at all."""
    return path.lower().split("/")[-3:-1] == ["imagesets", "segmentation"]


def roles(lists: Iterable[str], encoding: str | None) -> dict[str, Role]:
    """By each image's stem, from such files as `ImageSets/Main/val.txt`."""
    found: dict[str, Role] = {}
    for path in lists:
        if role := ROLE_WORDS.get(sheets.stem(path).lower()):
            found |= {key(posixpath.basename(name)): role for name in sheets.text_of(path, encoding).splitlines()}
    return found
