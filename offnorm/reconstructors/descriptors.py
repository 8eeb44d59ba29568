"""Short descriptions of an image: a codebook's features of the whole and of the worst spot, and its errors' profile."""

import tensorflow as tf

from offnorm.reconstructors.base import Reconstruction

SUMMARY, SPOT, PROFILE = DESCRIPTORS = "summary", "spot", "profile"
SPOT_ERROR = "spot_error"
# Maps that a lesson may add to a reconstructor's outputs, each [tiles, rows, columns, ...].
ALLOWED, FITS, FEATURES = ADDED = "allowed", "fits", "cell_features"
SPOT_CELLS = 3
TIE_SHARE, LEAST_TIE = 0.005, 1e-3  # errors this close count as nearly tied: far more than rounding moves them
Named = dict[str, tf.Tensor]


def is_feature(name: str) -> bool:
    """Whether this output of a reconstructor holds the features for one of its books."""
    return name not in (*Reconstruction._fields, *ADDED)


def grids(outputs: Named) -> list[str]:
    """The books whose features lie on a grid. Each has an error channel, and those come first."""
    return [name for name in sorted(outputs) if is_feature(name) and outputs[name].shape.rank == 4]


def by_cell(outputs: Named) -> tf.Tensor:
    """Those books' features side by side, on the errors' grid: [tiles, rows, columns, width]."""
    cells = tf.shape(outputs["errors"])[1:3]
    return tf.concat([tf.image.resize(outputs[name], cells, "nearest") for name in grids(outputs)], -1)


def names_after(outputs: Named) -> list[str]:
    """The names of what `of_tiles` makes of such outputs."""
    plain = [name for name in outputs if not is_feature(name)]
    return plain if len(plain) == len(outputs) else [*plain, *DESCRIPTORS, SPOT_ERROR]


def of_tiles(outputs: Named) -> Named:
    """A reconstructor's outputs, with the descriptors [tiles, width] in place of the bulky features."""
    plain = {name: value for name, value in outputs.items() if not is_feature(name)}
    local = [outputs[name] for name in grids(outputs)]
    whole = [outputs[name] for name in sorted(outputs) if is_feature(name) and outputs[name].shape.rank == 2]
    if not local:
        return plain
    errors = tf.reduce_sum(outputs["errors"], -1)
    tiles, cells = tf.shape(errors)[0], tf.shape(errors)[1:]
    flat = tf.reshape(errors, [tiles, -1])
    shares = _shares_of_highest(flat, SPOT_CELLS)

    def at_worst(view: tf.Tensor) -> tf.Tensor:
        on_grid = tf.reshape(tf.image.resize(view, cells), [tiles, -1, view.shape[-1]])
        return (shares[:, None] @ on_grid)[:, 0]

    return plain | {
        SUMMARY: tf.concat(whole or [tf.reduce_mean(view, [1, 2]) for view in local], 1),
        SPOT: tf.concat([at_worst(view) for view in local], 1),
        SPOT_ERROR: tf.reduce_sum(shares * flat, 1, keepdims=True),
        PROFILE: _profile(outputs),
    }


def _shares_of_highest(errors: tf.Tensor, count: int) -> tf.Tensor:
    """[rows, errors] -> weights of that shape: even over each row's `count` highest, and partly over near ties.

    A plain choice would jump where two errors tie, and another runtime's rounding would then change the score.
    """
    lowest_chosen = tf.reduce_min(tf.math.top_k(errors, count).values, 1, keepdims=True)
    tie = TIE_SHARE * tf.abs(lowest_chosen) + LEAST_TIE
    weights = tf.clip_by_value(1 + (errors - lowest_chosen) / tie, 0.0, 1.0)
    return weights / tf.reduce_sum(weights, 1, keepdims=True)


def _profile(outputs: Named) -> tf.Tensor:
    """Each error channel's highest cell, highest 3 x 3 cells and mean, and then the whole-image errors."""
    errors = outputs["errors"]
    pooled = tf.nn.avg_pool2d(errors, 3, 1, "SAME")
    of_channels = [tf.reduce_max(errors, [1, 2]), tf.reduce_max(pooled, [1, 2]), tf.reduce_mean(errors, [1, 2])]
    return tf.concat([*of_channels, outputs["diffuse"]] if "diffuse" in outputs else of_channels, 1)


def of_image(by_tile: Named) -> Named:
    """From `of_tiles` of all its tiles to the image's descriptors [width], if the reconstructor has features."""
    if SUMMARY not in by_tile:
        return {}
    shares = _shares_of_highest(tf.transpose(by_tile[SPOT_ERROR]), 1)
    return {
        SUMMARY: tf.reduce_mean(by_tile[SUMMARY], 0),
        SPOT: (shares @ by_tile[SPOT])[0],
        PROFILE: tf.reduce_max(by_tile[PROFILE], 0),
    }


def of_one_tile(outputs: Named) -> Named:
    """A reconstructor's outputs for an image that is one tile -> its errors and descriptors, without the batch."""
    return {name: values[0] for name, values in of_tiles(outputs).items() if name != SPOT_ERROR}
