"""What good verdicts have shown to be harmless: marks, cell by cell, and new conditions, image by image.

Both follow one rule. What the judged images rebuild better than the training images do is like them, and is forgiven.
So errors only ever fall, and the false-alarm rate holds with the old threshold.
"""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from offnorm.images.filters import blur
from offnorm.reconstructors import descriptors
from offnorm.reconstructors.codebook import mixing
from offnorm.reconstructors.descriptors import ALLOWED, SUMMARY, Named
from offnorm.scoring.usual import Usual

NEIGHBOURS, AXES = 8, 64
POOL_CELLS, POOL_FROM = 0.9, 0.45  # a cell is judged with its neighbours, as far as those have more than this heat
# Each pair has the value at which something begins to count, and that from which it counts in full.
# The first two are for an error by the judged images, as a share of that by the training images.
SAME_CONDITION, SAME_MARK = (1.0, 0.9), (1.05, 0.95)
# A mark may lie on a ground on which no verdict showed it. A higher share then counts, if evened features agree.
MARK_ELSEWHERE, EVENED_ERROR = (1.35, 1.25), (0.88, 0.82)
STILL_BLATANT = 5.5, 4.5  # the heat that is left by the judged images. So much is a defect, whatever share it is
SHOWN = 0.5, 1.0  # the forgiven heat of a mark that excuses the whole-image errors
ABSENT = 1e3  # taken off the closeness of an entry that a trial must do without


class Rebuilt(NamedTuple):
    errors: tf.Tensor  # [features]
    allowances: tf.Tensor  # [features, terms]: the highest among the entries that were mixed


@dataclasses.dataclass(frozen=True)
class Bank:
    """Features of good images. Unlike a codebook it lies outside the trained graph, so it can grow and shrink."""

    entries: np.ndarray  # [entries, width]
    allowances: np.ndarray  # [entries, terms]: how far the whole-image errors of its image lay above the usual ones
    owners: np.ndarray  # [entries]: a number for its image

    def only(self, rows: np.ndarray) -> "Bank":
        return Bank(self.entries[rows], self.allowances[rows], self.owners[rows])

    def evened(self, usual: Usual) -> "Bank":
        with tf.init_scope():
            return dataclasses.replace(self, entries=usual.evened(self.entries.astype(np.float32)).numpy())

    def __call__(self, features: tf.Tensor, without: tf.Tensor | None = None) -> Rebuilt:
        """Of [features, width]. `without` has the owners whose entries must not be used."""
        entries = self.entries.astype(np.float32)
        axes = mixing.main_axes(entries, min(AXES, entries.shape[1]))
        keys, closeness = mixing.Index.of(entries, axes, entries.mean(0) @ axes)
        count = min(NEIGHBOURS, len(entries))
        if without is None:
            found, penalty = mixing.nearest(features @ axes, keys, closeness, count), 0.0
        else:
            absent = ABSENT * tf.cast(tf.reduce_any(tf.equal(self.owners[:, None], without), 1), tf.float32)
            found = mixing.nearest(features @ axes, keys, closeness - absent, count)
            found, penalty = tf.where(tf.gather(absent, found) > 0, found[:, :1], found), tf.reduce_min(absent)
        errors = mixing.residual_length(features, tf.gather(entries, found), mixing.PATCH_RIDGE)
        return Rebuilt(errors + penalty, tf.reduce_max(tf.gather(self.allowances, found), 1))


@dataclasses.dataclass(frozen=True)
class Harmless:
    """An empty one changes no error."""

    marks: Bank | None = None  # of cells
    conditions: Bank | None = None  # of summaries
    ordinary: Bank | None = None  # the calibration images' summaries, with which `conditions` competes
    without: Any = None  # for a trial, as for a `Bank`

    def on_tiles(self, outputs: Named, usual: Usual) -> Named:
        """A reconstructor's outputs with the marks' errors forgiven, and with what they allow the whole image."""
        if not self.marks:
            return outputs
        errors, features = outputs["errors"], descriptors.by_cell(outputs)
        cells, heat = tf.shape(errors)[:3], usual.heat(errors)[..., None]
        queries = tf.reshape(features, [-1, features.shape[-1]])
        rebuilt = self.marks(queries, self.without)
        evened = self.marks.evened(usual)(usual.evened(queries), self.without)
        by_books = tf.sqrt(tf.reduce_sum(tf.square(errors[..., : len(descriptors.grids(outputs))]), -1))
        shares = tf.reshape(rebuilt.errors, cells) / (by_books + 1e-6)
        measures = [shares, tf.reshape(evened.errors, cells), heat[..., 0]]
        # A mark's rim holds much of the part below, and so is told by the mark's middle.
        weights = tf.square(tf.maximum(heat - POOL_FROM, 0.01))
        pooled = blur(weights * tf.stack(measures, -1), POOL_CELLS) / blur(weights, POOL_CELLS)
        ratios, unlikeness, heat_around = (pooled[..., at : at + 1] for at in range(3))
        elsewhere = _between(ratios, *MARK_ELSEWHERE) * _between(unlikeness, *EVENED_ERROR)
        forgiven = tf.maximum(_between(ratios, *SAME_MARK), elsewhere)
        forgiven *= _between(ratios * heat_around, *STILL_BLATANT)
        result = outputs | {"errors": errors - forgiven * tf.maximum(errors - usual.level, 0.0)}
        if "diffuse" in outputs:
            shown = _between(forgiven * heat, *SHOWN)
            result[ALLOWED] = shown * tf.reshape(rebuilt.allowances, [cells[0], cells[1], cells[2], len(usual.numbers)])
        return result

    def on_image(self, found: Named, usual: Usual) -> Named:
        """One image's results, with its whole-image errors lowered by what its marks and its condition allow."""
        allowed = [tf.reduce_max(found[ALLOWED], [0, 1])] if ALLOWED in found else []
        if self.conditions and self.ordinary:
            summary = found[SUMMARY][None]
            by_judged, by_ordinary = self.conditions(summary, self.without), self.ordinary(summary)
            is_under_it = _between(by_judged.errors / (by_ordinary.errors + 1e-6), *SAME_CONDITION)
            allowed.append(is_under_it * by_judged.allowances[0])
        if not allowed:
            return found
        excess = tf.maximum(found["diffuse"] - usual.numbers, 0.0)
        return found | {"diffuse": found["diffuse"] - tf.minimum(excess, tf.reduce_max(tf.stack(allowed), 0))}


def _between(values: tf.Tensor, start: float, end: float) -> tf.Tensor:
    """From 0 to 1 without a jump, at which two runtimes would disagree."""
    return tf.clip_by_value((values - start) / (end - start), 0.0, 1.0)
