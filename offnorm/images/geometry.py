"""Resizing, tiling and stitching inside the graph. Training, calibration and serving all call these."""

import tensorflow as tf

from offnorm.images import decoding, stain
from offnorm.runtime.frame import OVERLAP, Frame

LONGEST_TILES = 16  # bounds the work that a sliver of an image can ask for


def working_size(size: tf.Tensor, frame: Frame) -> tf.Tensor:
    """The image's own shape at the frame's area, in whole strides."""
    sides = tf.cast(size, tf.float32)
    least = 2 * frame.stride if frame.flexible else frame.tile
    scale = tf.maximum(tf.sqrt(frame.area / tf.reduce_prod(sides)), least / tf.reduce_min(sides))
    longest = LONGEST_TILES * frame.area / frame.tile
    return tf.cast(tf.round(tf.minimum(sides * scale, longest) / frame.stride), tf.int32) * frame.stride


def fit(image: tf.Tensor, frame: Frame) -> tf.Tensor:
    """Decoded RGB -> the reconstructor's scale, stain and channels."""
    return recolour(tf.image.resize(image, working_size(tf.shape(image)[:2], frame), "bicubic", antialias=True), frame)


def recolour(image: tf.Tensor, frame: Frame) -> tf.Tensor:
    if frame.stain:
        image = stain.normalise(image, frame.stain)
    return tf.reduce_mean(image, -1, keepdims=True) if frame.channels == 1 else image


def load(data: tf.Tensor, frame: Frame) -> tf.Tensor:
    return fit(decoding.decode(data, frame.levels), frame)


def tile_size(size: tf.Tensor, frame: Frame) -> tf.Tensor:
    if not frame.flexible:
        return tf.constant([frame.tile, frame.tile])
    return tf.where(tf.reduce_prod(size) <= 2 * frame.tile**2, size, tf.minimum(size, frame.tile))


def corners(size: tf.Tensor, tile: tf.Tensor, stride: int) -> tf.Tensor:
    """[tiles, 2] top-left corners, on the stride's grid, of tiles that overlap and cover the image."""

    def along(axis: int) -> tf.Tensor:
        room, cells = (size[axis] - tile[axis]) // stride, tile[axis] // stride
        step = tf.maximum(1, tf.cast(tf.cast(cells, tf.float32) * (1 - OVERLAP), tf.int32))
        gaps = -(-room // step)
        return tf.range(gaps + 1) * room // tf.maximum(gaps, 1) * stride

    return tf.reshape(tf.stack(tf.meshgrid(along(0), along(1), indexing="ij"), -1), [-1, 2])


def cut(image: tf.Tensor, corners: tf.Tensor, tile: tf.Tensor) -> tf.Tensor:
    """[tiles, tile height, tile width, channels]"""
    rows = tf.gather(image, corners[:, :1] + tf.range(tile[0]))
    return tf.cond(
        tile[1] == tf.shape(image)[1],
        lambda: rows,
        lambda: tf.gather(rows, corners[:, 1:] + tf.range(tile[1]), axis=2, batch_dims=1),
    )


def tiles_of(image: tf.Tensor, frame: Frame) -> tf.Tensor:
    size = tf.shape(image)[:2]
    tile = tile_size(size, frame)
    tiles = cut(image, corners(size, tile, frame.stride), tile)
    side = None if frame.flexible else frame.tile
    return tf.ensure_shape(tiles, [None, side, side, frame.channels])


def stitch(tiles: tf.Tensor, corners: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """Blend tiles into [size, channels]. A tile counts least at its rim, where it lacks context."""
    shape = tf.shape(tiles)

    def blend() -> tf.Tensor:
        down, across = tf.range(shape[1]), tf.range(shape[2])
        tents = [tf.cast(tf.minimum(steps + 1, steps[::-1] + 1), tf.float32) for steps in (down, across)]
        weight = tf.broadcast_to((tents[0][:, None] * tents[1])[..., None], [shape[0], shape[1], shape[2], 1])
        places = (corners[:, 0, None, None] + down[:, None]) * size[1] + corners[:, 1, None, None] + across
        sums = tf.math.unsorted_segment_sum(tf.concat([tiles * weight, weight], -1), places, size[0] * size[1])
        return tf.reshape(sums[:, :-1] / sums[:, -1:], [size[0], size[1], shape[3]])

    return tf.ensure_shape(tf.cond(shape[0] == 1, lambda: tiles[0], blend), [None, None, tiles.shape[-1]])
