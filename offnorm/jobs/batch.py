"""Scoring many files into `predictions.csv`, `regions.csv`, maps and overlays, here or on Beam."""

import dataclasses
import functools
import io
import posixpath
import re
import threading
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from offnorm.base import files, progress, text
from offnorm.base.errors import OffnormError
from offnorm.evaluation import drift
from offnorm.runtime import card, discovery, manifest, masks, overlays, reading
from offnorm.runtime.tables import PREDICTIONS, REGIONS

if TYPE_CHECKING:
    from offnorm.serving.model import Model

MAPS, OVERLAYS = "maps", "overlays"
UNIT = 64
MAP_SIDE = 512  # a map has the image's own size up to this, and its shape beyond
OVERLAY_SIDE = 1600
_LOADING = threading.Lock()


@dataclasses.dataclass(frozen=True)
class Request:
    model: str
    out: str
    maps: bool = False
    overlays: bool = False


@dataclasses.dataclass(frozen=True)
class Scored:
    row: list[Any]
    regions: list[list[Any]]
    properties: dict[str, float]
    note: str


@dataclasses.dataclass(frozen=True)
class Outcome:
    images: int
    flagged: int
    failures: list[str]
    warnings: list[str]


def expand(paths: Sequence[str]) -> list[str]:
    """Folders and manifests become their images. A file that is missing stays, to get its row."""
    found: list[str] = []
    for path in paths:
        if files.is_folder(path):
            inside = [file for file in discovery.visible_files(path) if discovery.is_image(file)]
            if not inside:
                raise OffnormError(
                    f"{path} holds no images. Name images or a folder of them; for slides, use `offnorm slide`."
                )
            found += inside
        elif discovery.suffix(path) in (".csv", ".tsv", ".jsonl", ".ndjson") and files.exists(path):
            found += [entry.path for entry in manifest.read_manifest(path, labelled=False)]
        else:
            found.append(path)
    return list(dict.fromkeys(found))


@functools.lru_cache(maxsize=1)
def _loaded(folder: str, _model_id: str) -> "Model":
    from offnorm.serving.model import Model

    return Model(folder)


def shared_model(location: str) -> "Model":
    """Loaded once in each process, however many units of work it gets."""
    folder = card.find(location)
    with _LOADING:
        return _loaded(folder, card.Card.load(folder).id)


def picture_name(index: int, path: str) -> str:
    """Numbered, since images in different folders share names."""
    stem = re.sub(r"[^\w.-]+", "_", text.printable(posixpath.splitext(posixpath.basename(path))[0]))
    return f"{index:06d}-{stem[:50]}"


def score_each(request: Request, first: int, paths: Sequence[str]) -> Iterator[Scored]:
    """Writes the maps and overlays, numbered from `first`, as it goes."""
    model = shared_model(request.model)
    for index, found in enumerate(model.stream(paths), first):
        assert found.path is not None
        # `./` keeps a spreadsheet from reading the path as a formula, and keeps it a path.
        shown = text.printable(re.sub(r"^(?=[=+\-@\t\r])", "./", found.path))
        if found.anomaly_map is None or found.size is None:
            yield Scored([shown, "", "", "", "", found.error], [], {}, "")
            continue
        name, map_path = picture_name(index, found.path), ""
        if request.maps:
            map_path = f"{MAPS}/{name}.npy"
            scale = min(1, max(MAP_SIDE, *found.anomaly_map.shape) / max(found.size))
            size = (max(1, round(found.size[0] * scale)), max(1, round(found.size[1] * scale)))
            buffer = io.BytesIO()
            np.save(buffer, masks.resize_map(found.anomaly_map, size))
            files.write(files.join(request.out, map_path), buffer.getvalue())
        if request.overlays:
            buffer = io.BytesIO()
            picture = overlays.draw(
                reading.read(found.path).preview(OVERLAY_SIDE), found.anomaly_map, model.card.thresholds.pixel
            )
            picture.save(buffer, "PNG", compress_level=1)
            files.write(files.join(request.out, OVERLAYS, f"{name}.png"), buffer.getvalue())
        row = [shown, found.score, found.p_value, str(found.is_anomaly).lower(), map_path, ""]
        regions = [[shown, *dataclasses.astuple(region)] for region in found.regions]
        yield Scored(row, regions, found.properties, found.note and f"{shown}: {found.note}")


def _score_on_beam(request: Request, paths: Sequence[str], beam_args: Sequence[str]) -> Iterator[Scored]:
    from offnorm.data import parallel

    parts = files.join(request.out, ".parts")

    def work(unit: tuple[int, Sequence[str]]) -> None:
        files.write_json(
            files.join(parts, f"{unit[0]}.json"), [dataclasses.asdict(found) for found in score_each(request, *unit)]
        )

    starts = range(0, len(paths), UNIT)
    parallel.for_each(work, [(start, paths[start : start + UNIT]) for start in starts], beam_args, "Score")
    for start in starts:
        yield from (Scored(**found) for found in files.read_json(files.join(parts, f"{start}.json")))
    files.remove(parts)


def score_files(request: Request, paths: Sequence[str], beam_args: Sequence[str] | None = None) -> Outcome:
    """With `beam_args` of None, in this process and without Beam."""
    scored = score_each(request, 0, paths) if beam_args is None else _score_on_beam(request, paths, beam_args)
    flagged, failures, notes, properties = 0, [], [], []
    with (
        files.writing(files.join(request.out, PREDICTIONS)) as table,
        files.writing(files.join(request.out, REGIONS)) as regions,
    ):
        table.write(b"path,score,p_value,is_anomaly,map,error\n")
        regions.write(b"path,x,y,width,height,area,peak\n")
        for done, found in enumerate(scored, 1):
            table.write(text.csv_text([found.row]).encode())
            regions.write(text.csv_text(found.regions).encode())
            flagged += found.row[3] == "true"
            failures += [f"{found.row[0]} ({found.row[5]})"] if found.row[5] else []
            notes += [found.note] if found.note else []
            if found.properties and done % (1 + len(paths) // 5000) == 0:
                properties.append(found.properties)
            progress.advance("scoring", done, len(paths))
    warnings = [f"{text.some(notes)}."] if notes else []
    warnings.append(drift.describe(card.Card.load(card.find(request.model)).properties, properties))
    return Outcome(len(paths), flagged, failures, list(filter(None, warnings)))
