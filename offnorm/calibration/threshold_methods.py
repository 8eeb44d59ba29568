"""Thresholds from the scores of normal images: conformal, sigma, or the best F-beta on labelled ones."""

from collections.abc import Sequence

import numpy as np

from offnorm.calibration.observed import PIXEL_STEP, Observed, block_numbers
from offnorm.config.scoring import ThresholdSettings
from offnorm.runtime.model.thresholds import ThresholdRule, Thresholds

LEAST_OF_A_PRODUCT = 10  # images; with fewer, the threshold of all products together serves if it is lower


def best_f_beta(normal: np.ndarray, anomalous: np.ndarray, beta: float, normal_weight: float = 1.0) -> float:
    """Midway between the best cut's neighbours. Each normal value stands for `normal_weight` of them."""
    values = np.unique(np.concatenate([normal, anomalous])).astype(np.float64)
    found = len(anomalous) - np.searchsorted(np.sort(anomalous), values)
    alarms = (len(normal) - np.searchsorted(np.sort(normal), values)) * normal_weight
    best = int(np.argmax(found / (beta**2 * len(anomalous) + found + alarms)))
    return float((values[best] + (values[best - 1] if best else values[0] - 1)) / 2)


def choose(
    settings: ThresholdSettings, normal: Observed, labelled: Observed | None = None, products: Sequence[str] = ()
) -> Thresholds:
    """The thresholds by `settings.method`. The p-values come from `normal` alone, whatever the method."""
    chosen = _of_all(settings, normal, labelled)
    pooled, by_product = chosen.model_copy(), normal.by_product()

    def of_product(name: str) -> Thresholds:
        own = by_product.get(name, Observed())
        count = sum(not image.is_copy for image in own.images)
        if not count:
            return pooled
        of_own = _of_all(settings, own, labelled)
        # Another product's high scores must not let this one's defects pass.
        return of_own if count >= LEAST_OF_A_PRODUCT or of_own.image < pooled.image else pooled

    chosen.products = {name: of_product(name) for name in products}
    return chosen


def _of_all(settings: ThresholdSettings, normal: Observed, labelled: Observed | None) -> Thresholds:
    images = sorted(normal.images, key=lambda image: image.score)
    scores, peaks, blocks = [image.score for image in images], [image.peak for image in images], block_numbers(images)
    # Where no map rises above its score, one threshold outlines an image only when it flags it.
    has_one_threshold = all(peak <= score for peak, score in zip(peaks, scores, strict=True))
    chosen = Thresholds(
        settings=ThresholdRule(),
        image=0.0,
        pixel=0.0,
        scores=scores,
        peaks=[] if has_one_threshold else peaks,
        blocks=blocks.tolist() if len(set(blocks)) < len(blocks) else [],
        grouped=normal.grouped,
        cross_fitted=sum(image.cross_fitted for image in images),
        copies=sum(image.is_copy for image in images),
        left_out=normal.left_out,
    ).at_rate(settings.false_alarm_rate, settings.confidence)
    chosen.settings = ThresholdRule(**settings.model_dump())
    if settings.method == "conformal":
        return chosen

    pixel = chosen.pixel
    if settings.method == "sigma":
        image = _above_mean(np.array(scores), settings.sigmas)
        pixel = _above_mean(normal.normal_pixels.astype(np.float64), settings.sigmas)
    else:
        assert labelled is not None
        image = best_f_beta(np.array(labelled.normal or scores), np.array(labelled.anomalous), settings.beta)
    if labelled and any(map(len, labelled.defect_pixels)):
        pixel = best_f_beta(labelled.normal_pixels, np.concatenate(labelled.defect_pixels), settings.beta, PIXEL_STEP)
    elif has_one_threshold:
        pixel = image
    chosen.image, chosen.pixel, chosen.rank = float(np.float32(image)), float(np.float32(pixel)), None
    return chosen


def _above_mean(values: np.ndarray, sigmas: float) -> float:
    return float(values.mean() + sigmas * values.std(ddof=len(values) > 1))
