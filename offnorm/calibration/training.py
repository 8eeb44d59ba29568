"""The work of ErrorDistributionTrainer and ThresholdTrainer."""

import itertools
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from offnorm.base.errors import OffnormError, UnreadableError
from offnorm.calibration import fitting, passes, scoring, sensitivity, thresholds
from offnorm.calibration.distribution import Distribution
from offnorm.config.parts import CalibrationSettings, ErrorSettings
from offnorm.data import records, splitting
from offnorm.reconstructors.choices import UPRIGHT_WEIGHT, Choices
from offnorm.reconstructors.stored import Trained
from offnorm.runtime import masks
from offnorm.runtime.frame import Frame
from offnorm.runtime.thresholds import Sensitivity

# Cross-fitted images make up a smaller split to this many. The soft maximum needs more, since it measures tails.
DISTRIBUTION_IMAGES = {"mean": 48, "soft_maximum": 300}


def fit_distribution(examples: records.Examples, reconstructor: str, settings: ErrorSettings, out: str) -> None:
    """Store in `out` what the errors of the reconstructor in that folder look like on normal images."""
    trained, chosen = Trained(reconstructor), settings.distribution
    if chosen.diffuse_weight == "auto":
        choices = Choices.load(reconstructor) if Choices.is_in(reconstructor) else Choices()
        chosen = chosen.model_copy(update={"diffuse_weight": choices.diffuse_weight or UPRIGHT_WEIGHT})
    roi = _read_roi(settings.roi, trained.frame) if settings.roi else None

    in_split = examples.count(splitting.ERROR_DISTRIBUTION)
    borrowed = max(0, min(_cross_fittable(trained, examples), DISTRIBUTION_IMAGES[chosen.combine] - in_split))
    cases = itertools.chain(
        passes.held_out(examples, splitting.ERROR_DISTRIBUTION), passes.cross_fitted(trained, examples, 0, borrowed)
    )
    grid = [side // trained.frame.stride for side in scoring.typical_size(trained.frame)]
    kept: list[passes.Arrays] = []

    def on_one_grid() -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        kept_bytes = 0
        for case, found in passes.Reconstructing(trained).over(cases, in_split + borrowed):
            if case.fold is not None and kept_bytes < fitting.KEPT_BYTES:
                kept.append(found)
                kept_bytes += found["errors"].nbytes
            # Nearest, since interpolation would shrink the variance.
            errors = tf.image.resize(found["errors"], grid, "nearest").numpy()
            yield errors[None], found["diffuse"][None] if "diffuse" in found else None

    description = trained.description
    fitted = fitting.fit(on_one_grid(), chosen, description.distance, trained.frame, roi, description.diffuse_parts)
    passes.save_errors(kept, out)
    fitted.save(out)


def fit_thresholds(
    examples: records.Examples,
    labelled: records.Examples | None,
    reconstructor: str,
    error_distribution: str,
    settings: CalibrationSettings,
    out: str,
) -> None:
    """Store in `out` the thresholds, and the scores of the normal images that they come from."""
    trained, fitted = Trained(reconstructor), Distribution.load(error_distribution)
    reconstructing, judge = passes.Reconstructing(trained), _Judge(fitted, trained.frame)

    known = None
    if settings.threshold.method == "supervised":
        known = thresholds.Observed()
        if labelled:
            cases = passes.held_out(labelled, splitting.LABELLED)
            for case, found in reconstructing.over(cases, labelled.count(splitting.LABELLED)):
                judge.observe(known, found, case)
        if not known.anomalous:
            raise OffnormError(
                "threshold.method: supervised needs two or more anomalous images. Add them, or use conformal."
            )

    # Statistics for each position flatter the training images that they were fitted on, so those are passed over.
    in_split = examples.count(splitting.THRESHOLD)
    fitted_on = fitted.fit.images - examples.count(splitting.ERROR_DISTRIBUTION)
    start = fitted_on if fitted.fit.per_position else 0
    stop = max(start, min(_cross_fittable(trained, examples), start + settings.most_images - in_split))
    kept = passes.load_errors(error_distribution)[start:stop]
    cases = itertools.chain(
        passes.held_out(examples, splitting.THRESHOLD), passes.cross_fitted(trained, examples, start + len(kept), stop)
    )
    normal = thresholds.Observed()
    computed = (found for _, found in reconstructing.over(cases, in_split + stop - start - len(kept)))
    for found in itertools.chain(kept, computed):
        judge.observe(normal, found)

    chosen = thresholds.choose(settings.threshold, normal, known, cross_fitted=stop - start)
    if settings.threshold.paint_defects:
        canvases = itertools.chain(
            passes.held_out(examples, splitting.THRESHOLD), passes.cross_fitted(trained, examples, start, stop)
        )
        chosen.sensitivity = _sensitivity(canvases, reconstructing, judge, chosen.image)
    chosen.save(out)


class _Judge:
    """The exported model's own steps from errors to score and map."""

    def __init__(self, fitted: Distribution, frame: Frame) -> None:
        self.fitted, self.frame = fitted, frame
        specs = {"errors": tf.TensorSpec([None, None, fitted.mean.shape[-1]])}
        if fitted.fit.diffuse:
            specs["diffuse"] = tf.TensorSpec([len(fitted.fit.diffuse)])
        self._inputs = list(specs)
        self._judge = tf.function(lambda found: scoring.judge(fitted, found, frame), [specs], autograph=False)

    def __call__(self, found: passes.Arrays) -> tuple[float, np.ndarray]:
        judged = self._judge({name: found[name] for name in self._inputs})
        return float(judged["score"]), judged["anomaly_map"].numpy()

    def observe(self, observed: thresholds.Observed, found: passes.Arrays, case: passes.Case | None = None) -> None:
        score, anomaly_map = self(found)
        mask = masks.resize(masks.decode(case.mask), self.frame.map_size) if case and case.mask else None
        observed.add(score, anomaly_map, bool(case and case.anomalous), mask)


def _sensitivity(
    canvases: Iterator[passes.Case], reconstructing: passes.Reconstructing, judge: _Judge, threshold: float
) -> Sensitivity:
    def decode(case: passes.Case) -> np.ndarray:
        return np.asarray(reconstructing.decode(case.data))

    def is_flagged(image: np.ndarray, case: passes.Case) -> bool:
        score, _ = judge(reconstructing.errors_of(image, case.fold))
        return score > threshold

    cases = list(itertools.islice(canvases, sensitivity.PAINTED))
    return sensitivity.measure(cases, decode, is_flagged, judge.frame.typical, judge.fitted.roi)


def _cross_fittable(trained: Trained, examples: records.Examples) -> int:
    return examples.count(splitting.RECONSTRUCTION) if trained.description.folds else 0


def _read_roi(path: str, frame: Frame) -> np.ndarray:
    try:
        return masks.resize(masks.fit(masks.read_roi(path), frame.typical), frame.map_size)
    except UnreadableError as error:
        raise OffnormError(f"image.roi: cannot use {path}: {error}.") from error
