"""COCO: one JSON file for many images, with boxes, polygons or run lengths."""

from collections.abc import Iterator
from typing import Any

from offnorm.base.errors import UnreadableError
from offnorm.data.labelling import sheets
from offnorm.runtime.datasets.entries import ROLE_WORDS, Mark
from offnorm.runtime.datasets.naming import meaning_of

FORMAT = "COCO"


def is_coco(tree: Any) -> bool:
    return isinstance(tree, dict) and isinstance(tree.get("images"), list) and "annotations" in tree


def read(file: str, tree: dict[str, Any]) -> list[sheets.Sheet]:
    """A file such as `instances_val2017.json` also gives its images' split."""
    labels = {str(category["id"]): sheets.label(category["name"]) for category in tree.get("categories") or ()}
    images = {str(image["id"]): image for image in tree["images"]}
    if len(images) < len(tree["images"]):
        raise UnreadableError("two of its images have the same id")
    marks: dict[str, list[Mark]] = {number: [] for number in images}
    for annotation in tree["annotations"]:
        number, category = str(annotation["image_id"]), str(annotation.get("category_id", ""))
        if number not in images:
            raise UnreadableError(f"an annotation is for the image {number}, which it does not list")
        canvas = sheets.canvas(images[number].get("height"), images[number].get("width"))
        marks[number] += _marks(annotation, labels.get(category, f"class {category}".strip()), canvas)
    role = next((ROLE_WORDS[word] for word in meaning_of(sheets.stem(file)).words if word in ROLE_WORDS), None)
    return [
        sheets.Sheet(FORMAT, file, sheets.stated_image(file, image["file_name"]), tuple(marks[number]), role)
        for number, image in images.items()
    ]


def _marks(annotation: dict[str, Any], label: str, canvas: tuple[int, int] | None) -> Iterator[Mark]:
    """The outline if there is one, or else the box. Keypoints alone still say that something is there."""
    outline = annotation.get("segmentation") or []
    if isinstance(outline, dict):
        counts, size = outline["counts"], sheets.canvas(*outline["size"])
        if isinstance(counts, str):
            yield Mark(label, "runs", canvas=size, source=counts)
        else:
            yield Mark(label, "runs", sheets.numbers(counts), size)
        return
    polygons = outline if all(isinstance(ring, list) for ring in outline) else [outline]
    if drawn := [Mark(label, "polygon", sheets.numbers(ring), canvas) for ring in polygons if len(ring) >= 6]:
        yield from drawn
    elif annotation.get("bbox"):
        left, top, width, height = sheets.numbers(annotation["bbox"])
        yield Mark(label, "box", (left, top, left + width, top + height), canvas)
    else:
        yield Mark(label)
