"""From scores and maps to p-values and flags, inside the graph. What is not a number is never normal."""

from typing import Protocol

import numpy as np
import tensorflow as tf

from offnorm.runtime.thresholds import p_value

# Some of LiteRT's kernels turn NaN and infinity into the largest float, so the line is drawn below that.
LARGEST = 1e30
Named = dict[str, tf.Tensor]


class Calibrated(Protocol):
    """The variables of a SavedModel that recalibration changes."""

    image_threshold: tf.Variable
    pixel_threshold: tf.Variable
    calibration_scores: tf.Variable


def decide(found: Named, model: Calibrated, pixel_flags: bool) -> Named:
    """To `score` [batch] and `anomaly_map` [batch, height, width], adds `p_value` and `is_anomaly` [batch].

    With `pixel_flags` it adds those too, shaped like the map, and `flagged_pixels` and `flagged_share` [batch].
    """
    score = void_unless(all_numbers(found["anomaly_map"]), found["score"])
    ranked, known = _highest_if_no_number(score), model.calibration_scores
    as_large = tf.reduce_sum(tf.cast(known[None] >= ranked[:, None], tf.float32), 1)
    result = found | {
        "score": score,
        "p_value": p_value(as_large, tf.cast(tf.size(known), tf.float32)),
        "is_anomaly": ranked > model.image_threshold,
    }
    if pixel_flags:
        flags = _highest_if_no_number(found["anomaly_map"]) > model.pixel_threshold
        count = tf.reduce_sum(tf.cast(flags, tf.int32), [1, 2])
        share = tf.cast(count, tf.float32) / tf.cast(tf.size(flags[0]), tf.float32)
        result |= {"pixel_flags": flags, "flagged_pixels": tf.cast(count, tf.int64), "flagged_share": share}
    return result


def decide_again(outputs: Named, model: Calibrated) -> Named:
    """Mends the outputs of a graph from release 0.1, which calls a score of NaN normal."""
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
