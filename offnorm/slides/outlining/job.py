"""Many slides on Beam. One that fails spoils no other, and one that is finished is not done again."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import apache_beam as beam

import offnorm
from offnorm.base import digests, files, progress, text
from offnorm.base.errors import OffnormError, UnreadableError
from offnorm.config.slides import SlideSettings
from offnorm.data import listing, parallel
from offnorm.runtime.images import discovery
from offnorm.runtime.model import card
from offnorm.slides.outlining import hook, results, steps, table
from offnorm.slides.outlining.results import SlideResult
from offnorm.slides.outlining.table import folder_names
from offnorm.slides.reading import annotations, finding, opening, storage

UNFINISHED = "the job stopped before it was finished; run the command again"
METHOD_VERSION = 6  # raise it when the same inputs give other results, so that earlier work is not reused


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
        slides = finding.slides_among(discovery.visible_files(path)) if files.is_folder(path) else []
        if files.is_folder(path) and not slides:
            raise OffnormError(f"{path} holds no slides or images. Name slides, or a folder of them.")
        found += slides or [path]
    return opening.one_per_slide(list(dict.fromkeys(found)))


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
        of_normal = files.join(request.out, table.NORMAL)
        normal = _tasks(request, model, expand([request.settings.normal_slides]), of_normal, None)
    table.update(request.out, {task.slide: UNFINISHED for task in tasks if not _finished(task)})
    _do_pending(normal + tasks, beam_args)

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
    table.update(request.out, {task.slide: "" if task.folder in done else problems[task.folder] for task in tasks})
    failures = [
        f"Cannot use {task.slide}: {problems[task.folder]}." for task in normal + tasks if problems[task.folder]
    ]
    return [done[task.folder] for task in finished], failures


def _do_pending(tasks: list[steps.Task], beam_args: Sequence[str]) -> None:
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
    # In one process, a slide at a time delivers results sooner. Elsewhere, starting workers costs too much for that.
    for group in [pending] if beam_args else [[task] for task in pending]:
        try:
            _run_on_beam(group, beam_args)
        except RuntimeError as error:
            if str(error).startswith("KeyboardInterrupt"):  # as Beam wraps it
                raise KeyboardInterrupt from error
            raise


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
    if not (model.frame.mpp or settings.model_mpp):
        progress.say(
            "The model was trained on plain tiles, so slides are read pixel for pixel. To resample, set model_mpp."
        )


def _tasks(
    request: SlideRequest, model: str, slides: Sequence[str], out: str, annotated: str | None
) -> list[steps.Task]:
    tasks, model_id = [], card.Card.load(model).id
    hook_code = hook.digest(request.settings.hook) if request.settings.hook else ""
    for slide, name in zip(slides, folder_names(slides, out), strict=True):
        own = annotations.for_slide(files.absolute(annotated), slide) if annotated else None
        if annotated and not own:
            progress.warn(f"{annotated} has no file named after {slide}, which therefore gets no metrics.")
        inputs = (slide, storage.stamps(slide), model_id, listing.fingerprint_files([own]), hook_code)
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
