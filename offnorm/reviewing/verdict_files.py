"""Verdicts as files for other programs: a manifest for `offnorm train`, and GeoJSON for QuPath."""

import posixpath
from collections.abc import Collection
from typing import Any

from offnorm.base import access, files, text
from offnorm.reviewing import store

MANIFEST, REGIONS = "verdicts.csv", "regions"
COLUMNS = ("path", "label", "kind", "mask", "product", "confirmed")
CONFIRMED = (200, 0, 0)


def manifest(verdicts: Collection[store.Verdict], folder: str) -> str:
    """Its paths are absolute, so that it can be saved anywhere. Good images are marked as confirmed."""
    rows: list[tuple[str, ...]] = [COLUMNS]
    for entry in store.entries_of(verdicts, folder):
        label, confirmed = ("bad", "") if entry.anomalous else ("good", "true")
        rows.append((entry.path, label, entry.kind, entry.mask, entry.image_class, confirmed))
    return text.csv_text(rows)


def confirmed_regions(verdicts: Collection[store.Verdict], slide_key: str) -> dict[str, Any]:
    """One slide's bad regions as annotations, whose class is their kind."""
    features = [
        {
            "type": "Feature",
            "geometry": verdict.details.outline,
            "properties": {
                "objectType": "annotation",
                "classification": {"name": verdict.kind or "Anomaly", "color": CONFIRMED},
            },
        }
        for verdict in verdicts
        if verdict.label == "bad" and verdict.slide_key == slide_key
    ]
    return {"type": "FeatureCollection", "features": features}


def write_all(verdicts: Collection[store.Verdict], folder: str) -> None:
    """The manifest, and a GeoJSON file for each slide that has verdicts."""
    files.write(files.join(folder, MANIFEST), manifest(verdicts, folder), access.PRIVATE)
    slides = {verdict.slide_key: verdict.path for verdict in verdicts if verdict.slide_key}
    stems = {key: posixpath.splitext(posixpath.basename(path))[0] for key, path in slides.items()}
    left_over = set(files.names(files.join(folder, REGIONS)))
    for key, stem in stems.items():
        name = f"{stem}.geojson" if list(stems.values()).count(stem) == 1 else f"{stem}-{key[:8]}.geojson"
        files.write_json(files.join(folder, REGIONS, name), confirmed_regions(verdicts, key), access.PRIVATE)
        left_over.discard(name)
    for name in left_over:
        files.remove(files.join(folder, REGIONS, name))
