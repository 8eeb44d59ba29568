"""The work of ErrorDistributionTrainer and ThresholdTrainer."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from typing import ClassVar

import numpy as np
import tensorflow as tf

from offnorm.base import progress
from offnorm.base.errors import OffnormError
from offnorm.calibration import confirming, fitting, observed, passes, sensitivity, threshold_methods
from offnorm.calibration.cases import Case, CrossFitted, held_out
from offnorm.calibration.moments import Moments
from offnorm.calibration.observed import Observed
from offnorm.calibration.products import Recogniser
from offnorm.calibration.threshold_methods import LEAST_OF_A_PRODUCT
from offnorm.config.by_component import CalibrationSettings, ErrorSettings
from offnorm.data import records, splitting
from offnorm.images import geometry
from offnorm.migrations.stored import Stored
from offnorm.reconstructors import known_errors
from offnorm.reconstructors.base import TERM_MAPS
from offnorm.reconstructors.choices import UPRIGHT_WEIGHT, Choices
from offnorm.reconstructors.descriptors import DESCRIPTORS
from offnorm.reconstructors.stored import Trained
from offnorm.runtime.images import masks, properties, reading
from offnorm.runtime.model.frame import Frame
from offnorm.runtime.model.judge import is_rejected
from offnorm.runtime.model.thresholds import Sensitivity, Thresholds
from offnorm.scoring import image_graph
from offnorm.scoring.distribution import Distribution

# Cross-fitted images make up a smaller split to this many. The soft maximum needs more, since it measures tails.
DISTRIBUTION_IMAGES = {"mean": 48, "soft_maximum": 300}
POSITION_IMAGES = 100
UNNAMED = "unnamed"  # the product of images that were given none, among others that were


class Positions(Stored):
    """`properties.position` of some calibration images, for the drift warnings."""

    FILE: ClassVar[str] = "positions.json"

    values: dict[str, list[float]]


def fit_distribution(examples: records.Examples, reconstructor: str, settings: ErrorSettings, out: str) -> None:
    """Store in `out` what the errors of the reconstructor in that folder look like on normal images."""
    reconstructing, chosen = passes.opened(reconstructor), settings.distribution
    trained = reconstructing.trained
    if chosen.diffuse_weight == "auto" and trained.description.distance == "sum":  # otherwise fitting decides
        choices = Choices.load(reconstructor) if Choices.is_in(reconstructor) else Choices()
        chosen = chosen.model_copy(update={"diffuse_weight": choices.diffuse_weight or UPRIGHT_WEIGHT})
    roi = masks.resize(trained.frame.roi.mask, trained.frame.map_size) if trained.frame.roi else None

    # The scale decides how images rank. One odd group would set it, and the error that tells most would count least.
    training = CrossFitted(trained, examples, by_group=False)
    borrowed = _borrowed(training, examples, chosen.combine)
    in_split = _independent(trained, examples, splitting.ERROR_DISTRIBUTION)
    unseen = itertools.islice(held_out(examples, splitting.ERROR_DISTRIBUTION), in_split)
    cases = itertools.chain(unseen, training.cases(0, borrowed))
    count = in_split + borrowed + training.copies(borrowed)
    kept: dict[str, passes.Arrays] = {}
    of_terms: list[Moments] = []

    def on_one_grid() -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        kept_bytes = 0
        for case, found in reconstructing.over(cases, count, known_errors.load(reconstructor)):
            if case.fold is not None and kept_bytes < fitting.KEPT_BYTES:
                kept[case.key] = found
                kept_bytes += found["errors"].nbytes
            if TERM_MAPS in found:
                of_terms.append(Moments.of(found[TERM_MAPS][None]).pooled())
            yield as_a_batch(found, trained.frame)

    description = trained.description
    fitted = fitting.fit(
        on_one_grid(), chosen, description.distance, trained.frame, roi, description.diffuse_parts, description.terms
    )
    if of_terms:
        moments = sum(of_terms[1:], of_terms[0])
        spreads = np.sqrt(np.diag(moments.covariance) + 1e-12)
        fitted.fit.term_maps = list(zip(moments.mean.tolist(), spreads.tolist(), strict=True))
    known_errors.save(kept, out)
    fitted.save(out)


def as_a_batch(found: passes.Arrays, frame: Frame) -> tuple[np.ndarray, np.ndarray | None]:
    """One image's errors on the typical image's grid, and its whole-image errors."""
    grid = image_graph.typical_cells(frame)
    errors = tf.image.resize(found["errors"], grid, "nearest").numpy()  # interpolation would shrink the variance
    return errors[None], found["diffuse"][None] if "diffuse" in found else None


def fit_thresholds(
    examples: records.Examples,
    labelled: records.Examples | None,
    reconstructor: str,
    error_distribution: str,
    settings: CalibrationSettings,
    out: str,
) -> None:
    """Store in `out` the thresholds, and the scores of the normal images that they come from."""
    reconstructing, fitted = passes.opened(reconstructor), Distribution.load(error_distribution)
    trained = reconstructing.trained
    judge = passes.Judge(fitted, trained.frame)
    known = _observe_labelled(labelled, reconstructing, judge) if settings.threshold.method == "supervised" else None

    # Statistics for each position flatter the training images that they were fitted on, so those are passed over.
    training, in_split = CrossFitted(trained, examples), _independent(trained, examples, splitting.THRESHOLD)
    start = _borrowed(training, examples, fitted.fit.rule.combine) if fitted.fit.per_position else 0
    if not in_split:
        start = min(start, len(training) // 2)
    stop = max(start, min(len(training), start + settings.most_images - in_split))

    def cases() -> Iterator[Case]:
        unseen = itertools.islice(held_out(examples, splitting.THRESHOLD), in_split)
        return itertools.chain(unseen, training.cases(start, stop))

    count = in_split + stop - start + training.copies(stop - start)
    spared = known_errors.load(reconstructor) | known_errors.load(error_distribution)
    normal = observe(reconstructing.over(cases(), count, spared), judge)
    normal = _in_groups(normal, examples.summary, trained)
    if trained.description.folds:
        normal.left_out = round(len(trained.description.suspects) * (stop - start) / max(1, len(training)))
    if settings.screened and not normal.grouped:  # a whole group may stand out, and be good
        normal = normal.without_blatant()

    by_product = _products(normal)
    chosen = threshold_methods.choose(settings.threshold, normal, known, list(by_product))
    confirmed = confirming.keep(examples, reconstructing, judge, normal, chosen, out)
    if by_product:
        confirming.recognising(Recogniser.fit([own.images for own in by_product.values()]), confirmed).save(out)
    kept_names = {image.name for image in normal.images}
    originals = (case for case in cases() if case.copy is None and case.name in kept_names)
    sample = list(itertools.islice(originals, POSITION_IMAGES))
    if settings.threshold.paint_defects:
        chosen.sensitivity = _sensitivity(sample, reconstructing, judge, chosen)
        chosen.sensitivity.wanted = settings.smallest_defect
    positions = [properties.position(reading.decode(case.data.numpy())) for case in sample]
    Positions(values={name: [one[name] for one in positions] for name in properties.POSITION_WORDS}).save(out)
    observed.save_record(observed.record_of(normal.images, list(by_product)), out)
    chosen.save(out)


def observe(scored: Iterable[tuple[Case, passes.Arrays]], judge: passes.Judge) -> Observed:
    """The scores and maps of cases whose errors are known."""
    seen = Observed()
    for case, found in scored:
        score, anomaly_map = judge(found)
        seen.add(
            score,
            anomaly_map,
            case.anomalous,
            _on_the_map(case, judge.frame) if case.mask else None,
            name=case.name,
            block=case.block,
            product=case.product or UNNAMED,
            cross_fitted=case.fold is not None,
            is_copy=case.copy is not None,
            descriptors={name: found[name] for name in DESCRIPTORS if name in found},
        )
    return seen


def _on_the_map(case: Case, frame: Frame) -> np.ndarray:
    return masks.resize(geometry.mask_as_seen(masks.decode(case.mask), case.data, frame), frame.map_size)


def _found_groups(trained: Trained) -> bool:
    grouping = trained.description.grouping
    return bool(grouping and grouping.found)


def _independent(trained: Trained, examples: records.Examples, split: str) -> int:
    """How many of a split's images calibrate. It was made before any groups were found, so it holds their members."""
    return 0 if _found_groups(trained) else examples.count(split)


def _borrowed(training: CrossFitted, examples: records.Examples, combine: str) -> int:
    """How many training images help to fit the distribution."""
    return max(0, min(len(training), DISTRIBUTION_IMAGES[combine] - examples.count(splitting.ERROR_DISTRIBUTION)))


def _observe_labelled(
    labelled: records.Examples | None, reconstructing: passes.Reconstructing, judge: passes.Judge
) -> Observed:
    known = Observed()
    if labelled:
        cases = held_out(labelled, splitting.LABELLED)
        known = observe(reconstructing.over(cases, labelled.count(splitting.LABELLED)), judge)
    if not known.anomalous:
        raise OffnormError(
            "threshold.method: supervised needs two or more anomalous images. Add them, or use conformal."
        )
    return known


def _in_groups(normal: Observed, summary: records.Summary, trained: Trained) -> Observed:
    """Groups that were too few to be kept whole say no more about a new group than one would."""
    if _found_groups(trained):
        return dataclasses.replace(normal, grouped=True)
    images = normal.images
    if summary.grouped and not summary.split_by_group:
        images = [dataclasses.replace(image, block="all") for image in images]
    return dataclasses.replace(normal, images=images, grouped=summary.grouped)


def _products(normal: Observed) -> dict[str, Observed]:
    """Nothing unless there are several, and the model can tell them apart."""
    by_product = normal.by_product()
    if len(by_product) < 2 or not normal.images[0].descriptors:
        return {}
    for name, own in by_product.items():
        if (count := sum(not image.is_copy for image in own.images)) < LEAST_OF_A_PRODUCT:
            progress.warn(
                f"The product {name} has only {count} of the {LEAST_OF_A_PRODUCT} images that a threshold "
                "of its own needs, so it may raise more false alarms than chosen. Add more."
            )
    return by_product


def _sensitivity(
    canvases: list[Case],
    reconstructing: passes.Reconstructing,
    judge: passes.Judge,
    chosen: Thresholds,
) -> Sensitivity:
    def decode(case: Case) -> np.ndarray:
        return np.asarray(reconstructing.decode(case.data))

    def is_flagged(image: np.ndarray, case: Case) -> bool:
        score, _ = judge(reconstructing.errors_of(image, case.fold))
        return is_rejected(chosen, score, case.product or None)

    return sensitivity.measure(canvases, decode, is_flagged, judge.frame, judge.fitted.roi)
