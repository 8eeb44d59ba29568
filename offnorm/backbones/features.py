"""Views of a frozen backbone's features."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from offnorm.backbones.base import Backbone, standardise
from offnorm.base import plugins
from offnorm.base.errors import OffnormError
from offnorm.config.backbones import BackboneSettings
from offnorm.config.reconstructors import View

BUILT_IN = {
    "dinov2": "offnorm.backbones.dinov2:Dinov2",
    "vit": "offnorm.backbones.vit:Vit",
    "resnet": "offnorm.backbones.resnet:ResNet",
}


def backbone_class(settings: BackboneSettings) -> type[Backbone]:
    path = BUILT_IN.get(settings.architecture, settings.architecture)
    return plugins.import_subclass(path, Backbone, "reconstructor.backbone.kind")


def patch_of(settings: BackboneSettings) -> int:
    """Pixels along the side of one of the backbone's cells."""
    return backbone_class(settings).patch(settings)


class _Look(NamedTuple):
    """How the tiles are changed before the backbone sees them. Views with the same look share one pass."""

    zoom: float
    levelled: bool

    @classmethod
    def of(cls, view: View) -> "_Look":
        return cls(view.zoom, view.levelled)

    def apply(self, tiles: tf.Tensor, patch: int) -> tf.Tensor:
        if self.zoom != 1:
            patches = tf.round(tf.cast(tf.shape(tiles)[1:3], tf.float32) * self.zoom / patch)
            tiles = tf.image.resize(tiles, tf.maximum(tf.cast(patches, tf.int32), 1) * patch)
        if self.levelled:  # near ImageNet's own mean and deviation; the 0.02 keeps a blank tile's noise down
            mean, variance = tf.nn.moments(tiles, [1, 2], keepdims=True)
            tiles = 0.45 + 0.2 * (tiles - mean) / (tf.sqrt(variance) + 0.02)
        return tiles


class Features(tf.Module):
    """A backbone and some views of it. `widths` holds the length of each view's features."""

    def __init__(self, settings: BackboneSettings, views: Sequence[View]) -> None:
        depth = max(block for view in views for block in view.blocks)
        self._views = tuple(views)
        self.backbone = backbone_class(settings)(settings, depth)
        self.patch = patch_of(settings)
        self.widths = tuple(self._width(view) for view in views)

    def __call__(self, tiles: tf.Tensor) -> list[tf.Tensor]:
        """[batch, height, width, 3] -> each view's [batch, rows, columns, width], of unit length unless pooled."""
        outputs: dict[_Look, dict[int, tf.Tensor]] = {}
        for look in sorted({_Look.of(view) for view in self._views}):
            blocks = sorted({block for view in self._views if _Look.of(view) == look for block in view.blocks})
            outputs[look] = dict(zip(blocks, self.backbone(look.apply(tiles, self.patch), blocks), strict=True))
        results = []
        for view, width in zip(self._views, self.widths, strict=True):
            summed = tf.add_n([outputs[_Look.of(view)][block] for block in view.blocks])
            unit = standardise(summed) * width**-0.5
            results.append(tf.nn.avg_pool2d(unit, view.pool, 1, "SAME") if view.pool > 1 else unit)
        return results

    def _width(self, view: View) -> int:
        widths = [self.backbone.width(block) for block in view.blocks]
        if len(set(widths)) > 1:
            raise OffnormError(
                f"reconstructor: the blocks {list(view.blocks)} have the widths {widths} in this backbone, so they "
                "cannot be averaged. Give each a view of its own."
            )
        return widths[0]
