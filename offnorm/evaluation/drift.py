"""Comparing a batch with the training images through TFDV, in plain words."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from offnorm.runtime.properties import ALL_WORDS, least_change, listed

LEAST_IMAGES = 10
DIVERGENCE = 0.3  # Jensen-Shannon, in bits


def describe(
    training: Mapping[str, Sequence[float]], batch: Sequence[Mapping[str, float]], subject: str = "These images"
) -> str:
    """A warning, or nothing if the batch is like the training images or too small to tell."""
    if len(batch) < LEAST_IMAGES or not training:
        return ""
    names = [name for name in ALL_WORDS if name in training and all(name in image for image in batch)]
    values = {name: [image[name] for image in batch] for name in names}
    shifts = {name: float(np.median(values[name]) - np.median(training[name])) for name in names}
    # Importing TFDV takes seconds, so it is asked only about properties that have visibly moved.
    moved = [name for name in names if abs(shifts[name]) > _noticeable(name, training[name])]
    words = [ALL_WORDS[name][shifts[name] > 0] for name in (_diverged(training, values, moved) if moved else [])]
    if not words:
        return ""
    return (
        f"{subject} are {listed(words)} than the training images, so the false-alarm rate may not hold. "
        "If that is the new normal, run `offnorm adapt` on 20 such images."
    )


def _noticeable(name: str, training: Sequence[float]) -> float:
    low, middle, high = np.quantile(training, [0.25, 0.5, 0.75])
    return float(max(least_change(name, middle), (high - low) / 2))


def _diverged(
    training: Mapping[str, Sequence[float]], batch: Mapping[str, Sequence[float]], names: list[str]
) -> list[str]:
    import pandas
    import tensorflow_data_validation as tfdv

    # Ranks among the training values, so that one wild image cannot squeeze all others into one bin.
    def statistics(values: Mapping[str, Sequence[float]]) -> Any:
        bands = {name: [str(band) for band in _bands(training[name], values[name])] for name in names}
        return tfdv.generate_statistics_from_dataframe(pandas.DataFrame(bands))

    before, after = statistics(training), statistics(batch)
    schema = tfdv.infer_schema(before, max_string_domain_size=0)
    for name in names:
        tfdv.get_feature(schema, name).drift_comparator.jensen_shannon_divergence.threshold = DIVERGENCE
    anomalies = tfdv.validate_statistics(after, schema, previous_statistics=before)
    return [name for name in names if name in anomalies.anomaly_info]


def _bands(training: Sequence[float], values: Sequence[float]) -> np.ndarray:
    edges = np.quantile(training, [0.05, 0.5, 0.95]).astype(np.float32)
    narrow = np.asarray(values, np.float32)
    return np.searchsorted(edges, narrow, "left") + np.searchsorted(edges, narrow, "right")
