"""labelme: one JSON file for each image, with shapes, and flags that are about the whole image."""

from typing import Any

import shapely

from offnorm.data.labelling import sheets
from offnorm.runtime.datasets.entries import Mark

FORMAT = "labelme"


def is_labelme(tree: Any) -> bool:
    return isinstance(tree, dict) and isinstance(tree.get("shapes"), list)


def read(file: str, tree: dict[str, Any]) -> list[sheets.Sheet]:
    canvas = sheets.canvas(tree.get("imageHeight"), tree.get("imageWidth"))
    flags = [Mark(name) for name, is_set in (tree.get("flags") or {}).items() if is_set]
    marks = (*(_mark(shape, canvas) for shape in tree["shapes"]), *flags)
    return [
        sheets.Sheet(FORMAT, file, sheets.own_image(file) + sheets.stated_image(file, tree.get("imagePath")), marks)
    ]


def _mark(shape: dict[str, Any], canvas: tuple[int, int] | None) -> Mark:
    label, kind = sheets.label(shape["label"]), shape.get("shape_type") or "polygon"
    points = sheets.numbers(value for point in shape["points"] for value in point)
    if kind == "mask":  # a PNG that fills the box between its two points
        return Mark(label, "bitmap", points, canvas, shape["mask"])
    if kind == "circle":  # its centre, and a point on its rim
        centre, rim = shapely.Point(points[:2]), shapely.Point(points[2:])
        outline = shapely.get_coordinates(centre.buffer(centre.distance(rim)))
        return Mark(label, "polygon", tuple(outline.ravel().tolist()), canvas)
    if kind == "rectangle" and len(points) == 4:
        return Mark(label, "box", points, canvas)
    is_thin = kind in ("line", "linestrip", "point", "points") or len(points) < 6
    return Mark(label, "line" if is_thin else "polygon", points, canvas)
