"""Fitting the distribution of errors, in one pass over those of normal images."""

import dataclasses
from collections.abc import Iterable, Sequence

import numpy as np
import tensorflow as tf

from offnorm.calibration.moments import Moments
from offnorm.config.scoring import DistributionSettings
from offnorm.reconstructors.base import WHOLE, ChannelRule, Term
from offnorm.runtime.model.frame import Frame
from offnorm.scoring import scaling
from offnorm.scoring.distribution import Distribution, Fit, ScoreRule

KEPT_BYTES = 256 << 20  # of errors, on which the score's scale is fitted
RIDGE = 1e-3  # the share of the pooled variance that is added before inverting
POOLED_IMAGES = 10.0  # how many images' worth of pooled statistics each position gets
ALIGNED = 0.2  # the share of variance that position must explain
ALIGNED_IMAGES = 8
# `diffuse_weight: auto` for errors of pixels, which are sharp on aligned parts and mostly noise elsewhere.
ALIGNED_WEIGHT, UNALIGNED_WEIGHT = 0.25, 4.0
LEAST_OVERALL_SPREAD = 0.25  # the terms' own spreads have floors, so this one can be near 0


def alignment(moments: Moments) -> float:
    """The share of the errors' variance that position explains, beyond what chance gives."""
    if moments.count < 2:
        return 0.0
    within = np.einsum("...ii->...i", moments.covariance).mean((0, 1))
    between = np.maximum(moments.mean.var((0, 1)) - within / moments.count, 0)
    return float(np.mean(between / (between + within + 1e-30)))


def fit(
    batches: Iterable[tuple[np.ndarray, np.ndarray | None]],
    settings: DistributionSettings,
    distance: ChannelRule,
    frame: Frame,
    roi: np.ndarray | None = None,
    diffuse_parts: Sequence[str] = (),
    terms: Sequence[Term] = (),
) -> Distribution:
    """One pass over batches of (errors [batch, rows, columns, channels], whole-image errors [batch, terms] or None).

    `diffuse_parts` names those terms, unless all are of the whole image, and `terms` describes them.
    """
    moments: Moments | None = None
    kept: list[np.ndarray] = []
    diffuse: list[np.ndarray] = []
    for errors, whole in batches:
        moments = Moments.of(errors) if moments is None else moments + Moments.of(errors)
        if len(kept) * errors[0].nbytes < KEPT_BYTES:
            kept.extend(errors)
        if whole is not None:
            diffuse.extend(whole)
    assert moments is not None
    aligned = alignment(moments)
    auto = aligned >= ALIGNED and moments.count >= ALIGNED_IMAGES
    per_position = auto if settings.per_position == "auto" else settings.per_position
    mean, covariance = _statistics(moments, aligned, per_position)
    if distance == "sum":
        shares = _shares(settings.channel_weights, mean.shape[-1])
        weights = np.einsum("...ii->...i", covariance) ** -0.5 * shares
    else:
        weights = np.linalg.inv(covariance)
    rule = ScoreRule(**settings.model_dump(include={"blur", "top_share", "background", "surround", "combine"}))
    if diffuse:
        auto_weight = ALIGNED_WEIGHT if per_position else UNALIGNED_WEIGHT
        whole_weight = auto_weight if settings.diffuse_weight == "auto" else settings.diffuse_weight
        by_kind = {WHOLE: whole_weight, "layout": settings.layout_weight}
        rule.diffuse_weights = [float(by_kind.get(kind, 1)) for kind in diffuse_parts or [WHOLE] * len(diffuse[0])]
    if terms:
        rule.diffuse_weights = [weight * term.weight for weight, term in zip(rule.diffuse_weights, terms, strict=True)]
        rule.terms = list(terms)
    found = Fit(rule=rule, distance=distance, images=moments.count, alignment=aligned, per_position=per_position)
    result = Distribution(found, mean.astype(np.float32), weights.astype(np.float32), roi)
    _fit_scalings(result, kept, diffuse if any(rule.diffuse_weights) else [], frame)
    return result


def refit(old: Distribution, batches: Sequence[tuple[np.ndarray, np.ndarray | None]], frame: Frame) -> Distribution:
    """For a new condition, from batches as for `fit`. A few images show where scores lie, but hardly their spread."""
    errors = [one for batch, _ in batches for one in batch]
    diffuse = [one for _, whole in batches if whole is not None and old.fit.diffuse for one in whole]
    new = dataclasses.replace(old, fit=old.fit.model_copy(deep=True))
    _fit_scalings(new, errors, diffuse, frame, old.fit)
    return new


def _shares(given: Sequence[float], channels: int) -> np.ndarray:
    """With a mean of 1. A list that is too short counts the remaining channels once."""
    shares = np.array([*given, *[1.0] * channels][:channels])
    return shares / shares.mean()


def _fit_scalings(
    fitted: Distribution, errors: list[np.ndarray], diffuse: list[np.ndarray], frame: Frame, old: Fit | None = None
) -> None:
    found, is_soft = fitted.fit, fitted.fit.rule.combine == "soft_maximum"

    if found.rule.background:
        median_of = tf.function(lambda one: fitted.median(fitted.plain_distances(one)), autograph=False)
        medians = [float(median_of(one)) for one in errors]
        found.lowest_median, found.highest_median = min(medians), max(medians)

    @tf.function(autograph=False)
    def measure(one: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        anomaly_map = fitted.map_at(fitted.map_distances(one), frame.map_size)
        return fitted.local_score(fitted.distances(one), frame), tf.reduce_max(anomaly_map)

    local, peaks = np.transpose([measure(one) for one in errors])
    scaling_of = scaling.in_surprise if is_soft else scaling.in_deviations
    found.local = scaling_of(local)
    found.diffuse = [scaling_of(term) for term in np.transpose(diffuse)]
    if old:
        anchor = scaling.TAIL_START if is_soft else 0.0
        found.local = scaling.blended(found.local, old.local, anchor)
        found.diffuse = [scaling.blended(*pair, anchor) for pair in zip(found.diffuse, old.diffuse, strict=True)]
    if is_soft:
        combined = [fitted.combined(tf.constant(one), diffuse[at] if diffuse else None) for at, one in enumerate(local)]
        centre, spread = scaling.in_deviations(np.array(combined))
        found.overall = centre, max(spread, LEAST_OVERALL_SPREAD)
        found.map_peak = scaling.in_deviations(peaks)


def _statistics(moments: Moments, aligned: float, per_position: bool) -> tuple[np.ndarray, np.ndarray]:
    pooled = moments.pooled()
    variances = np.diag(pooled.covariance)
    floor = np.diag(RIDGE * variances + 1e-12)
    if not per_position:
        return pooled.mean[None, None], (pooled.covariance + floor)[None, None]
    count = moments.count
    trust = count * aligned / (count * aligned + 1 - aligned + 1e-12)
    typical = moments.covariance.mean((0, 1)) if count > 1 else pooled.covariance
    prior = POOLED_IMAGES if count > 1 else 1.0
    covariance = (moments.scatter + prior * typical) / (count - 1 + prior)
    return pooled.mean + trust * (moments.mean - pooled.mean), covariance + floor
