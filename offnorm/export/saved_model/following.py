"""Scoring the part alone, and bringing the results back to the image's own coordinates."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from offnorm.export.saved_model import verdicts
from offnorm.export.saved_model.verdicts import Named
from offnorm.images import decoding, geometry, locating, posing
from offnorm.runtime.images import masks
from offnorm.runtime.model import places
from offnorm.runtime.model.frame import Frame
from offnorm.runtime.model.intake import Intake
from offnorm.runtime.model.regions import names_output

MAP = "anomaly_map"
Scorer = Callable[[tf.Tensor], Named]


def of_file(score_image: Scorer, intake: Intake, data: tf.Tensor) -> Named:
    """`inspect` and `foreign`, from a file's bytes."""
    shot = decoding.shot_of(decoding.samples(data, intake.frame.levels), intake.frame.levels)
    return _checked(score_image, intake, shot, decoding.is_deep(data))


def of_pixels(score_image: Scorer, intake: Intake, pixels: tf.Tensor) -> Named:
    """Likewise, from bytes [height, width, 1 to 4]."""
    return _checked(score_image, intake, lambda convert: convert(pixels, decoding.shades), tf.constant(False))


def _checked(score_image: Scorer, intake: Intake, shot: decoding.Shot, is_deep: tf.Tensor) -> Named:
    sample = decoding.in_colour(shot(lambda pixels, shade: shade(decoding.spaced(pixels))))
    return inspect(score_image, shot, intake.frame) | {verdicts.FOREIGN: verdicts.foreign(intake, sample, is_deep)}


def inspect(score_image: Scorer, shot: decoding.Shot, frame: Frame) -> Named:
    """What `score_image` gives for the part, with its place, and with maps that cover the whole image.

    The belt is clear on the map, and an image without a part is unusual all over.
    """
    assert frame.part is not None
    found = geometry.cut_out(shot, frame)
    outputs = score_image(found.image)
    values, problem = tf.reshape(outputs[MAP], [-1, 1]), found.problem(frame.part)
    peak, peak_at = tf.math.top_k(tf.transpose(values), 1)
    sources, is_inside = _sources(found, peak_at[0], frame)
    on_the_belt = tf.minimum(tf.reduce_min(values), 0.0)
    is_there = tf.cast(found.match >= frame.part.least_match, tf.float32)
    anomaly_map = tf.where(is_inside, _gathered(values, sources), on_the_belt)
    maps = {MAP: is_there * anomaly_map + (1 - is_there) * tf.maximum(peak, outputs["score"])}
    for name in sorted(name for name in outputs if name.endswith(names_output("")) and name != MAP):
        maps[name] = _gathered(tf.image.resize(outputs[name][..., None], frame.map_size, "nearest"), sources)
    place = (tf.where(is_there > 0, number, np.nan) for number in found.place(frame.part))
    return outputs | maps | dict(zip(places.OUTPUTS, (*place, problem), strict=True))


def _sources(found: locating.Found, peak_at: tf.Tensor, frame: Frame) -> tuple[tf.Tensor, tf.Tensor]:
    """For each cell of the image's map: the nearest cell of the part's, and whether that is inspected."""
    assert frame.part is not None and frame.roi is not None
    (rows, columns), (height, width) = frame.map_size, frame.part.window
    down, across = (((np.arange(count) + 0.5) / count).astype(np.float32) for count in frame.scene_map_size)
    x, y = posing.on_the_part(found.pose, found.extent[1] * across[None], found.extent[0] * down[:, None])
    # The table has a rim of one cell, which stands for all that lies outside the window.
    column, row = (
        tf.floor(tf.clip_by_value(at * (count / length) + (count / 2 + 1), 0.0, count + 1.0))
        for at, count, length in ((x, columns, width), (y, rows, height))
    )
    numbers = np.where(
        masks.resize(frame.roi.mask, frame.map_size), np.arange(rows * columns).reshape(rows, columns), -1
    )
    table = np.pad(numbers, 1, constant_values=-1).astype(np.float32).reshape(-1, 1)
    sources = _gathered(tf.constant(table), tf.cast(row, tf.int32) * (columns + 2) + tf.cast(column, tf.int32))

    # A small part has fewer cells here than it had, and its peak must not fall between them.
    point = tf.transpose(tf.gather(posing.grid(frame.map_size, frame.part.window).T, peak_at))
    peak_x, peak_y = (row @ point for row in posing.matrix_of(found.pose))
    in_column, in_row = (
        tf.cast(tf.abs(middles - tf.clip_by_value(at / length, 0.0, 1.0)) <= 0.51 / middles.size, tf.float32)
        for middles, at, length in ((across[None], peak_x, found.extent[1]), (down[:, None], peak_y, found.extent[0]))
    )
    sources = tf.where(in_row * in_column > 0, tf.cast(peak_at, tf.float32), sources)
    return tf.cast(tf.nn.relu(sources), tf.int32), sources >= 0


def _gathered(values: tf.Tensor, at: tf.Tensor) -> tf.Tensor:
    """Values in reading order at [rows, columns], in the form of gather that ONNX Runtime is quick at."""
    return tf.reshape(tf.gather(tf.reshape(values, [1, -1]), tf.reshape(at, [1, -1]), axis=1, batch_dims=1), at.shape)
