"""The queue's order: flagged images first, mixed with borderline ones and a few that passed."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from offnorm.reviewing.scores import ScoredImage
from offnorm.runtime.model.thresholds import Thresholds

FLAGGED, BORDERLINE, SPOT_CHECK, PASSED = "flagged", "borderline", "spot check", "passed"
# However many are flagged, the first verdicts are of every kind.
ROUND = (*[FLAGGED] * 4, *[BORDERLINE] * 2, *[FLAGGED] * 2, BORDERLINE, SPOT_CHECK)
NEAR = 0.75  # to the threshold, in deviations of good images' scores
LEAST_ROUNDS = 3


def in_order(images: Sequence[ScoredImage], thresholds: Thresholds) -> Iterator[tuple[ScoredImage, str]]:
    """Each image with the reason for its place."""
    margins = _margins(images, thresholds)
    piles: dict[str, list[ScoredImage]] = {FLAGGED: [], BORDERLINE: [], PASSED: []}
    for image in sorted(images, key=lambda image: -margins[image.key]):
        piles[BORDERLINE if abs(margins[image.key]) <= NEAR else FLAGGED if image.is_anomaly else PASSED].append(image)
    piles[BORDERLINE].sort(key=lambda image: abs(margins[image.key]))
    rounds = max(LEAST_ROUNDS, *(-(-len(piles[name]) // ROUND.count(name)) for name in (FLAGGED, BORDERLINE)))
    # A key is a digest, so the first few are a fair sample, and the same after a restart.
    piles[SPOT_CHECK] = sorted(piles[PASSED], key=lambda image: image.key)[:rounds]
    waiting = {name: iter(pile) for name, pile in piles.items()}
    for name in ROUND * rounds:
        yield from ((image, name) for image in itertools.islice(waiting[name], 1))
    checked = {image.key for image in piles[SPOT_CHECK]}
    yield from ((image, PASSED) for image in piles[PASSED] if image.key not in checked)


def _margins(images: Sequence[ScoredImage], thresholds: Thresholds) -> dict[str, float]:
    """How far each image lies above its product's threshold. One of no known product lies above all."""
    spreads = {name: float(np.std(thresholds.of(name).scores)) or 1.0 for name in {image.product for image in images}}
    return {
        image.key: np.inf
        if image.product == ""
        else (image.score - thresholds.of(image.product).image) / spreads[image.product]
        for image in images
    }
