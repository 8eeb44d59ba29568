"""The data checks: ranges that TFDV's schema lacks, and its anomalies in plain words."""

from typing import Any

import numpy as np

from offnorm.base import text
from offnorm.data import records
from offnorm.runtime.images.properties import WORDS

SHAPE = ("height", "width", "channels")


def add_ranges(schema: Any, statistics: Any, tolerance: float) -> None:
    """Bound each property by its central 80%, widened. A minimum and maximum would admit the very outliers sought."""
    described = {feature.path.step[0]: feature.num_stats for feature in statistics.datasets[0].features}
    for feature in schema.feature:
        if feature.name not in WORDS:
            continue
        numbers = described[feature.name]
        deciles = next(h for h in numbers.histograms if h.type == h.QUANTILES).buckets
        low, high = deciles[0].high_value, deciles[-1].low_value
        # Steady images have almost no spread, and few images a spread that is too small by chance.
        spread = max(high - low, 0.05 * abs(numbers.median), 0.02) * (1 + 10 / numbers.common_stats.num_non_missing)
        margin = tolerance * (high - low if feature.name in SHAPE else spread)
        feature.float_domain.min, feature.float_domain.max = low - margin, high + margin


def explain(anomalies: dict[str, Any], schema: Any, properties: records.Examples) -> list[str]:
    """`anomalies` holds ExampleValidator's result for each split."""
    domains = {feature.name: feature.float_domain for feature in schema.feature if feature.HasField("float_domain")}
    odd: dict[str, list[str]] = {}
    others = []
    for split, found in anomalies.items():
        ranged = [name for name in WORDS if name in found.anomaly_info and name in domains]
        others += [
            f"{name} in the {split} split: {info.description}"
            for name, info in found.anomaly_info.items()
            if name not in ranged
        ]
        for values in properties.values(split) if ranged else ():
            for name in ranged:
                domain, value = domains[name], np.float32(values[name])
                low, high = domain.HasField("min") and value < domain.min, domain.HasField("max") and value > domain.max
                if low or high:
                    word = WORDS[name][bool(high)].removeprefix("more often ")
                    odd.setdefault(bytes(values["path"]).decode(), []).append(word)  # type: ignore[arg-type]
    if not odd:
        return others
    listed = text.some([f"{path} ({', '.join(words)})" for path, words in sorted(odd.items())], 10)
    return [f"Unlike the other training images: {listed}.", *others]
