"""Resizing, tiling and stitching inside the graph. Training, calibration and serving all call these."""

import functools
from collections.abc import Callable, Iterable

import numpy as np
import tensorflow as tf

from offnorm.base.machine import side_by_side
from offnorm.images import confining, decoding, falloff, light, locating, posing, stain, strips
from offnorm.runtime.model import places
from offnorm.runtime.model.frame import OVERLAP, Frame

LONGEST_TILES = 16  # bounds the work that a sliver of an image can ask for
HUGE_PIXELS = 64_000_000  # above this, an image is never held as floats at its full size
LARGE_PIXELS = 8_000_000  # nor above this one when it is only scored. Training changes images at their own size
_NEEDED_TO_DECODE = {"tile", "stride", "flexible", "area", "typical", "levels", "roi"}


def working_size(size: tf.Tensor, frame: Frame) -> tf.Tensor:
    """[height, width] -> the same shape at the frame's area, in whole strides. A working size stays as it is."""
    size = tf.constant(frame.typical) if frame.part else size  # however finely it was cut out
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
    image = _evened(image, frame)
    if frame.light:
        image = light.undo(image, frame.light, frame.roi)
    if frame.stain:
        image = stain.normalise(image, frame.stain)
    image = confining.confine(image, frame.roi)
    return tf.reduce_mean(image, -1, keepdims=True) if frame.channels == 1 else image


def _evened(image: tf.Tensor, frame: Frame) -> tf.Tensor:
    return falloff.undo(image, frame.falloff) if frame.falloff else image


def decode(data: tf.Tensor, frame: Frame, most_pixels: int | None = None) -> tf.Tensor:
    """A file's bytes -> RGB [height, width, 3] for `fit`: the frame's part, or else the whole image.

    With over `most_pixels`, a whole image has its working size already.
    """
    if frame.part:
        return find_part(data, frame).image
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
    """Samples as stored -> [working height, working width, 1 or 3], in little memory."""
    return strips.resize(pixels, shade, working_size(tf.shape(pixels)[:2], frame), frame.roi)


def cut_out(shot: decoding.Shot, frame: Frame) -> locating.Found:
    """The frame's part, wherever it lies in the image."""
    assert frame.part is not None
    return locating.Locator(frame.part, frame.tolerance.move).find(shot, frame.cut_scale)


def find_part(data: tf.Tensor | bytes, frame: Frame) -> locating.Found:
    """Likewise, from a file's bytes."""
    return _finder(frame.model_dump_json(include=_NEEDED_TO_DECODE | {"part", "tolerance"}))(data)


@functools.lru_cache(maxsize=4)
def _finder(frame_as_json: str) -> Callable[[tf.Tensor], locating.Found]:
    frame = Frame.model_validate_json(frame_as_json)

    @tf.function(input_signature=[tf.TensorSpec([], tf.string)], autograph=False)
    def find_in_file(data: tf.Tensor) -> locating.Found:
        return cut_out(decoding.shot_of(decoding.samples(data, frame.levels), frame.levels), frame)

    return find_in_file


def why_unseen(data: tf.Tensor | bytes, frame: Frame) -> str:
    """Why `decode` cannot give one whole part from this file. Empty if it can, or the frame has no part."""
    return places.REASONS.get(int(find_part(data, frame).problem(frame.part)), "") if frame.part else ""


def mask_as_seen(mask: np.ndarray, data: tf.Tensor | bytes, frame: Frame) -> np.ndarray:
    """Booleans of any size that cover the file's image -> booleans of some size that cover what `decode` gives."""
    if frame.part is None:
        return mask
    found = find_part(data, frame)
    view = posing.View.of(tf.constant(mask[..., None], tf.float32), tf.zeros(2), found.extent)
    shares, _ = view.at(found.pose, posing.grid(found.image.shape[:2], frame.part.window))
    return np.reshape(shares, found.image.shape[:2]) > 0.5


def load(data: tf.Tensor, frame: Frame) -> tf.Tensor:
    """A file's bytes -> [working height, working width, channels]."""
    return fit(decode(data, frame), frame)


def light_levels(files: Iterable[bytes | tf.Tensor], frame: Frame) -> np.ndarray:
    """Files' bytes -> [images, 3, levels], as `light.undo` will see them."""
    return _measured(files, frame, lambda image: light.levels_of(_evened(image, frame), frame.roi))


def falloff_levels(files: Iterable[bytes | tf.Tensor], frame: Frame) -> np.ndarray:
    """Likewise for `falloff.undo`."""
    return _measured(files, frame, falloff.levels_of)


def _measured(files: Iterable[bytes | tf.Tensor], frame: Frame, of: Callable[[tf.Tensor], tf.Tensor]) -> np.ndarray:
    measure = tf.function(
        lambda image: of(_at_working_size(image, frame)), [tf.TensorSpec([None, None, 3])], autograph=False
    )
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
