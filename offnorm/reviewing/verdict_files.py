"""Verdicts as files for other programs: a manifest for `offnorm train`, a table of slides, and GeoJSON for QuPath."""

import collections
import json
import posixpath
from collections.abc import Callable, Collection, Sequence
from typing import Any

import shapely
import shapely.geometry

from offnorm.base import access, files, text
from offnorm.reviewing import examples, lesions
from offnorm.reviewing.verdict import Verdict

Json = dict[str, Any]
NAMES = MANIFEST, SLIDES, REGIONS, REJECTED = "verdicts.csv", "slide-verdicts.csv", "regions", "rejected-regions"
COLUMNS = ("path", "label", "kind", "mask", "product", "confirmed", "slide", "x", "y", "size")
SLIDE_COLUMNS = ("slide", "verdict", "class", "lesions", "rejected_regions")
LESION_COLOUR, NORMAL_COLOUR = (200, 0, 0), (0, 160, 60)


def manifest(verdicts: Collection[Verdict], folder: str) -> str:
    """Its paths are absolute, so that it can be saved anywhere. Good images are marked as confirmed."""
    rows: list[Sequence[object]] = [COLUMNS]
    for entry, verdict, place in examples.of_all(verdicts, folder):
        label, confirmed = ("bad", "") if entry.anomalous else ("good", "true")
        origin = (verdict.path if verdict.slide_key else "", *(place or ("", "", "")))
        rows.append((entry.path, label, entry.kind, entry.mask, entry.image_class, confirmed, *origin))
    return text.csv_text(rows)


def slide_table(verdicts: Collection[Verdict]) -> str:
    """A row for each slide that has verdicts. One with a lesion is never normal, whatever was said of it before."""
    rows: list[Sequence[object]] = [SLIDE_COLUMNS]
    for key, own in examples.by_slide(verdicts).items():
        whole = next((one for one in own if one.key == key), None)
        found = len(lesions.confirmed(own))
        said = "lesion" if found else whole.said if whole else ""
        rows.append((own[-1].path, said, whole.kind if whole else "", found, len(_rejected(own))))
    return text.csv_text(rows)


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


class Writer:
    """Keeps a review folder's files up to date. A study has hundreds, so only a changed slide's are written."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._written: dict[str, list[int]] = {}  # by each file's path, the ids of the verdicts behind it

    def write(self, verdicts: Collection[Verdict]) -> None:
        files.write(files.join(self._folder, MANIFEST), manifest(verdicts, self._folder), access.PRIVATE)
        named, table = _by_file_name(examples.by_slide(verdicts)), files.join(self._folder, SLIDES)
        if named or files.exists(table):
            files.write(table, slide_table(verdicts), access.PRIVATE)
        self._write_regions(files.join(self._folder, REGIONS), named, confirmed_regions)
        self._write_regions(files.join(self._folder, REJECTED), named, rejected_regions)

    def _write_regions(
        self, folder: str, named: dict[str, list[Verdict]], regions: Callable[[Sequence[Verdict]], Json]
    ) -> None:
        present = set(files.names(folder))
        for name, own in named.items():
            path, ids = files.join(folder, name), [one.id for one in own]
            if name not in present or self._written.get(path) != ids:
                files.write(path, json.dumps(regions(own)), access.PRIVATE)
                self._written[path] = ids
        for name in present - named.keys():
            files.remove(files.join(folder, name))


def _by_file_name(slides: dict[str, list[Verdict]]) -> dict[str, list[Verdict]]:
    """Each slide's stem, with a part of its key where two have the same."""
    stems = {key: posixpath.splitext(posixpath.basename(own[-1].path))[0] for key, own in slides.items()}
    uses = collections.Counter(stem.lower() for stem in stems.values())
    names = {key: stem if uses[stem.lower()] == 1 else f"{stem}-{key[:8]}" for key, stem in stems.items()}
    return {f"{names[key]}.geojson": own for key, own in slides.items()}
