"""From verdicts to the images that a model learns from."""

import collections
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import shapely

from offnorm.reviewing.verdict import Place, Verdict
from offnorm.runtime.datasets.entries import Entry


class Example(NamedTuple):
    """An image with the verdict behind it. Only a tile of a slide has a `place`."""

    entry: Entry
    verdict: Verdict
    place: Place | None


def by_slide(verdicts: Iterable[Verdict]) -> dict[str, list[Verdict]]:
    """The good and the bad verdicts on each slide and its regions, by the slide's key."""
    grouped = collections.defaultdict(list)
    for verdict in verdicts:
        grouped[verdict.slide_key].append(verdict)
    return {key: own for key, own in grouped.items() if key}


def of_one(verdict: Verdict, on_its_slide: Sequence[Verdict], folder: str) -> list[Example]:
    """A tile is never good while it holds any part of a lesion, whichever was judged first."""
    placed = itertools.zip_longest(verdict.entries(folder), verdict.details.places)
    found = [Example(entry, verdict, place) for entry, place in placed]
    lesions = [one.shape for one in on_its_slide if one.is_lesion and verdict.label == "good"]
    return [one for one in found if not (lesions and _holds_any(one, lesions))]


def _holds_any(example: Example, lesions: Sequence[shapely.Geometry]) -> bool:
    extent = example.verdict.shape  # a tile without a place may lie anywhere in its region
    if example.place:
        x, y, size = example.place
        extent = shapely.box(x, y, x + size, y + size)
    return bool((shapely.intersects(extent, lesions) & ~shapely.touches(extent, lesions)).any())


def of_slide(verdicts: Sequence[Verdict], folder: str) -> list[Example]:
    return [example for verdict in verdicts for example in of_one(verdict, verdicts, folder)]


def of_images(verdicts: Iterable[Verdict], folder: str) -> list[Example]:
    """From those of the verdicts that are not on a slide."""
    return [example for verdict in verdicts if not verdict.slide_key for example in of_one(verdict, (), folder)]


def once_each(found: Iterable[Example]) -> list[Example]:
    """Where two tiles have the same pixels, a bad one counts before a good one."""
    by_path: dict[str, Example] = {}
    for example in found:
        earlier = by_path.get(example.entry.path)
        if earlier is None or example.entry.anomalous or not earlier.entry.anomalous:
            by_path[example.entry.path] = example
    return list(by_path.values())


def of_all(verdicts: Iterable[Verdict], folder: str) -> list[Example]:
    verdicts = list(verdicts)
    tiles = (of_slide(own, folder) for own in by_slide(verdicts).values())
    return once_each(itertools.chain(of_images(verdicts, folder), *tiles))


def entries_of(verdicts: Iterable[Verdict], folder: str) -> list[Entry]:
    return [example.entry for example in of_all(verdicts, folder)]
