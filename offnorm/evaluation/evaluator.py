"""Evaluator's work: score the `eval` split through the SavedModel, measure, compare and report."""

import collections
import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np

from offnorm.base import files, progress
from offnorm.config.scoring import EvaluationSettings
from offnorm.data import records, splitting
from offnorm.evaluation import gallery, report
from offnorm.evaluation.metrics import Confusion, Curve, PixelHistogram, Ranking, rate_interval
from offnorm.evaluation.results import Metrics, objections
from offnorm.runtime import card, masks
from offnorm.serving.model import Model, Prediction

GRID = (256, 256)  # maps and masks are compared at this size, as is usual, unless the model works in tiles


@dataclasses.dataclass
class Evaluation:
    metrics: Metrics
    labels: np.ndarray
    scores: np.ndarray
    curves: dict[str, Curve]
    gallery: gallery.Gallery
    normal_properties: list[dict[str, float]]


def _scored(model: Model, examples: records.Examples) -> Iterator[tuple[gallery.Case, Prediction]]:
    cases = (gallery.Case.of(values) for values in examples.values(splitting.EVAL))
    kept, fed = itertools.tee(cases)
    total = examples.count(splitting.EVAL)
    for done, (case, prediction) in enumerate(zip(kept, model.stream(case.image for case in fed), strict=True), 1):
        progress.advance("scoring", done, total)
        if prediction.error:
            progress.warn(f"Skipped {case.path}: {prediction.error}.")
        else:
            yield case, prediction


def measure(model: Model, examples: records.Examples) -> Evaluation:
    thresholds, frame = model.card.thresholds, model.card.frame
    grid = frame.map_size if frame.tiled else GRID
    pixels, pixel_confusion, shown = PixelHistogram(), Confusion(), gallery.Gallery()
    rows, normal_properties, by_kind = [], [], collections.defaultdict(list)
    for case, prediction in _scored(model, examples):
        assert prediction.anomaly_map is not None
        rows.append((case.anomalous, prediction.score, prediction.is_anomaly))
        shown.offer(case, prediction)
        if case.anomalous:
            by_kind[case.kind].append(bool(prediction.is_anomaly))
        else:
            normal_properties.append(prediction.properties)
        if case.mask or not case.anomalous:
            mask = masks.resize(masks.decode(case.mask), grid) if case.anomalous else np.zeros(grid, bool)
            values = masks.resize_map(prediction.anomaly_map, grid)
            pixels.add(values, mask)
            pixel_confusion += Confusion.of(mask, values > thresholds.pixel)
    table = np.array(rows, float).reshape(-1, 3)
    labels, scores, flags = table[:, 0] > 0, table[:, 1], table[:, 2] > 0
    confusion = Confusion.of(labels, flags)
    metrics = Metrics(
        model_id=model.card.id,
        data_digest=examples.summary.digest,
        normal_images=int(np.sum(~labels)),
        anomalous_images=int(labels.sum()),
        f1=confusion.f1,
        pixel_f1=pixel_confusion.f1,
        recall=confusion.recall,
        recall_by_kind={kind: float(np.mean(found)) for kind, found in sorted(by_kind.items())},
        false_alarm_rate=confusion.false_alarm_rate,
        confusion=confusion,
        image_threshold=thresholds.image,
        pixel_threshold=thresholds.pixel,
    )
    curves = {}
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
    return Evaluation(metrics, labels, scores, curves, shown, normal_properties)


def _served_auroc(serving_dir: str, examples: records.Examples, own: Metrics) -> float | None:
    """The last blessed model's figure on these same images."""
    folder = card.served(serving_dir) if serving_dir and own.image_auroc is not None else None
    if folder is None:
        return None
    extras = files.join(folder, card.EXTRA)
    if Metrics.is_in(extras) and Metrics.load(extras).data_digest == own.data_digest:
        return Metrics.load(extras).image_auroc
    return measure(Model(folder), examples).metrics.image_auroc


def evaluate(
    model: Model,
    examples: records.Examples,
    limits: EvaluationSettings,
    serving_dir: str,
    background: report.Background,
    out: str,
) -> Metrics:
    evaluation = measure(model, examples)
    metrics = evaluation.metrics
    if limits.max_auroc_drop is not None:
        metrics.served_image_auroc = _served_auroc(serving_dir, examples, metrics)
    metrics.objections = objections(metrics, limits)
    metrics.blessed = not metrics.objections
    background.add_test_data(examples.summary, model.card, evaluation.normal_properties)
    page = report.render(
        model.card, metrics, evaluation.labels, evaluation.scores, evaluation.curves, evaluation.gallery, background
    )
    files.write(files.join(out, report.FILE), page)
    metrics.save(out)
    return metrics
