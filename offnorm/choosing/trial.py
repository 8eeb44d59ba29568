"""A model that is fitted in seconds on a few images, to try a choice before the real one is trained."""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import tensorflow as tf

from offnorm.backbones.features import Features
from offnorm.base.machine import side_by_side
from offnorm.config.reconstructors import CodebookSettings
from offnorm.images import geometry, poses
from offnorm.reconstructors.codebook import coreset, mixing
from offnorm.runtime.model.frame import Frame

Image = Callable[[], np.ndarray]  # decodes RGB [height, width, 3] anew for each use, so that memory stays flat
BOOK = 2048
FEATURES_OF_AN_IMAGE = 2048
BACKGROUND = 0.6  # as in the default preset's `distribution.background`


class Backend:
    """The graphs that all trials share, since each takes seconds to build."""

    def __init__(self, features: Features, settings: CodebookSettings) -> None:
        self.axes = settings.axes

        def views(tiles: tf.Tensor) -> list[tf.Tensor]:
            cells = tf.shape(tiles)[1:3] // features.patch
            on_grid = [tf.image.resize(view, cells, "nearest") for view in features(tiles)]
            return [tf.reshape(view, [-1, view.shape[-1]]) for view in on_grid]

        def errors(queries: tf.Tensor, entries: tf.Tensor, axes: tf.Tensor, index: mixing.Index) -> tf.Tensor:
            found = mixing.nearest(queries @ axes, index.keys, index.closeness, settings.neighbours)
            return mixing.residual_length(queries, tf.gather(entries, found), mixing.PATCH_RIDGE)

        self.views = tf.function(views, [tf.TensorSpec([None, None, None, 3])], autograph=False)
        self.errors = tf.function(errors, autograph=False, reduce_retracing=True)


class _SmallBook:
    def __init__(self, features: np.ndarray, axes: int, random: np.random.Generator) -> None:
        everything = np.ones(len(features), bool)
        (rows,) = coreset.select(features, np.zeros(len(features), int), everything, BOOK, 0, random)
        entries = features[np.resize(rows, BOOK)]
        main_axes = mixing.main_axes(entries, axes)
        self.tensors = tf.nest.map_structure(tf.constant, (entries, main_axes, mixing.Index.of(entries, main_axes)))


class TrialModel:
    """Small codebooks from the `references`."""

    def __init__(
        self,
        backend: Backend,
        frame: Frame,
        references: Sequence[Image],
        random: np.random.Generator,
    ) -> None:
        self._backend, self.frame = backend, frame

        def sampled(image: Image) -> list[np.ndarray]:
            views = [view.numpy() for view in self._views(image(), poses.UPRIGHT)]
            return [view[:: 1 + len(view) // FEATURES_OF_AN_IMAGE] for view in views]

        by_view = zip(*side_by_side(sampled, references), strict=True)
        with coreset.on_one_core():
            self._books = [_SmallBook(np.concatenate(parts), backend.axes, random) for parts in by_view]

    def errors(
        self, images: Iterable[Image], pose: str = poses.UPRIGHT, most_tiles: int | None = None
    ) -> list[np.ndarray]:
        """For each image, the errors [cells] summed over the views. `most_tiles` spares most of a large image."""

        def summed(image: Image) -> np.ndarray:
            pairs = zip(self._views(image(), pose, most_tiles), self._books, strict=True)
            return np.sum([self._backend.errors(view, *book.tensors) for view, book in pairs], 0)

        return list(side_by_side(summed, images))

    def _views(self, image: np.ndarray, pose: str, most_tiles: int | None = None) -> list[tf.Tensor]:
        tiles = geometry.tiles_of(geometry.fit(tf.constant(image), self.frame), self.frame)
        step = math.ceil(len(tiles) / most_tiles) if most_tiles else 1
        by_tile = [self._backend.views(poses.posed(tile[None], pose)) for tile in tiles[::step]]
        return [tf.concat(parts, 0) for parts in zip(*by_tile, strict=True)]


def peak(errors: np.ndarray) -> float:
    """An image's local score, from its errors [cells]."""
    return float(np.sort(errors)[-2:].mean() - BACKGROUND * np.median(errors))
