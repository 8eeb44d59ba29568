"""New thresholds for a trained model, from new normal images."""

import functools
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from offnorm.base import files, progress, text
from offnorm.base.errors import OffnormError
from offnorm.calibration import observed, sensitivity, thresholds
from offnorm.config.scoring import ThresholdSettings
from offnorm.data.splitting import MIN_IMAGES
from offnorm.images import geometry
from offnorm.runtime import card
from offnorm.runtime.entries import Entry
from offnorm.runtime.thresholds import Sensitivity, Thresholds
from offnorm.serving import export, normals
from offnorm.serving.model import Model

SUSPICIOUSLY_LOW = 0.05  # new images whose median lies below this share of the old ones are hardly new


def recalibrate(model: Model, paths: Sequence[str | Entry], settings: ThresholdSettings, out: str) -> Thresholds:
    """Writes a copy whose scores are the same, and whose verdicts, p-values and drift reference are new."""
    entries = [path if isinstance(path, Entry) else Entry(path, path) for path in paths]
    images, before = normals.read(entries, card.Seen.by(model.folder), "Recalibration"), model.card.thresholds
    normal = _observe(model, images)
    if np.median(normal.normal) < np.quantile(before.scores, SUSPICIOUSLY_LOW):
        progress.warn(
            "These images score far lower than normal ones did in training. If they are the training images, or "
            "copies of them, the new threshold is too low: use images that the model has never seen."
        )
    chosen = thresholds.choose(settings, normal, products=list(before.products))
    for name in before.products.keys() - normal.by_product().keys():
        chosen.products[name] = before.products[name].at_rate(settings.false_alarm_rate, settings.confidence)
        progress.say(f"No image shows the product {name}, so it keeps its old calibration images.")
    progress.say(f"The threshold was {before.image:.2f}, and is now {chosen.image:.2f}.")
    if chosen.image > before.image:
        chosen.sensitivity = _say_what_is_lost(model, images, chosen)

    updated = model.card.model_copy(update={"thresholds": chosen, "properties": normals.drift_reference(images)})
    export.save_as_new_model(model.graph, updated, out)
    old_parts, new_parts = files.join(model.folder, card.PARTS), files.join(out, card.PARTS)
    if files.exists(old_parts):
        files.copy(old_parts, new_parts)
        if observed.load_record(old_parts):
            observed.save_record(observed.record_of(normal.images, list(chosen.products)), new_parts)
    return chosen


def _observe(model: Model, images: Sequence[normals.NewImage]) -> observed.Observed:
    normal, skipped = observed.Observed(grouped=any(image.entry.group for image in images)), []
    for done, (image, found) in enumerate(zip(images, model.stream(one.entry.path for one in images), strict=True), 1):
        progress.advance("scoring", done, len(images))
        if found.score is None or found.anomaly_map is None or found.product == "":
            skipped.append(f"{found.path} ({found.error or 'it shows no known product'})")
            continue
        product = found.product or ""
        normal.add(
            found.score, found.anomaly_map, block=image.entry.group, product=product, descriptors=found.descriptors
        )
    if len(normal.images) < MIN_IMAGES:
        raise OffnormError(
            f"Recalibration needs {MIN_IMAGES} normal images, and cannot use {text.some(skipped)}. "
            "Add more or, for a new condition, run `offnorm adapt`."
        )
    if skipped:
        progress.warn(f"Skipped {text.some(skipped, 10)}.")
    return normal


def _say_what_is_lost(model: Model, images: Sequence[normals.NewImage], chosen: Thresholds) -> Sensitivity:
    before = model.card.thresholds
    then, now = before.sensitivity or _sensitivity(model, images, before), _sensitivity(model, images, chosen)
    earlier = f"from {then.width} px" if then.found else f"not even at {then.width} px"
    progress.say(f"Defects that score between the two now pass. {now.describe()} Before, they were found {earlier}.")
    if now.width > then.width:
        progress.say("If the light, the focus or the camera has changed, `offnorm adapt` loses less.")
    return now


def _sensitivity(model: Model, images: Sequence[normals.NewImage], judged_by: Thresholds) -> Sensitivity:
    @functools.lru_cache(sensitivity.PAINTED)
    def decode(position: int) -> np.ndarray:
        return np.asarray(geometry.decode(tf.constant(images[position].encoded()), model.card.frame))

    def is_flagged(painted: np.ndarray, _: int) -> bool:
        (found,) = model.predict(np.round(painted.clip(0, 1) * 255).astype(np.uint8))
        return found.score is None or found.score > judged_by.of(found.product).image

    return sensitivity.measure(range(len(images)), decode, is_flagged, model.card.frame.typical)
