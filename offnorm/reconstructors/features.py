"""Views of the frozen backbone's features."""

from collections.abc import Sequence

import tensorflow as tf

from offnorm.backbones import weights
from offnorm.backbones.dinov2 import PATCH, Dinov2, standardise
from offnorm.config.reconstructors import BackboneSettings, View


class Features(tf.Module):
    def __init__(self, settings: BackboneSettings, views: Sequence[View]) -> None:
        depth = max(block for view in views for block in view.blocks)
        self._views = tuple((view.blocks, view.pool, (view.zoom, view.levelled)) for view in views)
        self.backbone = Dinov2(weights.read(settings, depth), depth)
        self.width = self.backbone.width

    def __call__(self, tiles: tf.Tensor) -> list[tf.Tensor]:
        """For each view, [batch, rows, columns, width] of unit length before pooling."""
        outputs: dict[object, tf.Tensor] = {}  # views of the same picture share one pass
        for picture in sorted({picture for _, _, picture in self._views}):
            blocks = sorted({block for blocks, _, own in self._views if own == picture for block in blocks})
            found = self.backbone(_picture(tiles, *picture), blocks)
            outputs |= {(picture, block): output for block, output in zip(blocks, found, strict=True)}
        results = []
        for averaged, pool, picture in self._views:
            unit = standardise(tf.add_n([outputs[picture, block] for block in averaged])) * self.width**-0.5
            results.append(tf.nn.avg_pool2d(unit, pool, 1, "SAME") if pool > 1 else unit)
        return results


def _picture(tiles: tf.Tensor, zoom: float, levelled: bool) -> tf.Tensor:
    if zoom != 1:
        patches = tf.round(tf.cast(tf.shape(tiles)[1:3], tf.float32) * zoom / PATCH)
        tiles = tf.image.resize(tiles, tf.maximum(tf.cast(patches, tf.int32), 1) * PATCH)
    if levelled:  # near ImageNet's own mean and deviation; the 0.02 keeps a blank tile's noise down
        mean, variance = tf.nn.moments(tiles, [1, 2], keepdims=True)
        tiles = 0.45 + 0.2 * (tiles - mean) / (tf.sqrt(variance) + 0.02)
    return tiles
