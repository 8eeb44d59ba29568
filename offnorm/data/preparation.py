"""DataPrep: a Beam pipeline from listed files to splits. No pixels pass through a shuffle."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import apache_beam as beam

from offnorm.base import files, progress
from offnorm.base.errors import OffnormError
from offnorm.config.by_component import PrepSettings
from offnorm.config.data import DataSettings, RecordSettings, SplitSettings
from offnorm.data import listing, parallel, planning, sources, splitting, staging
from offnorm.data.records import Examples
from offnorm.runtime.datasets.entries import Entry, Listing

SPARE = 1.2  # listed beyond the caps, to make up for unreadable and repeated files
Work = tuple[sources.Unit, DataSettings]


@dataclasses.dataclass(frozen=True)
class Outputs:
    """What one DataPrep writes: the splits, and the same records without their pixels."""

    examples: Examples
    properties: Examples


def holdout_share(found: Listing, settings: SplitSettings) -> float:
    """Normal images are held out only where the data brings none to test on."""
    if not settings.holdout or found.lacks == "nothing":
        return 0.0
    return max(settings.holdout, 0.2) if found.lacks == "normal test images" else settings.holdout


def prepare_training(found: Listing, settings: PrepSettings, out: Outputs, beam_args: Sequence[str] = ()) -> None:
    """The splits of the normal training images."""
    split, data = settings.split, settings.data
    shares = split.shares(settings.cross_fitted)
    quotas = [
        # Without a seed, so that models of different seeds are judged on the same images.
        splitting.Quota(splitting.HOLDOUT, holdout_share(found, split), split.max_eval, -1),
        splitting.Quota(splitting.THRESHOLD, shares.threshold, split.max_threshold, settings.seed),
        splitting.Quota(
            splitting.ERROR_DISTRIBUTION, shares.error_distribution, split.max_error_distribution, settings.seed
        ),
    ]
    quotas = [quota for quota in quotas if quota.share]
    if found.source == "slides":
        from offnorm.data import training_tiles

        slides = training_tiles.with_mpp(data.slides, [entry.path for entry in found.training()])
        data = data.model_copy(update={"slides": slides})
    elif data.slides.include or data.slides.exclude:
        raise OffnormError(
            "data.slides.include and exclude would have no effect, since the data holds no slides. "
            "Set data.kind=slides if these images are slides, or use image.roi."
        )
    mpp = data.slides.mpp if found.source == "slides" else None
    plan = planning.Plan(
        quotas,
        splitting.RECONSTRUCTION,
        split.max_reconstruction,
        data.max_unreadable,
        splitting.MIN_IMAGES,
        mpp=mpp,
        cross_fitted=settings.cross_fitted,
    )
    most = round(SPARE * (split.max_reconstruction + sum(quota.most for quota in quotas)))
    units = sources.units_of(found.source, _sample(found.training(), most))
    _run([(unit, data) for unit in units], lambda entry: not entry.anomalous, most, plan, out, beam_args)
    if scale := out.examples.summary.levels.scale:
        progress.say(scale.describe())
    if settings.part.example:
        from offnorm.data import part_finding

        part_finding.settle(settings.part, out.examples, out.properties)


def prepare_eval(
    found: Listing,
    settings: PrepSettings,
    training: Outputs | None,
    out: Outputs,
    beam_args: Sequence[str] = (),
    seen: Iterable[str] = (),
) -> None:
    """The `eval` split: test images that training has not seen, and the normal ones that it held out.

    Without `training`, `seen` holds the digests of the images that the model was made from.
    """
    split, data = settings.split, settings.data
    entries, held_out = found.testing(), []
    taken = dict.fromkeys(seen, "one that the model was trained on")
    if not settings.supervised and any(entry.role == "test" for entry in entries):
        entries = [entry for entry in entries if entry.role != "validation"]
    if training:
        summary = training.examples.summary
        data = data.model_copy(update={"slides": data.slides.model_copy(update={"mpp": summary.mpp})})
        for name in summary.counts.keys() - {splitting.HOLDOUT}:
            for values in training.properties.values(name):
                taken[_text(values["digest"])] = f"the training image {_text(values['path'])}"
        held_out = [Entry(shard, splitting.HOLDOUT, "test") for shard in training.examples.shards(splitting.HOLDOUT)]
    if found.source == "slides":  # a tumour slide's tiles are not all tumour, so `offnorm slide` judges those
        entries = [entry for entry in entries if not entry.anomalous]
    quotas = [splitting.Quota(splitting.LABELLED, split.labelled, split.max_eval, -1)] if settings.supervised else []
    plan = planning.Plan(quotas, splitting.EVAL, split.max_eval, 1.0, taken=taken)
    most = round(SPARE * split.max_eval * (1 + len(quotas)))
    ours = data.model_copy(update={"records": RecordSettings()})
    units = [(unit, data) for unit in sources.units_of(found.source, _sample(entries, most))]
    units += [(unit, ours) for unit in sources.units_of("records", held_out, "held-")]
    _run(units, lambda entry: entry.anomalous or entry.role != "train", most, plan, out, beam_args)


def prepare(
    location: str, settings: PrepSettings, training: Outputs | None, out: Outputs, beam_args: Sequence[str] = ()
) -> None:
    """The training splits or, given those, the `eval` split."""
    found = listing.list_data(location, settings.data)
    if training:
        prepare_eval(found, settings, training, out, beam_args)
    else:
        listing.require_enough(found, location)
        prepare_training(found, settings, out, beam_args)


def _text(value: Any) -> str:
    return str(value.decode())


def _sample(entries: list[Entry], most: int) -> list[Entry]:
    return sorted(entries, key=lambda entry: (not entry.confirmed, splitting.stable_order(entry.name, 0)))[:most]


def _run(
    work: list[Work],
    wanted: Callable[[Entry], bool],
    most: int,
    plan: planning.Plan,
    out: Outputs,
    beam_args: Sequence[str],
) -> None:
    staged = files.join(out.examples.folder, ".staged")
    # Slides share the cap, but unequal files of records cannot.
    per_slide = max(sources.UNIT_IMAGES, most // max(1, len(work)))

    def divide(item: Any) -> list[Any]:
        unit, settings = item
        return [(part, settings) for part in sources.divide(unit, settings, per_slide)]

    def stage(item: Any) -> tuple[str, list[staging.Row]]:
        unit, settings = item
        return "all", staging.stage(unit, settings, wanted, most, staged)

    def decide(batches: Iterable[list[staging.Row]]) -> list[staging.Route]:
        routes, summary = planning.decide((row for rows in batches for row in rows), plan)
        summary.save(out.examples.folder)
        return routes

    if work:
        images = sum(len(unit.entries) if unit.source == "images" else 500 for unit, _ in work)
        with parallel.pipeline(beam_args, images) as pipeline:
            _ = (
                pipeline
                | "List" >> beam.Create(work, reshuffle=False)
                | "SpreadFiles" >> parallel.Spread(lambda item: item[0].name)
                | "FindTissue" >> beam.FlatMap(divide)
                | "SpreadUnits" >> parallel.Spread(lambda item: item[0].name)
                | "CheckAndDescribe" >> beam.Map(stage).with_output_types(tuple[str, Any])
                | "Gather" >> beam.GroupByKey()
                | "Split" >> beam.FlatMap(lambda group: decide(group[1]))
                | "SpreadRoutes" >> parallel.Spread(lambda route: route.unit)
                | "Write" >> beam.Map(staging.route, staged, out.examples, out.properties)
            )
    else:
        decide([])
    files.remove(staged)
    summary = out.examples.summary
    summary.save(out.properties.folder)
    if summary.failure:
        raise OffnormError(summary.failure)
    for warning in summary.warnings:
        progress.warn(warning)
