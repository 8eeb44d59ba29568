"""Scoring many files into `predictions.csv`, `regions.csv`, maps and overlays. Both runtimes do it here."""

import concurrent.futures
import dataclasses
import glob
import itertools
from collections.abc import Callable, Iterable, Sequence

from ...base import digests, files, progress, text
from ...base.errors import OffnormError
from ...base.version import VERSION
from ..datasets import locating, manifest
from ..images import discovery, reading
from ..images.picture import Picture
from ..model import card
from ..model.base import BaseModel
from ..model.options import Options
from ..model.prediction import Prediction
from . import picture_files, saved_rows, tables
from .picture_files import MAPS, OVERLAYS
from .saved_rows import Part, SavedRow
from .tables import Scored

UNIT = 64  # images whose rows are saved together, and that one Beam worker gets at a time
COMPARED_IMAGES = 5000  # about the most whose properties are compared with the training images'


@dataclasses.dataclass(frozen=True)
class Request:
    """What to do with every image of a batch."""

    model: str
    out: str
    maps: bool = False
    overlays: bool = False
    options: Options = dataclasses.field(default_factory=Options)

    @property
    def names(self) -> list[str]:
        """What is written in `out`."""
        return [tables.PREDICTIONS, tables.REGIONS, *[MAPS] * self.maps, *[OVERLAYS] * self.overlays]

    def pictures(self, index: int, path: str) -> list[str]:
        """The files that are written for one image."""
        wanted = ((picture_files.map_file, self.maps), (picture_files.overlay_file, self.overlays))
        return [files.join(self.out, file(index, path)) for file, is_wanted in wanted if is_wanted]


@dataclasses.dataclass(frozen=True)
class Outcome:
    """A finished batch. `failures` names each image that has an error, with the reason. `flagged` counts the others."""

    images: int
    flagged: int
    failures: list[str]
    warnings: list[str]

    def tell(self, out: str, fail: Callable[[str], None]) -> int:
        """Sum the batch up for the user. Returns the exit status, which is 1 if any image has an error."""
        scored = text.count(self.images - len(self.failures), "image")
        progress.say(f"Flagged {self.flagged:,} of {scored}: {files.join(out, tables.PREDICTIONS)}")
        for warning in self.warnings:
            progress.warn(warning)
        if self.failures:
            named = text.some(self.failures, 5)
            fail(f"error: Could not inspect {named}. Such files count as anomalies. Check or replace them.")
        return int(bool(self.failures))


@dataclasses.dataclass(frozen=True)
class Unit:
    """Those images of one part that are still to be scored."""

    part: Part
    paths: dict[int, str]  # by their place in the batch


def expand(paths: Sequence[str]) -> list[str]:
    """Folders and manifests become their images. A file that is missing stays, to get its row."""
    found: list[str] = []
    for path in (match for given in paths for match in _matches(files.with_slashes(given))):
        if files.is_folder(path):
            inside = [file for file in discovery.visible_files(path) if discovery.is_image(file)]
            if not inside:
                raise OffnormError(
                    f"{path} holds no images. Name images or a folder of them; for slides, use `offnorm slide`."
                )
            found += inside
        elif discovery.suffix(path) in (".csv", ".tsv", ".jsonl", ".ndjson") and files.exists(path):
            found += [entry.path for entry in manifest.read_manifest(path, labelled=False, to_score=True)]
        else:
            found.append(path)
    return list(dict.fromkeys(found))


def _matches(path: str) -> list[str]:
    """Windows' shells leave `*.png` to the program. No name there has a `*`."""
    found = glob.glob(path.replace("[", "[[]")) if files.ON_WINDOWS and "*" in path else []
    return sorted(map(files.with_slashes, found)) or [path]


def write_pictures(
    request: Request, model: BaseModel, index: int, found: Prediction, picture: Picture | None = None
) -> Scored:
    """Writes one image's map and overlay, as far as they are wanted, and returns its rows."""
    assert found.path is not None
    map_file = picture_files.map_file(index, found.path) if request.maps else ""
    scored = Scored.for_result(found.path, found, map_file)
    if found.anomaly_map is None or found.size is None:
        return scored
    if request.maps:
        picture_files.write_map(files.join(request.out, map_file), found.anomaly_map, found.size)
    if request.overlays:
        overlay = picture_files.overlay_png(picture or reading.read(found.path), *model.judge.outlined(found))
        files.write(files.join(request.out, picture_files.overlay_file(index, found.path)), overlay)
    return scored


def score_files(
    request: Request,
    model_card: card.Card,
    paths: Sequence[str],
    score_units: Callable[[Sequence[Unit], int], None],
    describe_drift: Callable[[Sequence[Scored]], str],
) -> Outcome:
    """Write both tables, going on from what an interrupted batch saved in `request.out`.

    `score_units` sees to it that `score_and_save` gets the units, and is told how many images are done already.
    `describe_drift` words a warning about a sample of the results, or returns nothing.
    """
    units = _units_to_score(request, model_card.id, paths)
    done = len(paths) - sum(len(unit.paths) for unit in units)
    if done:
        progress.say(f"Going on after {text.count(done, 'image')} scored earlier.")
    if units:
        score_units(units, done)
    for folder, wanted in ((MAPS, request.maps), (OVERLAYS, request.overlays)):
        if wanted:
            picture_files.remove_others(files.join(request.out, folder), paths)
    outcome = _write_tables(request, model_card, len(paths), describe_drift)
    saved_rows.remove_all(request.out)
    return outcome


def _key(request: Request, model_id: str, path: str) -> str:
    """Changes with the model, the options and the file."""
    try:
        size_and_time = files.stat(path)
    except OSError:  # reported when it is read
        size_and_time = None
    options = (VERSION, tables.REGION_COLUMNS, model_id, request.maps, request.overlays, request.options)
    return digests.key_of(ascii((options, path, files.absolute(path), size_and_time)))


def _units_to_score(request: Request, model_id: str, paths: Sequence[str]) -> list[Unit]:
    """Also deletes the saved rows that no longer hold, before their pictures are overwritten."""

    def holds(index: int, row: SavedRow) -> bool:
        # A file that could not be read is tried again.
        if index >= len(paths) or row.scored.error or isinstance(paths[index], locating.Unfound):
            return False
        unchanged = row.key == _key(request, model_id, paths[index])
        return unchanged and all(map(files.exists, request.pictures(index, paths[index])))

    def unit_at(start: int) -> Unit:
        part = Part(request.out, start)
        saved = part.load() if resuming else {}
        kept = {index: row for index, row in saved.items() if holds(index, row)}
        if len(kept) < len(saved):
            part.save(kept)
        places = range(start, min(start + UNIT, len(paths)))
        return Unit(part, {index: paths[index] for index in places if index not in kept})

    resuming = files.exists(files.join(request.out, saved_rows.FOLDER))
    with concurrent.futures.ThreadPoolExecutor(16) as pool:  # a bucket takes long to answer for each file
        return [unit for unit in pool.map(unit_at, range(0, len(paths), UNIT)) if unit.paths]


def score_and_save(request: Request, model: BaseModel, units: Sequence[Unit], done: int = 0) -> None:
    """Score the units' images, write their pictures and save their rows. The progress bar starts at `done`."""
    total = done + sum(len(unit.paths) for unit in units)
    if request.maps or request.overlays:  # an earlier batch's tables must not point at these pictures
        tables.remove(request.out)
    # One stream for all units keeps the model busy. Each key is taken just before its file is read.
    keyed = ((path, _key(request, model.card.id, path)) for unit in units for path in unit.paths.values())
    for_keys, for_model = itertools.tee(keyed)
    results = zip((key for _, key in for_keys), model.results(path for path, _ in for_model), strict=True)
    for unit in units:
        rows = unit.part.load()
        try:
            for index, (key, found) in zip(unit.paths, results, strict=False):
                if isinstance(path := unit.paths[index], locating.Unfound):
                    found = model.judge.rejected(Prediction(path, error=path.reason))
                rows[index] = SavedRow(key, write_pictures(request, model, index, found))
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


def _write_tables(
    request: Request, model_card: card.Card, count: int, describe_drift: Callable[[Sequence[Scored]], str]
) -> Outcome:
    flagged, failures, notes, sample = 0, [], [], []
    every, with_answers = 1 + count // COMPARED_IMAGES, request.options.check_rate is not None
    with tables.writing(
        request.out, bool(model_card.thresholds.products), with_answers, bool(model_card.frame.part)
    ) as add:
        for number, scored in enumerate(_saved(request.out, count), 1):
            add(scored)
            if scored.error:
                failures.append(f"{scored.path} ({scored.error})")
            else:
                flagged += scored.is_flagged
            if scored.note:
                notes.append(f"{scored.path}: {scored.note}")
            if scored.properties and number % every == 0:
                sample.append(scored)
    warnings = [f"{text.some(notes)}. Each note is in its image's row."] if notes else []
    if drifted := describe_drift(sample):
        warnings.append(drifted)
    return Outcome(count, flagged, failures, warnings)
