"""New thresholds for a trained model, from new normal images."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from offnorm.base import progress
from offnorm.calibration import observed, passes
from offnorm.config.scoring import ThresholdSettings
from offnorm.export.saved_model import building
from offnorm.export.saved_model.model import Model
from offnorm.export.saved_model.parts import Parts
from offnorm.reconstructors.descriptors import SUMMARY
from offnorm.runtime.datasets.entries import Entry
from offnorm.runtime.model import card, judge
from offnorm.runtime.model.thresholds import Thresholds
from offnorm.updating import blinding, normals, screening, suspects, twinning
from offnorm.updating.inspecting import Inspector

SUSPICIOUSLY_LOW = 0.05  # new images whose median lies below this share of the old ones are hardly new
SCREENED_IMAGES = 40
FOR_A_NEW_CONDITION = "For a new light, focus or camera position, run `offnorm adapt` or train again."


def recalibrate(model: Model, paths: Sequence[str | Entry], settings: ThresholdSettings, out: str) -> Thresholds:
    """Writes a copy whose scores are the same, and whose verdicts, p-values and drift reference are new."""
    entries = [path if isinstance(path, Entry) else Entry(path, path) for path in paths]
    before = model.card.thresholds
    images = normals.read(entries, model.card, card.Seen.by(model.folder), "Recalibration")
    sieve = normals.Sieve(images, model.card.properties, FOR_A_NEW_CONDITION)
    results = _results(model, sieve)
    if results[sieve.kept[0].digest].descriptors:  # without them, neither twins nor a new condition can be found
        parts = Parts.of(model)
        reconstructing = passes.Reconstructing(parts.trained, parts.distribution.lesson)
        _screen(parts, reconstructing, results, sieve)
        _group(parts, reconstructing, results, sieve)
    kept = [dataclasses.replace(results[one.digest], block=one.entry.group or one.digest) for one in sieve.kept]
    normal = observed.Observed(kept, grouped=any(image.entry.group for image in sieve.kept), left_out=sieve.left_out)
    if np.median(normal.normal) < np.quantile(before.scores, SUSPICIOUSLY_LOW):
        progress.warn(
            "These images score far lower than normal ones did in training. If they are the training images, or "
            "copies of them, the new threshold is too low: use images that the model has never seen."
        )
    chosen = normals.thresholds_from(normal, settings, before)

    canvases = [
        blinding.Canvas(image.encoded, one.product) for image, one in zip(sieve.kept, normal.images, strict=True)
    ]
    remedy = f"Check that all the images are good. {FOR_A_NEW_CONDITION}"
    old = Inspector.of_model(model)
    effect = blinding.check(old, old._replace(thresholds=chosen), canvases, remedy)
    chosen.sensitivity = effect.after
    sieve.tell()
    progress.say(effect.describe())

    record = observed.record_of(normal.images, list(chosen.products))
    building.export_recalibrated(model, chosen, normals.drift_reference(sieve.kept), record, out)
    return chosen


def _results(model: Model, sieve: normals.Sieve) -> dict[str, observed.NormalImage]:
    """By digest, for the images that `sieve` keeps once it has seen their scores."""
    images, normal, problems = sieve.kept, observed.Observed(), []
    for done, found in enumerate(model.stream(image.entry.path for image in images), 1):
        progress.advance("scoring", done, len(images))
        problems.append(found.error or (normals.UNKNOWN_PRODUCT if found.product == "" else ""))
        if not problems[-1]:
            assert found.score is not None and found.anomaly_map is not None
            normal.add(found.score, found.anomaly_map, product=found.product or "", descriptors=found.descriptors)
    sieve.leave_out_each(images, problems)

    scored, products = sieve.kept, [image.product for image in normal.images]
    sieve.leave_out(scored, suspects.among_peers(normal.normal, products, model.card.thresholds), normals.STANDS_OUT)
    return {image.digest: one for image, one in zip(scored, normal.images, strict=True) if sieve.keeps(image)}


def _screen(
    parts: Parts, reconstructing: passes.Reconstructing, results: dict[str, observed.NormalImage], sieve: normals.Sieve
) -> None:
    """Where a codebook rejects most images of a product, they show a new condition or are all bad."""

    def is_rejected(one: observed.NormalImage) -> bool:
        return judge.is_rejected(parts.thresholds, one.score, one.product or None)

    by_product = observed.Observed(list(results.values())).by_product().values()
    if parts.trained.adaptable and any(np.mean(list(map(is_rejected, own.images))) > 0.5 for own in by_product):
        sample = sieve.kept[:SCREENED_IMAGES]
        found = normals.errors_of_each(sample, reconstructing)
        screening.leave_out_novel(sample, found, [results[image.digest].product for image in sample], parts, sieve)


def _group(
    parts: Parts, reconstructing: passes.Reconstructing, results: dict[str, observed.NormalImage], sieve: normals.Sieve
) -> None:
    kept = [results[image.digest] for image in sieve.kept]
    summaries, products = np.stack([one.descriptors[SUMMARY] for one in kept]), [one.product for one in kept]
    sieve.update(twinning.grouped(sieve.kept, summaries, products, reconstructing, parts.trained.frame))
