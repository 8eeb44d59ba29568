"""Verdicts as files for other programs: a manifest for `offnorm train`, a table of slides, and GeoJSON for QuPath."""

import collections
import functools
import itertools
import json
import posixpath
from collections.abc import Callable, Collection, Sequence
from typing import Any

import shapely
import shapely.geometry

from offnorm.base import access, files, text
from offnorm.reviewing import examples, lesions
from offnorm.reviewing.examples import Example
from offnorm.reviewing.verdict import Verdict

Json = dict[str, Any]
NAMES = MANIFEST, SLIDES, REGIONS, REJECTED = "verdicts.csv", "slide-verdicts.csv", "regions", "rejected-regions"
COLUMNS = ("path", "label", "kind", "mask", "product", "confirmed", "slide", "x", "y", "size")
SLIDE_COLUMNS = ("slide", "verdict", "class", "lesions", "rejected_regions")
LESION_COLOUR, NORMAL_COLOUR = (200, 0, 0), (0, 160, 60)


def confirmed_regions(verdicts: Sequence[Verdict]) -> Json:
    """One slide's lesions as annotations, each with its class."""
    found = lesions.confirmed(verdicts)
    return _collection([_annotation(one.shape, one.kind or "Anomaly", LESION_COLOUR) for one in found])


def rejected_regions(verdicts: Sequence[Verdict]) -> Json:
    """One slide's regions that were judged normal tissue. `--annotations` too takes their class for no lesion."""
    return _collection([_annotation(one.shape, "Normal", NORMAL_COLOUR) for one in _rejected(verdicts)])


def _rejected(verdicts: Sequence[Verdict]) -> list[Verdict]:
    return [one for one in verdicts if one.label == "good" and one.details.outline]


def _annotation(shape: shapely.Geometry, name: str, colour: Sequence[int]) -> Json:
    properties = {"objectType": "annotation", "classification": {"name": name, "color": colour}}
    return {"type": "Feature", "geometry": shapely.geometry.mapping(shape), "properties": properties}


def _collection(features: list[Json]) -> Json:
    return {"type": "FeatureCollection", "features": features}


def _manifest_line(example: Example) -> str:
    entry, verdict, place = example
    label, confirmed = ("bad", "") if entry.anomalous else ("good", "true")
    origin = (verdict.path if verdict.slide_key else "", *(place or ("", "", "")))
    return text.csv_text([(entry.path, label, entry.kind, entry.mask, entry.image_class, confirmed, *origin)])


class _Slide:
    """One slide's part of the files. It is kept until its verdicts change, since a study has hundreds."""

    def __init__(self, verdicts: list[Verdict], folder: str) -> None:
        self.verdicts, self.path = verdicts, verdicts[-1].path
        self.stem = posixpath.splitext(posixpath.basename(self.path))[0]
        self.examples = examples.once_each(examples.of_slide(verdicts, folder))
        self.lines = {example.entry.path: _manifest_line(example) for example in self.examples}
        self.written: dict[str, str] = {}  # its file's name, by the folder

    @functools.cached_property
    def row(self) -> Sequence[object]:
        """One with a lesion is never normal, whatever was said of it before."""
        whole = next((one for one in self.verdicts if one.key == one.slide_key), None)
        found = len(lesions.confirmed(self.verdicts))
        said = "lesion" if found else whole.said if whole else ""
        return self.path, said, whole.kind if whole else "", found, len(_rejected(self.verdicts))


class Exports:
    """The files of one review folder."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._kept: dict[str, _Slide] = {}

    def _slides(self, verdicts: Collection[Verdict]) -> dict[str, _Slide]:
        before = self._kept
        self._kept = slides = {
            key: before[key] if key in before and before[key].verdicts == own else _Slide(own, self._folder)
            for key, own in examples.by_slide(verdicts).items()
        }
        return slides

    def manifest(self, verdicts: Collection[Verdict]) -> str:
        """Its paths are absolute, so that it can be saved anywhere. Good images are marked as confirmed."""
        slides = self._slides(verdicts)
        images = examples.of_images(verdicts, self._folder)
        lines = [text.csv_text([COLUMNS])]
        for example in examples.once_each(itertools.chain(images, *(slide.examples for slide in slides.values()))):
            slide = slides.get(example.verdict.slide_key)
            lines.append(slide.lines[example.entry.path] if slide else _manifest_line(example))
        return "".join(lines)

    def slide_table(self, verdicts: Collection[Verdict]) -> str:
        """A row for each slide that has verdicts."""
        return text.csv_text([SLIDE_COLUMNS, *(slide.row for slide in self._slides(verdicts).values())])

    def write(self, verdicts: Collection[Verdict]) -> None:
        files.write(files.join(self._folder, MANIFEST), self.manifest(verdicts), access.PRIVATE)
        named, table = _by_file_name(self._slides(verdicts)), files.join(self._folder, SLIDES)
        if named or files.exists(table):
            files.write(table, self.slide_table(verdicts), access.PRIVATE)
        _write_regions(files.join(self._folder, REGIONS), named, confirmed_regions)
        _write_regions(files.join(self._folder, REJECTED), named, rejected_regions)


def _write_regions(folder: str, named: dict[str, _Slide], regions: Callable[[Sequence[Verdict]], Json]) -> None:
    present = set(files.names(folder))
    for name, slide in named.items():
        if name not in present or slide.written.get(folder) != name:
            files.write(files.join(folder, name), json.dumps(regions(slide.verdicts)), access.PRIVATE)
            slide.written[folder] = name
    for name in present - named.keys():
        files.remove(files.join(folder, name))


def _by_file_name(slides: dict[str, _Slide]) -> dict[str, _Slide]:
    """Each slide's stem, with a part of its key where two have the same."""
    uses = collections.Counter(slide.stem.lower() for slide in slides.values())
    endings = {key: "" if uses[slide.stem.lower()] == 1 else f"-{key[:8]}" for key, slide in slides.items()}
    return {f"{slide.stem}{endings[key]}.geojson": slide for key, slide in slides.items()}
