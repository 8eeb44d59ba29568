"""Letting every image pass that a person has found good, be it in a review or in the training data."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from offnorm.base.machine import side_by_side
from offnorm.calibration import judged, passes
from offnorm.calibration.judged import Judged
from offnorm.calibration.observed import Observed
from offnorm.calibration.products import UNKNOWN, Recogniser
from offnorm.data import records, splitting
from offnorm.reconstructors.descriptors import DESCRIPTORS, SUMMARY
from offnorm.runtime.model.thresholds import Thresholds
from offnorm.scoring.lesson import PEAKS, Confirmed, Lesson

MOST_FROM_TRAINING = 1000  # those that score highest; the others lie far below the threshold


def describe(data: Any, reconstructing: passes.Reconstructing, plain: passes.Judge) -> tuple[float, passes.Arrays]:
    """An image file's bytes -> its score and all that a lesson reads. `plain` has no lesson."""
    found = reconstructing.errors_of(reconstructing.decode(data), None)
    peaks = plain.fitted.peaks(tf.constant(found["errors"]), plain.frame).numpy()
    return plain(found)[0], {name: found[name] for name in DESCRIPTORS} | {PEAKS: peaks}


def confirm(images: Sequence[Judged], normal: np.ndarray, chosen: Thresholds) -> Confirmed | None:
    """What lets the good ones of `images` pass. `normal` has the calibration images' summaries."""
    is_bad = np.array([image.is_bad for image in images])
    if is_bad.all():
        return None
    described, scores = judged.described(images), np.array([image.score for image in images])
    good = {name: table[~is_bad] for name, table in described.items()}
    # A middling score still passes when the false-alarm rate is moved later.
    passing = min(min(float(np.median(own.scores)), own.image) for own in [chosen, *chosen.products.values()])
    return Confirmed.of(good, scores[~is_bad], normal, described[SUMMARY][is_bad], passing)


def recognising(recogniser: Recogniser, images: Sequence[Judged]) -> Recogniser:
    """An image of no known product is flagged, so each such good one becomes an example of the nearest."""
    good = [image.descriptors[SUMMARY] for image in images if not image.is_bad]
    strangers = [summary for summary in good if recogniser(summary) == UNKNOWN]
    return recogniser.with_strangers(np.array(strangers)) if strangers else recogniser


def keep(
    examples: records.Examples,
    reconstructing: passes.Reconstructing,
    judge: passes.Judge,
    normal: Observed,
    chosen: Thresholds,
    out: str,
) -> list[Judged]:
    """Stores in `out` the confirmed training images, as good verdicts, and the lesson that lets them pass.

    To have learned them is not enough, since a codebook holds only some of each image's features.
    """
    if not examples.summary.confirmed or not normal.images[0].descriptors:
        return []

    def one(record: dict[str, Any]) -> Judged:
        score, described = describe(record[records.IMAGE], reconstructing, judge)
        return Judged.of(record["digest"].numpy().decode(), False, score, described)

    splits = (splitting.RECONSTRUCTION, splitting.ERROR_DISTRIBUTION, splitting.THRESHOLD, splitting.HOLDOUT)
    marked = (record for split in splits for record in examples.dataset(split) if record["confirmed"])
    images = sorted(side_by_side(one, marked), key=lambda image: -image.score)[:MOST_FROM_TRAINING]
    summaries = np.stack([image.descriptors[SUMMARY] for image in normal.images])
    Lesson(confirmed=confirm(images, summaries, chosen)).save(out)
    judged.save(images, out)
    return images
