"""Resizing, tiling and stitching inside the graph. Training, calibration and serving all call these."""

import functools
from collections.abc import Callable, Iterable

import numpy as np
import tensorflow as tf

from offnorm.base.machine import side_by_side
from offnorm.images import confining, decoding, light, stain
from offnorm.runtime.model.frame import OVERLAP, Frame

LONGEST_TILES = 16  # bounds the work that a sliver of an image can ask for
HUGE_PIXELS = 64_000_000  # above this, an image is never held as floats at its full size
STRIP_PIXELS = 2_000_000
_NEEDED_TO_DECODE = {"tile", "stride", "flexible", "area", "typical", "levels"}


def working_size(size: tf.Tensor, frame: Frame) -> tf.Tensor:
    """[height, width] -> the same shape at the frame's area, in whole strides."""
    sides = tf.cast(size, tf.float32)
    least = 2 * frame.stride if frame.flexible else frame.tile
    scale = tf.maximum(tf.sqrt(frame.area / tf.reduce_prod(sides)), least / tf.reduce_min(sides))
    longest = LONGEST_TILES * frame.area / frame.tile
    return tf.cast(tf.round(tf.minimum(sides * scale, longest) / frame.stride), tf.int32) * frame.stride


def fit(image: tf.Tensor, frame: Frame) -> tf.Tensor:
    """Decoded RGB [height, width, 3] -> [working height, working width, channels], which is all that is inspected."""
    return recolour(_at_working_size(image, frame), frame)


def _at_working_size(image: tf.Tensor, frame: Frame) -> tf.Tensor:
    # Confined first, or the filter would carry the outside across the region's edge.
    return resize(confining.confine(image, frame.roi), working_size(tf.shape(image)[:2], frame))


def resize(image: tf.Tensor, size: tf.Tensor | list[int]) -> tf.Tensor:
    """[height, width, channels] -> [size, channels], with the one filter that every model is trained with."""
    return tf.image.resize(image, size, "bicubic", antialias=True)


def recolour(image: tf.Tensor, frame: Frame) -> tf.Tensor:
    """[height, width, 3] -> [height, width, the frame's channels], in the frame's light, stain and region."""
    if frame.light:
        image = light.undo(image, frame.light, frame.roi)
    if frame.stain:
        image = stain.normalise(image, frame.stain)
    image = confining.confine(image, frame.roi)
    return tf.reduce_mean(image, -1, keepdims=True) if frame.channels == 1 else image


def decode(data: tf.Tensor, frame: Frame) -> tf.Tensor:
    """A file's bytes -> RGB [height, width, 3] for `fit`. A huge image comes at its working size already."""
    return _decoder(frame.model_dump_json(include=_NEEDED_TO_DECODE))(data)


@functools.lru_cache(maxsize=16)
def _decoder(frame_as_json: str) -> Callable[[tf.Tensor], tf.Tensor]:
    """This graph has a thousand nodes and nearly every pass over images needs it, so it is traced only once."""
    frame = Frame.model_validate_json(frame_as_json)

    @tf.function(input_signature=[tf.TensorSpec([], tf.string)], autograph=False)
    def decode_file(data: tf.Tensor) -> tf.Tensor:
        return decoding.decode(data, frame.levels, functools.partial(convert, frame=frame))

    return decode_file


def convert(pixels: tf.Tensor, as_rgb: Callable[[tf.Tensor], tf.Tensor], frame: Frame) -> tf.Tensor:
    """Floats take four times the memory of bytes, so a huge image is converted and narrowed strip by strip."""
    height, width, _ = tf.unstack(tf.shape(pixels), 3)

    def in_strips() -> tf.Tensor:
        target = working_size(tf.stack([height, width]), frame)
        strip_rows = tf.maximum(1, STRIP_PIXELS // width)
        count = -(-height // strip_rows)

        def add_strip(index: tf.Tensor, strips: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
            strip = as_rgb(pixels[index * strip_rows : (index + 1) * strip_rows])
            return index + 1, strips.write(index, resize(strip, [tf.shape(strip)[0], target[1]]))

        empty = tf.TensorArray(tf.float32, count, infer_shape=False, element_shape=[None, None, 3])
        _, strips = tf.while_loop(lambda index, _: index < count, add_strip, (0, empty), parallel_iterations=1)
        return resize(strips.concat(), target)

    return tf.cond(height * width > HUGE_PIXELS, in_strips, lambda: as_rgb(pixels))


def load(data: tf.Tensor, frame: Frame) -> tf.Tensor:
    """A file's bytes -> [working height, working width, channels]."""
    return fit(decode(data, frame), frame)


def light_levels(files: Iterable[bytes | tf.Tensor], frame: Frame) -> np.ndarray:
    """Files' bytes -> [images, 3, levels], as `light.undo` will see them."""

    @tf.function(input_signature=[tf.TensorSpec([], tf.string)], autograph=False)
    def measure(data: tf.Tensor) -> tf.Tensor:
        return light.levels_of(_at_working_size(decode(data, frame), frame), frame.roi)

    return np.stack(list(side_by_side(measure, files)))


def tile_size(size: tf.Tensor, frame: Frame) -> tf.Tensor:
    """The [height, width] of the tiles of an image of this working size: the whole image, if it is small enough."""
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
    """[working height, working width, channels] -> [tiles, tile height, tile width, channels]"""
    size = tf.shape(image)[:2]
    tile = tile_size(size, frame)
    tiles = cut(image, corners(size, tile, frame.stride), tile)
    side = None if frame.flexible else frame.tile
    return tf.ensure_shape(tiles, [None, side, side, frame.channels])


def stitch(tiles: tf.Tensor, corners: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """Blend tiles into [size, channels]. A tile counts least at its rim, where it lacks context."""
    count, height, width, channels = tf.unstack(tf.shape(tiles), 4)

    def tent(length: tf.Tensor) -> tf.Tensor:
        steps = tf.range(1, length + 1)
        return tf.cast(tf.minimum(steps, steps[::-1]), tf.float32)

    def blend() -> tf.Tensor:
        weight = tf.broadcast_to((tent(height)[:, None] * tent(width))[..., None], [count, height, width, 1])
        rows = corners[:, 0, None, None] + tf.range(height)[:, None]
        columns = corners[:, 1, None, None] + tf.range(width)
        weighted = tf.concat([tiles * weight, weight], -1)
        sums = tf.math.unsorted_segment_sum(weighted, rows * size[1] + columns, size[0] * size[1])
        return tf.reshape(sums[:, :-1] / sums[:, -1:], [size[0], size[1], channels])

    return tf.ensure_shape(tf.cond(count == 1, lambda: tiles[0], blend), [None, None, tiles.shape[-1]])
