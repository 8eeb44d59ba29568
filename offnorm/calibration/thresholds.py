"""Thresholds from the scores of normal images: conformal, sigma, or the best F-beta on labelled ones."""

import dataclasses
from typing import ClassVar

import numpy as np

from offnorm.config.scoring import ThresholdSettings
from offnorm.runtime.thresholds import ThresholdRule, Thresholds, conformal, conformal_rank


def best_f_beta(normal: np.ndarray, anomalous: np.ndarray, beta: float, normal_weight: float = 1.0) -> float:
    """Midway between the best cut's neighbours. Each normal value stands for `normal_weight` of them."""
    values = np.unique(np.concatenate([normal, anomalous])).astype(np.float64)
    found = len(anomalous) - np.searchsorted(np.sort(anomalous), values)
    alarms = (len(normal) - np.searchsorted(np.sort(normal), values)) * normal_weight
    best = int(np.argmax(found / (beta**2 * len(anomalous) + found + alarms)))
    return float((values[best] + (values[best - 1] if best else values[0] - 1)) / 2)


@dataclasses.dataclass
class Observed:
    """What scoring a set of images has shown."""

    normal: list[float] = dataclasses.field(default_factory=list)
    anomalous: list[float] = dataclasses.field(default_factory=list)
    peaks: list[float] = dataclasses.field(default_factory=list)  # of the normal images' maps
    normal_pixels: list[np.ndarray] = dataclasses.field(default_factory=list)  # one in PIXEL_STEP
    defect_pixels: list[np.ndarray] = dataclasses.field(default_factory=list)

    PIXEL_STEP: ClassVar[int] = 13

    def add(
        self, score: float, anomaly_map: np.ndarray, anomalous: bool = False, mask: np.ndarray | None = None
    ) -> None:
        (self.anomalous if anomalous else self.normal).append(float(score))
        if not anomalous:
            self.peaks.append(float(anomaly_map.max()))
            self.normal_pixels.append(anomaly_map.ravel()[:: self.PIXEL_STEP].copy())
        elif mask is not None:
            self.normal_pixels.append(anomaly_map[~mask][:: self.PIXEL_STEP].copy())
            self.defect_pixels.append(anomaly_map[mask])


def choose(
    settings: ThresholdSettings, normal: Observed, labelled: Observed | None = None, cross_fitted: int = 0
) -> Thresholds:
    """The thresholds by `settings.method`. The p-values come from `normal` alone, whatever the method."""
    scores, rate, confidence = np.array(normal.normal), settings.false_alarm_rate, settings.confidence
    image, pixel = conformal(scores, rate, confidence), conformal(np.array(normal.peaks), rate, confidence)
    if settings.method == "sigma":
        image = _above_mean(scores, settings.sigmas)
        pixel = _above_mean(np.concatenate(normal.normal_pixels).astype(np.float64), settings.sigmas)
    elif settings.method == "supervised":
        assert labelled is not None
        image = best_f_beta(np.array(labelled.normal or normal.normal), np.array(labelled.anomalous), settings.beta)
        if sum(map(len, labelled.defect_pixels)):
            clean, defective = np.concatenate(labelled.normal_pixels), np.concatenate(labelled.defect_pixels)
            pixel = best_f_beta(clean, defective, settings.beta, Observed.PIXEL_STEP)
    has_masks = labelled is not None and any(map(len, labelled.defect_pixels))
    if normal.peaks == normal.normal and not has_masks:
        # These maps peak at the score, so with one threshold an image is outlined just when it is flagged.
        pixel = image
    rank = conformal_rank(len(scores), rate, confidence)
    return Thresholds(
        settings=ThresholdRule(**settings.model_dump()),
        image=float(np.float32(image)),
        pixel=float(np.float32(pixel)),
        scores=sorted(normal.normal),
        cross_fitted=cross_fitted,
        rank=rank if settings.method == "conformal" and rank <= len(scores) else None,
    )


def _above_mean(values: np.ndarray, sigmas: float) -> float:
    return float(values.mean() + sigmas * values.std(ddof=len(values) > 1))
