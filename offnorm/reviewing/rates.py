"""The threshold view: what the model in use would answer at other false-alarm rates."""

import collections
import dataclasses
import posixpath
import shlex
from collections.abc import Sequence
from typing import Any

import numpy as np
import pydantic

from offnorm.reviewing import comparing
from offnorm.reviewing.review import Review
from offnorm.reviewing.scores import ScoredImage
from offnorm.runtime.model import judge
from offnorm.runtime.model.judge import BAD, CHECK, GOOD
from offnorm.runtime.model.thresholds import Thresholds

ANSWERS = GOOD, CHECK, BAD
BINS = 48
SHOWN = 60


class Rates(pydantic.BaseModel):
    """As the options of `offnorm predict`. Without a false-alarm rate, the model's own threshold stands."""

    false_alarm_rate: float | None = pydantic.Field(None, gt=0, lt=1)
    check_rate: float | None = pydantic.Field(None, gt=0, lt=1)


def answer(image: ScoredImage, bad: Thresholds, check: Thresholds | None) -> str:
    return judge.answer(judge.is_rejected(bad, image.score, image.product), check, image.score, image.product)


def view(review: Review, rates: Rates) -> dict[str, Any]:
    """The counts, the images that change sides, and how the verdicts so far would fare."""
    found, verdicts = review.findings, review.verdicts
    own, scored, in_use = found.card.thresholds, list(found.images.values()), review.models.in_use
    # A model passes the very images that it has learned from at any rate, which says nothing of new ones.
    fair = ((image, comparing.as_if_new(image, found, in_use)) for image in scored)
    images = [dataclasses.replace(image, score=score) for image, score in fair if score is not None]
    before = {image.key: answer(image, own, None) for image in images}
    bad = own.at_rate(rates.false_alarm_rate, own.settings.confidence) if rates.false_alarm_rate else own
    check = own.at_rate(rates.check_rate, own.settings.confidence) if rates.check_rate else None
    if check and all(check.of(name).image >= bad.of(name).image for name in own.products or [""]):
        check = None
    answers = {image.key: answer(image, bad, check) for image in images}
    labels = {key: verdict.label for key, verdict in verdicts.items() if key in answers and verdict.label != "skip"}
    changed = [image for image in images if answers[image.key] != before[image.key]]
    changed.sort(key=lambda image: abs(image.score - bad.of(image.product).image))
    options = rates.model_dump(exclude_none=True, exclude=set() if check else {"check_rate"})
    flags = [f"--{name.replace('_', '-')} {rate:g}" for name, rate in options.items()]
    return {
        "own_rate": own.settings.false_alarm_rate,
        "held_out": sum(image.key in in_use.held_out for image in images),
        "left_out": len(scored) - len(images),
        "has_check": check is not None,
        "promise": bad.describe(),
        "counts": collections.Counter(answers.values()),
        "judged": {
            label: collections.Counter(answers[key] for key in labels if labels[key] == label) for label in (GOOD, BAD)
        },
        "histogram": _histogram(images, answers),
        "changed": len(changed),
        "changes": [
            {
                "key": image.key,
                "name": posixpath.basename(image.path),
                "before": before[image.key],
                "after": answers[image.key],
                "label": labels.get(image.key),
            }
            for image in changed[:SHOWN]
        ],
        "command": " ".join(["offnorm predict", shlex.quote(found.model), "IMAGES --out RESULTS", *flags]),
    }


def _histogram(images: Sequence[ScoredImage], answers: dict[str, str]) -> list[dict[str, float]]:
    """For each bin, its lowest score and the count of each answer. Bins widen away from 0, as defects score far out."""
    if not images:
        return []
    squeezed, given = np.arcsinh([image.score for image in images]), np.array([answers[one.key] for one in images])
    edges = np.histogram_bin_edges(squeezed, BINS)
    counts = {name: np.histogram(squeezed[given == name], edges)[0].tolist() for name in ANSWERS}
    return [{"from": float(np.sinh(edges[at]))} | {name: counts[name][at] for name in ANSWERS} for at in range(BINS)]
