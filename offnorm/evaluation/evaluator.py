"""Evaluator's work: score the `eval` split through the SavedModel, measure, compare and report."""

import dataclasses
import itertools
import timeit
from collections.abc import Iterator

import numpy as np

from offnorm.base import files, progress, text
from offnorm.config.scoring import EvaluationSettings
from offnorm.data import records, splitting
from offnorm.evaluation import gallery, mistakes, report, saved_scores, usefulness
from offnorm.evaluation.metrics import Confusion, Curve, PixelHistogram, Ranking, rate_interval
from offnorm.evaluation.mistakes import Tested
from offnorm.evaluation.results import Metrics, limits_checked, objections
from offnorm.export.saved_model.model import Model
from offnorm.runtime.batch import tables
from offnorm.runtime.images import masks
from offnorm.runtime.model import card
from offnorm.runtime.model.prediction import Prediction

GRID = (256, 256)  # maps and masks are compared at this size, as is usual, unless the model works in tiles
TIMED = 3


@dataclasses.dataclass
class Evaluation:
    """The figures, and what the report needs beside them."""

    metrics: Metrics
    images: list[Tested]
    curves: dict[str, Curve]
    gallery: gallery.Gallery
    normal_properties: list[dict[str, float]]


def _cases(examples: records.Examples) -> Iterator[gallery.Case]:
    return (gallery.Case.of(values) for values in examples.values(splitting.EVAL))


def _scored(model: Model, examples: records.Examples, saved: str | None) -> Iterator[tuple[gallery.Case, Prediction]]:
    total = examples.count(splitting.EVAL)
    if saved:
        what, cases = "measuring", _cases(examples)
        predictions = saved_scores.stream(model, lambda: (case.image for case in _cases(examples)), total, saved)
    else:
        what = "scoring"
        cases, fed = itertools.tee(_cases(examples))
        predictions = model.stream(case.image for case in fed)
    for done, pair in enumerate(zip(cases, predictions, strict=True), 1):
        progress.advance(what, done, total)
        yield pair


class _Tally:
    """What the figures need of each image. The maps are only counted, so that memory stays small."""

    def __init__(self, model_card: card.Card) -> None:
        self._thresholds = model_card.thresholds
        self._grid = model_card.frame.scene_map_size if model_card.frame.tiled else GRID
        self.images: list[Tested] = []
        self.normal_properties: list[dict[str, float]] = []
        self.pixels, self.pixel_confusion = PixelHistogram(), Confusion()
        self.gallery = gallery.Gallery()
        self.unscored: list[str] = []

    def add(self, case: gallery.Case, prediction: Prediction) -> None:
        score, anomaly_map, flagged = prediction.score, prediction.anomaly_map, bool(prediction.is_anomaly)
        if score is None or not np.isfinite(score) or anomaly_map is None or np.isnan(anomaly_map).any():
            self.unscored.append(case.path)
            return
        thresholds = self._thresholds.of(prediction.product)
        self.images.append(Tested(case.anomalous, case.kind, score, flagged, prediction.product))
        self.gallery.offer(gallery.Exhibit(case, prediction, thresholds))
        if not case.anomalous:
            self.normal_properties.append(prediction.properties)
        if case.mask or not case.anomalous:
            mask = masks.resize(masks.decode(case.mask), self._grid) if case.anomalous else np.zeros(self._grid, bool)
            values = masks.resize_map(anomaly_map, self._grid)
            self.pixels.add(values, mask)
            self.pixel_confusion += Confusion.of(mask, values > thresholds.pixel)


def measure(model: Model, examples: records.Examples, saved: str | None = None) -> Evaluation:
    """Score the `eval` split and compute its figures. In the folder `saved`, scores outlive an interruption."""
    tally = _Tally(model.card)
    for case, prediction in _scored(model, examples, saved):
        tally.add(case, prediction)
    if tally.unscored:
        progress.warn(f"No figure counts {text.some(tally.unscored)}: {tables.NOT_A_NUMBER}.")
    labels = np.array([image.anomalous for image in tally.images], bool)
    scores = np.array([image.score for image in tally.images], float)
    confusion = Confusion.of(labels, np.array([image.flagged for image in tally.images], bool))
    by_kind = mistakes.by_field([image for image in tally.images if image.anomalous], "kind")
    metrics = Metrics(
        model_id=model.card.id,
        data_digest=examples.summary.digest,
        normal_images=int(np.sum(~labels)),
        anomalous_images=int(labels.sum()),
        unscored_images=len(tally.unscored),
        f1=confusion.f1,
        pixel_f1=tally.pixel_confusion.f1,
        recall=confusion.recall,
        recall_by_kind={kind: (own.bad - own.missed) / own.bad for kind, own in by_kind.items()},
        false_alarm_rate=confusion.false_alarm_rate,
        confusion=confusion,
        image_threshold=model.card.thresholds.image,
        pixel_threshold=model.card.thresholds.pixel,
    )
    curves, pixels = {}, tally.pixels
    if metrics.normal_images:
        metrics.false_alarm_interval = rate_interval(int(confusion.false_positives), metrics.normal_images)
    if metrics.normal_images and metrics.anomalous_images:
        images = Ranking.of(labels, scores)
        metrics.image_auroc, metrics.image_ap = images.auroc, images.average_precision
        curves["image_roc"] = Curve.thinned(images.fpr, images.recall)
        curves["image_pr"] = Curve.thinned(images.recall, np.append(images.precision[0], images.precision))
    if pixels.regions and pixels.normal.any():
        ranking, overlap = pixels.ranking(), pixels.ranking(by_region=True)
        metrics.pixel_auroc, metrics.pixel_ap, metrics.aupro = ranking.auroc, ranking.average_precision, pixels.aupro
        curves["pixel_roc"] = Curve.thinned(ranking.fpr, ranking.recall)
        curves["region_overlap"] = Curve.thinned(overlap.fpr, overlap.recall)
    return Evaluation(metrics, tally.images, curves, tally.gallery, tally.normal_properties)


def _served_auroc(serving_dir: str, examples: records.Examples, own: Metrics) -> float | None:
    """The last blessed model's figure on these same images."""
    folder = card.served(serving_dir) if serving_dir and own.image_auroc is not None else None
    if folder is None:
        return None
    extras = files.join(folder, card.EXTRA)
    if Metrics.is_in(extras) and Metrics.load(extras).data_digest == own.data_digest:
        return Metrics.load(extras).image_auroc
    return measure(Model(folder), examples).metrics.image_auroc


def _seconds_for_one(model: Model, evaluation: Evaluation) -> float | None:
    """From a file's bytes to its result, when it comes alone. The best of a few tries, as the first is slow."""
    shown = [exhibit.case.image for exhibits in evaluation.gallery.sections().values() for exhibit in exhibits]
    return min(timeit.repeat(lambda: model.predict(shown[0]), number=1, repeat=TIMED)) if shown else None


def evaluate(
    model: Model,
    examples: records.Examples,
    limits: EvaluationSettings,
    serving_dir: str,
    background: report.Background,
    out: str,
    saved: str | None = None,
) -> Metrics:
    """Measure the model, judge it by `limits` and the served model, and write its report and metrics to `out`."""
    evaluation = measure(model, examples, saved)
    metrics = evaluation.metrics
    if limits.max_auroc_drop is not None:
        metrics.served_image_auroc = _served_auroc(serving_dir, examples, metrics)
    useless = usefulness.objections(evaluation.images, metrics.image_auroc, model.card.thresholds, limits)
    metrics.objections = objections(metrics, limits) + useless
    metrics.blessed = not metrics.objections
    background.add_test_data(examples.summary, model.card, evaluation.normal_properties)
    background.limits, background.seconds = limits_checked(metrics, limits), _seconds_for_one(model, evaluation)
    page = report.render(model, metrics, evaluation.images, evaluation.curves, evaluation.gallery, background)
    files.remove(files.join(out, Metrics.FILE))  # an earlier model's must never lie beside this report
    files.write(files.join(out, report.FILE), page)
    metrics.save(out)
    return metrics
