"""When two shapes on a slide are one lesion. Rescoring seldom gives the very same outline twice."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import shapely

from offnorm.reviewing.slide_tiles import MOSTLY
from offnorm.reviewing.verdict import Verdict
from offnorm.slides.reading import shapes


class Lesion(NamedTuple):
    shape: shapely.Geometry
    kind: str


def is_found_again(outline: shapely.Geometry, confirmed: Sequence[shapely.Geometry], reach: float) -> bool:
    """Whether the outline lies mostly in lesions that are `confirmed`, and nowhere more than `reach` beyond them."""
    known = shapes.union(shape for shape in confirmed if shape.intersects(outline))
    return bool(_shared(outline, known) > MOSTLY * outline.area and known.buffer(reach).covers(outline))


def confirmed(verdicts: Iterable[Verdict]) -> list[Lesion]:
    """Each lesion once, given one slide's verdicts, oldest first. A later class replaces an earlier one."""
    found: list[Lesion] = []
    for lesion in (Lesion(one.shape, one.kind) for one in verdicts if one.is_lesion):
        while same := [other for other in found if _are_one(lesion, other)]:
            found = [other for other in found if other not in same]
            shape = shapes.union(one.shape for one in (lesion, *same))
            lesion = Lesion(shape, next((one.kind for one in (lesion, *same[::-1]) if one.kind), ""))
        found.append(lesion)
    return found


def _are_one(one: Lesion, other: Lesion) -> bool:
    """A part of another class, such as necrosis in a tumour, stays a lesion of its own."""
    smaller, larger = sorted([one.shape.area, other.shape.area])
    classes_differ = one.kind and other.kind and one.kind != other.kind
    return _shared(one.shape, other.shape) > MOSTLY * (larger if classes_differ else smaller)


def _shared(one: shapely.Geometry, other: shapely.Geometry) -> float:
    return float(shapely.make_valid(one).intersection(shapely.make_valid(other)).area) if one.intersects(other) else 0.0
