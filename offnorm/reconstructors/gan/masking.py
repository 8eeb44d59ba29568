"""Hiding parts of the input, so that the generator must infer them and cannot copy a defect."""

import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from offnorm.config.gan import MaskSettings
from offnorm.engine import Step
from offnorm.reconstructors.gan import layers

GRID = 32  # rectangles lie on a grid of at most this many cells a side


def rectangles(cells: int, share: float) -> list[tuple[int, int]]:
    """(height, width) of rectangles of halving area that add up to `share` of a grid of side `cells`."""
    left = round(share * cells * cells)
    sizes: list[tuple[int, int]] = []
    while left > cells * cells / 400:
        area = left if len(sizes) >= 3 else math.ceil(left / 2)
        short = math.isqrt(area)
        sizes.append((short, area // short) if len(sizes) % 2 else (area // short, short))
        left -= math.prod(sizes[-1])
    return sizes


def hide_rectangles(images: tf.Tensor, settings: MaskSettings, step: Step) -> tf.Tensor:
    """Context masking of [batch, side, side, channels], with other rectangles for each image.

    Each rectangle is placed among the spots that are still free, so none overlap.
    """
    batch, side, _, channels = images.shape
    cells = min(side, GRID)
    zoom, axis = side // cells, tf.range(cells)
    sizes = rectangles(cells, settings.share)
    if not sizes:
        return images
    hidden, targets, sources = tf.zeros([batch, cells, cells, 1]), [], []
    for height, width in sizes:
        blocked = tf.nn.max_pool2d(hidden, (height, width), 1, "VALID")
        spot = tf.argmax(step.uniform(math.prod(blocked.shape[1:])) - tf.reshape(blocked, [batch, -1]), 1, tf.int32)
        top, left = spot[:, None] // blocked.shape[2], spot[:, None] % blocked.shape[2]
        rows, columns = (axis >= top) & (axis < top + height), (axis >= left) & (axis < left + width)
        hidden += tf.cast(rows[:, :, None, None] & columns[:, None, :, None], tf.float32)
        if settings.fill == "shuffle":
            inside = (np.arange(height * zoom)[:, None] * side + np.arange(width * zoom)).ravel().astype(np.int32)
            corner = (tf.range(batch)[:, None] * side + top * zoom) * side + left * zoom
            targets.append(corner + inside)
            sources.append(corner + tf.gather(inside, step.permutation(len(inside))))
    if settings.fill == "constant":
        return tf.where(layers.upsample(hidden, zoom) > 0, tf.cast(settings.value, images.dtype), images)
    flat = tf.reshape(images, [-1, channels])
    moved = tf.tensor_scatter_nd_update(flat, tf.concat(targets, 1)[..., None], tf.gather(flat, tf.concat(sources, 1)))
    return tf.reshape(moved, images.shape)


def inpaint(images: tf.Tensor, settings: MaskSettings, rebuild: Callable[[tf.Tensor], tf.Tensor]) -> tf.Tensor:
    """Tiled inpainting: every pixel of the result comes from the one copy in which it was hidden.

    `images` and the result are [batch, side, side, channels]. `rebuild` gets [copies * batch, side, side, channels].
    """
    _, side, _, channels = images.shape
    row, column = np.indices((side, side)) * min(settings.grid, side) // side
    # Each row of cells is shifted by about half the copies, which keeps one copy's cells apart.
    owner = (column + row * max(1, settings.copies // 2)) % settings.copies
    hidden = tf.constant(owner[None, None, :, :, None] == np.arange(settings.copies)[:, None, None, None, None])
    if settings.fill == "shuffle":
        cell = (row * side + column).ravel()
        order = np.empty(side * side, np.int32)
        order[np.argsort(cell, kind="stable")] = np.lexsort((np.random.default_rng(0).random(side * side), cell))
        fill = tf.reshape(tf.gather(tf.reshape(images, [-1, side * side, channels]), order, axis=1), tf.shape(images))
    else:
        fill = settings.value
    rebuilt = rebuild(tf.reshape(tf.where(hidden, fill, images[None]), [-1, side, side, channels]))
    return tf.reduce_sum(tf.where(hidden, tf.reshape(rebuilt, [settings.copies, -1, side, side, channels]), 0.0), 0)
