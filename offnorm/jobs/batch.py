"""Scoring many files into `predictions.csv`, `regions.csv`, maps and overlays, here or on Beam."""

import concurrent.futures
import dataclasses
import functools
import itertools
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

import offnorm
from offnorm.base import digests, files, progress, text
from offnorm.base.errors import OffnormError
from offnorm.evaluation import drift
from offnorm.jobs import saved_rows
from offnorm.jobs.saved_rows import Part, SavedRow
from offnorm.runtime import card, discovery, manifest, picture_files, tables
from offnorm.runtime.picture_files import MAPS, OVERLAYS, picture_name  # noqa: F401  (public here in release 0.1.0)
from offnorm.runtime.tables import PREDICTIONS, REGIONS, Scored  # noqa: F401

if TYPE_CHECKING:
    from offnorm.serving.model import Model, Prediction

UNIT = 64  # images whose rows are saved together, and that one Beam worker gets at a time
DRIFT_IMAGES = 5000  # about the most whose properties are compared with the training images'
_LOADING = threading.Lock()


@dataclasses.dataclass(frozen=True)
class Request:
    """What to do with every image of a batch."""

    model: str
    out: str
    maps: bool = False
    overlays: bool = False

    def pictures(self, index: int, path: str) -> list[str]:
        """The files that are written for one image."""
        wanted = ((picture_files.map_file, self.maps), (picture_files.overlay_file, self.overlays))
        return [files.join(self.out, file(index, path)) for file, is_wanted in wanted if is_wanted]


@dataclasses.dataclass(frozen=True)
class Outcome:
    """A finished batch. `failures` names each image that has no score, with the reason."""

    images: int
    flagged: int
    failures: list[str]
    warnings: list[str]


@dataclasses.dataclass(frozen=True)
class _Unit:
    """Those images of one part that are still to be scored."""

    part: Part
    paths: dict[int, str]  # by their place in the batch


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


def score_each(request: Request, first: int, paths: Sequence[str]) -> Iterator[Scored]:
    """Each image's rows. Writes the maps and overlays, numbered from `first`, as it goes, and saves nothing else."""
    model = shared_model(request.model)
    for index, found in enumerate(model.stream(paths), first):
        yield _write_pictures(request, model, index, found)


def _write_pictures(request: Request, model: "Model", index: int, found: "Prediction") -> Scored:
    assert found.path is not None
    if found.score is None or found.p_value is None or found.anomaly_map is None or found.size is None:
        return Scored.failed(found.path, str(found.error))
    if np.isnan(found.score) or np.isnan(found.anomaly_map).any():
        return Scored.failed(found.path, tables.NOT_A_NUMBER)
    map_file = picture_files.map_file(index, found.path) if request.maps else ""
    if request.maps:
        picture_files.write_map(files.join(request.out, map_file), found.anomaly_map, found.size)
    if request.overlays:
        target = files.join(request.out, picture_files.overlay_file(index, found.path))
        picture_files.write_overlay(
            target, found.path, found.anomaly_map, model.card.thresholds.of(found.product).pixel
        )
    verdict = bool(found.is_anomaly)
    return Scored.of(
        found.path,
        found.score,
        found.p_value,
        verdict,
        found.regions,
        map_file,
        found.properties,
        found.note,
        found.product,
    )


def score_files(request: Request, paths: Sequence[str], beam_args: Sequence[str] | None = None) -> Outcome:
    """Write both tables, going on from what an interrupted batch saved in `request.out`.

    With `beam_args` of None, the work is done in this process and without Beam.
    """
    request = dataclasses.replace(request, model=card.find(request.model))
    model_card = card.Card.load(request.model)
    units = _units_to_score(request, model_card.id, paths)
    done = len(paths) - sum(len(unit.paths) for unit in units)
    if done:
        progress.say(f"Going on after {text.count(done, 'image')} scored earlier.")
    if beam_args is not None:
        from offnorm.data import parallel

        parallel.for_each(functools.partial(_score_on_worker, request), units, beam_args, "Score")
    elif units:
        _score_and_save(request, units, done, len(paths))
    for folder, wanted in ((MAPS, request.maps), (OVERLAYS, request.overlays)):
        if wanted:
            picture_files.remove_others(files.join(request.out, folder), paths)
    outcome = _write_tables(request.out, model_card, len(paths))
    saved_rows.remove_all(request.out)
    return outcome


def _key(request: Request, model_id: str, path: str) -> str:
    """Changes with the model, the options and the file."""
    try:
        size_and_time = files.stat(path)
    except OSError:  # reported when it is read
        size_and_time = None
    options = (offnorm.__version__, model_id, request.maps, request.overlays)
    return digests.key_of(ascii((options, path, files.absolute(path), size_and_time)))


def _units_to_score(request: Request, model_id: str, paths: Sequence[str]) -> list[_Unit]:
    """Also deletes the saved rows that no longer hold, before their pictures are overwritten."""

    def holds(index: int, row: SavedRow) -> bool:
        if index >= len(paths) or row.scored.error:  # a file that could not be read is tried again
            return False
        unchanged = row.key == _key(request, model_id, paths[index])
        return unchanged and all(map(files.exists, request.pictures(index, paths[index])))

    def unit_at(start: int) -> _Unit:
        part = Part(request.out, start)
        saved = part.load() if resuming else {}
        kept = {index: row for index, row in saved.items() if holds(index, row)}
        if len(kept) < len(saved):
            part.save(kept)
        places = range(start, min(start + UNIT, len(paths)))
        return _Unit(part, {index: paths[index] for index in places if index not in kept})

    resuming = files.exists(files.join(request.out, saved_rows.FOLDER))
    with concurrent.futures.ThreadPoolExecutor(16) as pool:  # a bucket takes long to answer for each file
        return [unit for unit in pool.map(unit_at, range(0, len(paths), UNIT)) if unit.paths]


def _score_on_worker(request: Request, unit: _Unit) -> None:
    _score_and_save(request, [unit], 0, len(unit.paths))


def _score_and_save(request: Request, units: Sequence[_Unit], done: int, total: int) -> None:
    model = shared_model(request.model)
    if request.maps or request.overlays:  # an earlier batch's tables must not point at these pictures
        tables.remove(request.out)
    # One stream for all units keeps the model busy. Each key is taken just before its file is read.
    keyed = ((path, _key(request, model.card.id, path)) for unit in units for path in unit.paths.values())
    for_keys, for_model = itertools.tee(keyed)
    results = zip((key for _, key in for_keys), model.stream(path for path, _ in for_model), strict=True)
    for unit in units:
        rows = unit.part.load()
        try:
            for index, (key, found) in zip(unit.paths, results, strict=False):
                rows[index] = SavedRow(key, _write_pictures(request, model, index, found))
                done += 1
                progress.advance("scoring", done, total)
        finally:  # after Ctrl-C too
            unit.part.save(rows)


def _saved(out: str, count: int) -> Iterable[Scored]:
    for start in range(0, count, UNIT):
        rows = Part(out, start).load()
        for index in range(start, min(start + UNIT, count)):
            if index not in rows:
                raise OffnormError(
                    f"Some workers' results did not reach {out}. Name an --out that all workers share, and run again."
                )
            yield rows[index].scored


def _write_tables(out: str, model_card: card.Card, count: int) -> Outcome:
    flagged, failures, notes, properties = 0, [], [], []
    every = 1 + count // DRIFT_IMAGES
    with tables.writing(out, bool(model_card.thresholds.products)) as add:
        for number, scored in enumerate(_saved(out, count), 1):
            add(scored)
            flagged += scored.is_flagged
            if scored.error:
                failures.append(f"{scored.path} ({scored.error})")
            if scored.note:
                notes.append(scored.note)
            if scored.properties and number % every == 0:
                properties.append(scored.properties)
    warnings = [f"{text.some(notes)}."] if notes else []
    if drifted := drift.describe(model_card.properties, properties):
        warnings.append(drifted)
    return Outcome(count, flagged, failures, warnings)
