"""From scores and maps to p-values and flags, inside the graph. What is not a number is never normal.

A served graph runs without Python, so it needs this copy of `runtime/model/judge.py`. One table of cases tests both.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from offnorm.calibration.products import UNKNOWN
from offnorm.images import decoding
from offnorm.runtime.model import places
from offnorm.runtime.model.conformal import p_value
from offnorm.runtime.model.intake import Intake
from offnorm.runtime.model.judge import LARGEST
from offnorm.runtime.model.thresholds import Thresholds

Named = dict[str, tf.Tensor]
Calibrated = Any  # a SavedModel or a Detector: it has the variables that `tables` names
PRODUCT = "product_index"
FOREIGN = "foreign"


def tables(thresholds: Thresholds) -> dict[str, np.ndarray]:
    """The values of the variables that decide verdicts, by their names in a SavedModel."""
    found = {
        "image_threshold": thresholds.image,
        "pixel_threshold": thresholds.pixel,
        "calibration_scores": thresholds.scores,
        "calibration_weights": thresholds.weights,
    }
    if products := list(thresholds.products.values()):
        longest = max(len(own.scores) for own in products)
        found |= {
            "product_image_thresholds": [own.image for own in products],
            "product_pixel_thresholds": [own.pixel for own in products],
            "product_scores": [np.pad(own.scores, (0, longest - len(own.scores))) for own in products],
            "product_weights": [np.pad(own.weights, (0, longest - len(own.scores))) for own in products],
        }
    return {name: np.asarray(values, np.float32) for name, values in found.items()}


def decide(found: Named, model: Calibrated, pixel_flags: bool) -> Named:
    """To `score` [batch] and `anomaly_map` [batch, height, width], adds `p_value` and `is_anomaly` [batch].

    With `pixel_flags` it adds those too, shaped like the map, and `flagged_pixels` and `flagged_share` [batch].
    If `found` has a `product_index` [batch], each product's own thresholds count, and an unknown one is flagged.
    So is an image that is `foreign` [batch], which is no output itself, and one with a `part_problem` [batch].
    """
    is_foreign = found[FOREIGN] > 0 if FOREIGN in found else False
    is_foreign |= found[places.PROBLEM] > places.FOUND if places.PROBLEM in found else False
    found = {name: values for name, values in found.items() if name != FOREIGN}
    score = void_unless(all_numbers(found["anomaly_map"]), found["score"])
    ranked = _highest_if_no_number(score)
    if PRODUCT in found:
        is_known = tf.cast(found[PRODUCT], tf.float32) >= 0
        product = tf.cast(tf.where(is_known, found[PRODUCT], UNKNOWN), tf.int32)
        found, ranked, row = found | {PRODUCT: product}, tf.where(is_known, ranked, np.inf), tf.maximum(product, 0)
        known, weights = tf.gather(model.product_scores, row), tf.gather(model.product_weights, row)
        image_threshold = tf.gather(model.product_image_thresholds, row)
        pixel_threshold = tf.gather(model.product_pixel_thresholds, row)[:, None, None]
    else:
        known, weights = model.calibration_scores[None], model.calibration_weights[None]
        image_threshold, pixel_threshold = model.image_threshold, model.pixel_threshold
    as_large = tf.reduce_sum(weights * tf.cast(known >= ranked[:, None], tf.float32), 1)
    result = found | {
        "score": score,
        "p_value": p_value(as_large, tf.reduce_sum(weights, 1)),
        "is_anomaly": (ranked > image_threshold) | is_foreign,
    }
    if pixel_flags:
        flags = _highest_if_no_number(found["anomaly_map"]) > pixel_threshold
        count = tf.reduce_sum(tf.cast(flags, tf.int32), [1, 2])
        share = tf.cast(count, tf.float32) / tf.cast(tf.size(flags[0]), tf.float32)
        result |= {"pixel_flags": flags, "flagged_pixels": tf.cast(count, tf.int64), "flagged_share": share}
    return result


def foreign(
    intake: Intake, image: tf.Tensor, is_deep: tf.Tensor, as_rgb: Callable[[tf.Tensor], tf.Tensor] = tf.identity
) -> tf.Tensor:
    """1 if an image [height, width, channels] is not of the model's kind, and else 0. `as_rgb` decodes its pixels."""
    image = decoding.spaced(image)
    slips = intake.slips(as_rgb(image), is_deep, lambda values: tf.reduce_mean(tf.cast(values, tf.float32)))
    return tf.cast(tf.reduce_any(tf.stack([False, *slips.values()])), tf.float32)


def decide_again(outputs: Named, model: Calibrated) -> Named:
    """For a graph's outputs, once their score or the thresholds have changed."""
    return decide(outputs, model, "pixel_flags" in outputs)


def all_numbers(values: tf.Tensor) -> tf.Tensor:
    """[batch, ...] -> [batch]: whether every value is a usable number."""
    return tf.reduce_all(tf.abs(values) < LARGEST, list(range(1, values.shape.rank)))


def void_unless(sound: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """`values` [batch, ...], with NaN for each image that is not `sound` [batch]."""
    return tf.where(tf.reshape(sound, [-1] + [1] * (values.shape.rank - 1)), values, np.nan)


def _highest_if_no_number(values: tf.Tensor) -> tf.Tensor:
    # Not `~(values <= threshold)`: Grappler rewrites that as `values > threshold`, which is false for NaN.
    return tf.where(tf.abs(values) < LARGEST, values, np.inf)
