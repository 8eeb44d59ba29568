"""Which classes of annotated regions count, for each use of annotations."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Literal

import shapely

from offnorm.base import text
from offnorm.runtime.datasets.entries import NORMAL_WORDS, word
from offnorm.slides.reading import shapes
from offnorm.slides.reading.drawings import Drawn

Use = Literal["lesions", "include", "exclude"]
EXCLUDING_WORDS = frozenset({"exclude", "excluded", "exclusion", "ignore"})
SHOWN_CLASSES = 12


@dataclasses.dataclass(frozen=True)
class Selection:
    """Regions by what becomes of them: they count, are cut out of those that count, or have no effect."""

    counted: list[Drawn] = dataclasses.field(default_factory=list)
    cut_out: list[Drawn] = dataclasses.field(default_factory=list)
    passed_over: list[Drawn] = dataclasses.field(default_factory=list)

    def shape(self) -> shapely.Geometry:
        """What the counted regions cover, less what is cut out."""
        kept = shapes.union(region.shape for region in self.counted)
        removed = shapes.polygons_of(shapes.union(region.shape for region in self.cut_out))
        pieces = shapes.polygons_of(kept)
        # A normal region that surrounds a lesion does not undo it.
        inner = [hole for hole in removed if not any(hole.contains(piece) for piece in pieces)]
        return kept.difference(shapely.union_all(inner))

    def tally(self) -> "Tally":
        groups = (self.counted, self.cut_out, self.passed_over)
        return Tally(*(collections.Counter(region.label for region in group) for group in groups))


@dataclasses.dataclass(frozen=True)
class Tally:
    """How many regions of each class a selection holds."""

    counted: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    cut_out: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    passed_over: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.counted + other.counted, self.cut_out + other.cut_out, self.passed_over + other.passed_over)

    def unmatched(self, names: Sequence[str]) -> list[str]:
        """Those of `names` that no counted region has."""
        return [name for name in names if not any(matches(label, name) for label in self.counted)]

    def describe(self) -> str:
        """For example: counted Tumor (2); cut out Normal (1); passed over Stroma (4)."""
        clauses = [f"counted {_listed(self.counted) or 'nothing'}"]
        if self.cut_out:
            clauses.append(f"cut out {_listed(self.cut_out)}")
        if self.passed_over:
            clauses.append(f"passed over {_listed(self.passed_over)}")
        return "; ".join(clauses)


def _listed(counts: collections.Counter[str]) -> str:
    return text.some([f"{label} ({number:,})" for label, number in sorted(counts.items())], SHOWN_CLASSES)


def matches(label: str, name: str) -> bool:
    """`Tumor: Positive` matches the names `tumor`, `Positive` and `Tumor: Positive`."""
    return set(map(word, name.split(":"))) <= set(map(word, label.split(":")))


def select(regions: Sequence[Drawn], use: Use, names: Sequence[str] = ()) -> Selection:
    """With `names`, only those classes count. Without, all do but those that plainly mean something else."""
    selection = Selection()
    outlines = [region for region in regions if not region.is_hole]
    for region in outlines:
        base_class = region.label.partition(":")[0].strip()
        if any(matches(region.label, name) for name in names):
            selection.counted.append(region)
        elif _means_the_opposite(base_class, use):
            selection.cut_out.append(region)
        elif names or (use == "lesions" and _is_no_lesion(base_class)):
            selection.passed_over.append(region)
        else:
            selection.counted.append(region)
    around = shapely.STRtree([region.shape for region in selection.counted])
    for hole in (region for region in regions if region.is_hole):
        # A hole in nothing can only have been drawn to exclude what it covers.
        inside_it = shapely.make_valid(hole.shape).point_on_surface()
        stands_alone = use == "exclude" and not len(around.query(inside_it, "intersects"))
        wanted = not names or any(matches(hole.label, name) for name in names)
        (selection.counted if stands_alone and wanted else selection.cut_out).append(hole)
    return selection


def _means_the_opposite(base_class: str, use: Use) -> bool:
    if use == "exclude":
        return False
    return word(base_class) in EXCLUDING_WORDS or (use == "lesions" and word(base_class) in NORMAL_WORDS)


def _is_no_lesion(base_class: str) -> bool:
    """In QuPath, a star marks a class that measurements ignore, such as `Region*`."""
    return base_class.endswith("*") or word(base_class) == "stroma"
