"""Many slides on Beam. One that fails spoils no other, and one that is finished is not done again."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import apache_beam as beam

import offnorm
from offnorm.base import digests, files, plugins, progress, text
from offnorm.base.errors import OffnormError, UnreadableError
from offnorm.config.slides import SlideSettings
from offnorm.data import listing, parallel
from offnorm.runtime.images import discovery
from offnorm.runtime.model import card
from offnorm.slides.outlining import results, steps
from offnorm.slides.outlining.results import SlideResult
from offnorm.slides.reading import annotations, opening, storage

TABLE = "slides.csv"
COLUMNS = ("slide", "score", "p_value", "is_anomaly", "regions", "outlined_share", "error")
NORMAL = "normal-slides"
METHOD_VERSION = 4  # raise it when the same inputs give other results, so that earlier work is not reused


@dataclasses.dataclass(frozen=True)
class SlideRequest:
    """What to do with every slide. `annotations` is a file, or a folder of files named after the slides."""

    model: str
    out: str
    settings: SlideSettings
    annotations: str | None = None


def expand(paths: Sequence[str]) -> list[str]:
    """Folders become their slides. A file that is missing stays, to get its row."""
    found: list[str] = []
    for path in map(files.absolute, paths):
        inside = discovery.visible_files(path) if files.is_folder(path) else []
        # Beside real slides, small images are thumbnails or masks.
        slides = [file for file in inside if discovery.is_slide(file) or opening.is_pyramid(file)]
        slides = slides or [file for file in inside if discovery.is_image(file)]
        if files.is_folder(path) and not slides:
            raise OffnormError(f"{path} holds no slides or images. Name slides, or a folder of them.")
        found += slides or [path]
    return opening.one_per_slide(list(dict.fromkeys(found)))


def folder_names(slides: Sequence[str]) -> list[str]:
    """Each slide's stem, numbered where it is taken."""
    taken, names = {NORMAL, TABLE}, []
    for slide in slides:
        stem = annotations.stem(slide).lstrip(".") or "slide"
        candidates = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        name = next(name for name in candidates if name.lower() not in taken)
        names.append(name)
        taken.add(name.lower())
    return names


def run(
    request: SlideRequest, slides: Sequence[str], beam_args: Sequence[str] = ()
) -> tuple[list[SlideResult], list[str]]:
    """The finished slides' results, and a message for each that failed."""
    model = card.find(request.model)
    described = card.Card.load(model)
    _check(request, described, len(slides))
    tasks = _tasks(request, model, slides, request.out, request.annotations)
    normal = []
    if request.settings.normal_slides:
        normal = _tasks(request, model, expand([request.settings.normal_slides]), files.join(request.out, NORMAL), None)
    _do_pending(normal + tasks, request.out, beam_args)

    done = {task.folder: SlideResult.load(task.folder) for task in normal + tasks if _finished(task)}
    problems = {
        task.folder: done[task.folder].problem if task.folder in done else _failure(task) for task in normal + tasks
    }
    references = [done[task.folder] for task in normal if not problems[task.folder]]
    normal_scores = [result.score for result in references if result.score is not None]
    finished = [task for task in tasks if task.folder in done]
    for task in finished:
        result = done[task.folder]
        result.calibrate(normal_scores, described.thresholds.settings.false_alarm_rate)
        results.write_report(result, task.folder)
        result.save(task.folder)
    rows = [_row(task.slide, done.get(task.folder), problems[task.folder]) for task in tasks]
    files.write(files.join(request.out, TABLE), text.csv_text([COLUMNS, *rows]))
    failures = [
        f"Cannot use {task.slide}: {problems[task.folder]}." for task in normal + tasks if problems[task.folder]
    ]
    return [done[task.folder] for task in finished], failures


def _do_pending(tasks: list[steps.Task], out: str, beam_args: Sequence[str]) -> None:
    pending = []
    for task in tasks:
        if _finished(task):
            files.remove(files.join(task.folder, steps.PARTS))  # a kill just after the result leaves them
        else:
            pending.append(task)
    if earlier := len(tasks) - len(pending):
        progress.say(f"{text.count(earlier, 'slide')} finished earlier, and will not be done again.")
    if not pending:
        return
    files.remove(files.join(out, TABLE))  # it describes results that are about to be replaced
    # In one process, a slide at a time delivers results sooner. Elsewhere, starting workers costs too much for that.
    for group in [pending] if beam_args else [[task] for task in pending]:
        try:
            _run_on_beam(group, beam_args)
        except RuntimeError as error:
            if str(error).startswith("KeyboardInterrupt"):  # as Beam wraps it
                raise KeyboardInterrupt from error
            raise


def _row(slide: str, result: SlideResult | None, problem: str) -> Sequence[object]:
    if result is None:
        return text.printable(slide), "", "", "true", "", "", problem
    verdict = "" if result.is_anomaly is None else str(result.is_anomaly).lower()
    figures = (result.score, result.p_value, verdict, result.regions, result.outlined_share)
    return text.printable(slide), *figures, result.uninspected


def _check(request: SlideRequest, model: card.Card, slides: int) -> None:
    settings = request.settings
    if model.frame.levels.scale:
        raise OffnormError(
            "This model was trained on measurements, and slides are read with 8 bits. Use `offnorm predict`."
        )
    for layer in {"reconstruction", "error"} & set(settings.layers) - set(model.outputs):
        raise OffnormError(
            f"layers: this model does not give its {layer}. Train it with --set export.outputs=[{layer}]."
        )
    for name, path in (("--annotations", request.annotations), ("normal_slides:", settings.normal_slides)):
        if path and not files.exists(path):
            raise OffnormError(f"{name} {path} does not exist. Correct the path.")
    if request.annotations and slides > 1 and not files.is_folder(request.annotations):
        raise OffnormError(
            "--annotations is one file, for several slides. Name a folder of files named after the slides."
        )
    if settings.hook:
        plugins.import_object(settings.hook, "hook")
    if not (model.frame.mpp or settings.model_mpp):
        progress.say(
            "The model was trained on plain tiles, so slides are read pixel for pixel. To resample, set model_mpp."
        )


def _tasks(
    request: SlideRequest, model: str, slides: Sequence[str], out: str, annotated: str | None
) -> list[steps.Task]:
    tasks, model_id = [], card.Card.load(model).id
    for slide, name in zip(slides, folder_names(slides), strict=True):
        own = annotations.for_slide(files.absolute(annotated), slide) if annotated else None
        if annotated and not own:
            progress.warn(f"{annotated} has no file named after {slide}, which therefore gets no metrics.")
        inputs = (slide, storage.stamps(slide), model_id, listing.fingerprint_files([own]))
        versions = (offnorm.__version__, METHOD_VERSION, steps.RUN_TILES)
        key = digests.key_of(repr((inputs, versions)), request.settings.model_dump_json(exclude={"normal_slides"}))
        tasks.append(steps.Task(slide, files.join(out, name), model, request.settings, own, key))
    return tasks


def _finished(task: steps.Task) -> bool:
    return SlideResult.is_in(task.folder) and SlideResult.load(task.folder).key == task.key


def _failure(task: steps.Task) -> str:
    return files.read(task.part("failure")).decode()


def _attempt(task: steps.Task, step: Callable[..., Any], *arguments: Any) -> Any:
    """A failure is left in a file, where the slide's later steps and the driver find it, wherever they run."""
    if files.exists(task.part("failure")):
        return None
    try:
        return step(*arguments)
    except UnreadableError as error:
        files.write(task.part("failure"), str(error))
        return None


def _plan(task: steps.Task) -> Iterator[steps.Run]:
    files.remove(task.part("failure"))
    yield from _attempt(task, steps.plan, task) or ()


def _score(run: steps.Run) -> tuple[str, Any]:
    _attempt(run.task, steps.score, run)
    return run.task.folder, (run.task, run.total)


def _finish(group: tuple[str, Any]) -> None:
    task, runs = next(iter(group[1]))
    _attempt(task, steps.finish, task, runs)


def _run_on_beam(tasks: list[steps.Task], beam_args: Sequence[str]) -> None:
    with parallel.pipeline(beam_args) as pipeline:
        _ = (
            pipeline
            | "List" >> beam.Create(tasks, reshuffle=False)
            | "SpreadSlides" >> parallel.Spread(lambda task: task.folder)
            | "FindTissue" >> beam.FlatMap(_plan)
            | "SpreadTiles" >> parallel.Spread(lambda run: f"{run.task.folder}/{run.number}")
            | "ScoreTiles" >> beam.Map(_score)
            | "GatherSlide" >> beam.GroupByKey()
            | "Outline" >> beam.Map(_finish)
        )
