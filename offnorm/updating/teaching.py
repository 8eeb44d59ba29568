"""From verdicts to a lesson, and to thresholds that hold with it. It needs no image, only what a model keeps."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from offnorm.base import text
from offnorm.calibration import confirming, judged, threshold_methods
from offnorm.calibration.judged import Judged
from offnorm.calibration.observed import NormalImage, Observed, Record
from offnorm.config.scoring import ThresholdSettings
from offnorm.reconstructors.descriptors import DESCRIPTORS, SUMMARY
from offnorm.runtime.model.thresholds import ThresholdRule, Thresholds
from offnorm.scoring.lesson import Lesson
from offnorm.scoring.naming import Namer
from offnorm.scoring.usual import Usual
from offnorm.updating import heads, verdicts

PLAIN_SCORE = "plain_score"  # in a record whose images the heads were fitted on
LEAST_BLOCKS = 3  # with fewer groups, to leave one out would leave too little


@dataclasses.dataclass(frozen=True)
class Taught:
    """All of a model that verdicts change."""

    lesson: Lesson
    thresholds: Thresholds
    record: Record
    held_out: np.ndarray  # each judged image's score by heads that were fitted without it
    declined: str  # why there are no heads, if there are none


def teach(
    images: Sequence[Judged], record: Record, before: Thresholds, earlier: Lesson, settings: ThresholdSettings
) -> Taught:
    """`images` are all verdicts so far. `record`, `before` and `earlier` are the model's as it is now.

    The judged images were picked for their scores, so the thresholds come from the record's images alone.
    """
    plain = record[PLAIN_SCORE] if PLAIN_SCORE in record else record["score"] - earlier.lift(record)
    fitted = heads.fit(_cases(images, record, plain))
    normal_scores, held_out = np.split(fitted.held_out.astype(np.float32), [len(plain)])
    is_as_before = not fitted.heads and not earlier.heads and ThresholdRule(**settings.model_dump()) == before.settings
    chosen = before if is_as_before else _recalibrated(before, record, normal_scores, settings)
    lesson = Lesson(fitted.heads, confirming.confirm(images, record[SUMMARY], chosen))
    new_record = record | {"score": normal_scores, PLAIN_SCORE: plain}
    return Taught(lesson, chosen, new_record, held_out, fitted.declined)


def name_kinds(images: Sequence[Judged], usual: Usual) -> tuple[Namer | None, list[str]]:
    """What names the kinds that have enough verdicts, if any has; and what the user should know of it."""
    kinds = [image.kind for image in images]
    names = verdicts.spellings(kinds)
    looks = {
        name: np.array([image.look for image in images if names.get(image.kind) == name])
        for name in sorted(set(names.values()))
    }
    looks = {name: own for name, own in looks.items() if len(own) >= verdicts.LEAST_BAD}
    if not looks:
        return None, verdicts.advice_on_kinds(kinds)
    namer, right = Namer.fit(looks, usual)
    trial = f"Taken as new, {right:,} of {sum(map(len, looks.values())):,} judged defects got the right name."
    return namer, [f"It names these kinds: {text.some(namer.kinds, 20)}. {trial}", *verdicts.advice_on_kinds(kinds)]


def _cases(images: Sequence[Judged], record: Record, plain: np.ndarray) -> heads.Cases:
    """The record's images, and then the judged ones."""
    described, count = judged.described(images), len(plain)
    normal_blocks = record["block"]
    if len(set(normal_blocks)) < LEAST_BLOCKS:
        normal_blocks = np.cumsum(~record["is_copy"])  # a copy comes right after its image
    bad_blocks = {image.block for image in images if image.is_bad}
    keys = [image.block if len(bad_blocks) >= LEAST_BLOCKS else image.digest for image in images]
    names = [name for name in DESCRIPTORS if name in record and name in described]
    return heads.Cases(
        descriptors={name: np.vstack([record[name], described[name]]) for name in names},
        scores=np.concatenate([plain, [image.score for image in images]]),
        blocks=np.concatenate([normal_blocks, normal_blocks.max() + 1 + np.unique(keys, return_inverse=True)[1]]),
        is_judged=np.arange(count + len(images)) >= count,
        is_bad=np.array([False] * count + [image.is_bad for image in images]),
    )


def _recalibrated(before: Thresholds, record: Record, scores: np.ndarray, settings: ThresholdSettings) -> Thresholds:
    products = list(before.products)
    # Where a map does not peak at the score, a lesson leaves it as it is.
    peaks = np.interp(record["score"], before.scores, before.peaks) if before.peaks else scores
    cross_fitted = np.arange(len(scores)) < before.cross_fitted  # only their number counts
    rows = zip(scores, peaks, record["block"], record["product"], cross_fitted, record["is_copy"], strict=True)
    images = [
        NormalImage(
            float(score),
            float(peak),
            peak[None],
            "",
            f"{block:06}",
            [*products, ""][product],
            bool(held_out),
            bool(is_copy),
        )
        for score, peak, block, product, held_out, is_copy in rows
    ]
    normal = Observed(images, grouped=before.grouped, left_out=before.left_out)
    chosen = threshold_methods.choose(settings, normal, products=products)
    if settings.method == "sigma":  # it needs all the pixels of the maps, which a model does not keep
        for new, old in zip([chosen, *chosen.products.values()], [before, *before.products.values()], strict=True):
            new.pixel = old.pixel
    return chosen
