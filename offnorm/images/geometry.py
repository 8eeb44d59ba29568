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
LARGE_PIXELS = 8_000_000  # nor above this one when it is only scored. Training changes images at their own size
STRIP_PIXELS, STRIPS = 1_000_000, 32  # a strip has that many pixels, or that part of a larger image
STRIP_RIM = 8  # rows beyond the filter's reach, for the closing of a measured image's holes
_NEEDED_TO_DECODE = {"tile", "stride", "flexible", "area", "typical", "levels", "roi"}


def working_size(size: tf.Tensor, frame: Frame) -> tf.Tensor:
    """[height, width] -> the same shape at the frame's area, in whole strides. A working size stays as it is."""
    sides = tf.cast(size, tf.float32)
    least = 2 * frame.stride if frame.flexible else frame.tile
    height, width = sides[0], sides[1]  # not reductions: OpenVINO 2026.4 turns a division by one of those upside down
    scale = tf.maximum(tf.sqrt(frame.area / (height * width)), least / tf.minimum(height, width))
    longest = LONGEST_TILES * frame.area / frame.tile
    rounded = tf.cast(tf.round(tf.minimum(sides * scale, longest) / frame.stride), tf.int32) * frame.stride
    # A huge image is fitted twice, and rounding twice could move a side by a stride.
    smallest, largest = ((height + half) * (width + half) for half in (-frame.stride / 2, frame.stride / 2))
    is_whole = tf.reduce_all((size % frame.stride == 0) & (size >= least) & (sides <= longest))
    return tf.where(is_whole & (smallest <= frame.area) & (frame.area <= largest), size, rounded)


def fit(image: tf.Tensor, frame: Frame) -> tf.Tensor:
    """Decoded RGB [height, width, 3] -> [working height, working width, channels], which is all that is inspected."""
    return recolour(_at_working_size(image, frame), frame)


def _at_working_size(image: tf.Tensor, frame: Frame) -> tf.Tensor:
    # Confined first, or the filter would carry the outside across the region's edge.
    resized = resize(confining.confine(image, frame.roi), working_size(tf.shape(image)[:2], frame))
    return confining.confine(resized, frame.roi)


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


def decode(data: tf.Tensor, frame: Frame, most_pixels: int | None = None) -> tf.Tensor:
    """A file's bytes -> RGB [height, width, 3] for `fit`. With over `most_pixels`, it has its working size already."""
    return _decoder(frame.model_dump_json(include=_NEEDED_TO_DECODE))(data, most_pixels or HUGE_PIXELS)


@functools.lru_cache(maxsize=16)
def _decoder(frame_as_json: str) -> Callable[[tf.Tensor, int], tf.Tensor]:
    """This graph has a thousand nodes and nearly every pass over images needs it, so it is traced only once."""
    frame = Frame.model_validate_json(frame_as_json)

    @tf.function(input_signature=[tf.TensorSpec([], tf.string), tf.TensorSpec([], tf.int32)], autograph=False)
    def decode_file(data: tf.Tensor, most_pixels: tf.Tensor) -> tf.Tensor:
        def convert(pixels: tf.Tensor, shade: decoding.Shader) -> tf.Tensor:
            is_over = tf.reduce_prod(tf.shape(pixels)[:2]) > most_pixels
            return tf.cond(is_over, lambda: resize_in_strips(pixels, shade, frame), lambda: shade(pixels))

        return decoding.decode(data, frame.levels, convert)

    return decode_file


def resize_in_strips(pixels: tf.Tensor, shade: decoding.Shader, frame: Frame) -> tf.Tensor:
    """Samples as stored -> [working height, working width, 1 or 3], as `fit` resizes them.

    Floats take four times the memory of bytes, so only the rows that a part of the result needs are made floats.
    """
    size = tf.shape(pixels)[:2]
    target = working_size(size, frame)
    scale = tf.cast(target, tf.float32) / tf.cast(size, tf.float32)

    def source_of(row: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.floor(tf.cast(row, tf.float32) / scale[0]), tf.int32)

    reach = 2 * source_of(1) + 3 + STRIP_RIM
    strip_rows = tf.maximum(STRIP_PIXELS // size[1], size[0] // STRIPS)
    rows = tf.maximum(1, tf.cast(tf.floor(tf.cast(strip_rows - 2 * reach, tf.float32) * scale[0]), tf.int32))

    def add_part(index: tf.Tensor, parts: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
        start, end = index * rows, tf.minimum((index + 1) * rows, target[0])
        top = tf.maximum(0, source_of(start) - reach)
        strip = confining.confine(shade(pixels[top : source_of(end) + reach]), frame.roi, top, size[0])
        shift = tf.cast(top, tf.float32) * scale[0] - tf.cast(start, tf.float32)
        part = tf.raw_ops.ScaleAndTranslate(
            images=strip[None],
            size=[end - start, target[1]],
            scale=scale,
            translation=[shift, 0.0],
            kernel_type="keyscubic",
        )
        return index + 1, parts.write(index, part[0])

    count = -(-target[0] // rows)
    empty = tf.TensorArray(tf.float32, count, infer_shape=False, element_shape=[None, None, None])
    return tf.while_loop(lambda index, _: index < count, add_part, (0, empty), parallel_iterations=1)[1].concat()


def load(data: tf.Tensor, frame: Frame) -> tf.Tensor:
    """A file's bytes -> [working height, working width, channels]."""
    return fit(decode(data, frame), frame)


def light_levels(files: Iterable[bytes | tf.Tensor], frame: Frame) -> np.ndarray:
    """Files' bytes -> [images, 3, levels], as `light.undo` will see them."""

    @tf.function(input_signature=[tf.TensorSpec([None, None, 3])], autograph=False)
    def measure(image: tf.Tensor) -> tf.Tensor:
        return light.levels_of(_at_working_size(image, frame), frame.roi)

    # Decoded outside it, since a further graph with the decoder inside takes a second to start.
    return np.stack(list(side_by_side(lambda data: measure(decode(data, frame)), files)))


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
