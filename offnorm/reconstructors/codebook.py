"""The default reconstructor: frozen features, rebuilt from a codebook of normal ones."""

import math

import numpy as np
import tensorflow as tf

from offnorm.backbones.dinov2 import PATCH
from offnorm.data import records
from offnorm.engine import Loss, Stage, Step, Turn, graphs
from offnorm.images import geometry
from offnorm.reconstructors import coreset, screening
from offnorm.reconstructors.base import Context, Reconstruction, Reconstructor
from offnorm.reconstructors.features import Features
from offnorm.reconstructors.mixing import Book
from offnorm.reconstructors.training_data import TrainingData

BATCH = 16
MEANS = 512  # entries in a codebook of mean features, for each orientation
TILES_SAMPLED = 12  # of one large image


def _turn(tiles: tf.Tensor, number: int) -> tf.Tensor:
    """One of the eight ways to lay a tile down. The first four differ most in the direction of its textures."""
    tiles = tf.transpose(tiles, [0, 2, 1, 3]) if number & 1 else tiles
    return tf.reverse(tiles, [axis for axis, bit in ((2, 2), (1, 4)) if number & bit])


class _Sample(tf.Module):
    """A bounded sample of features, with the same number from every image."""

    def __init__(self, images: int, shapes: list[tuple[int, int]]) -> None:
        self.tables = [tf.Variable(tf.zeros([images, *shape], tf.float16), trainable=False) for shape in shapes]
        self.blocks = tf.Variable(tf.zeros([images], tf.int64), trainable=False)


class Codebook(Reconstructor):
    stride = PATCH
    flexible = True
    needs_colour = True
    distance = "sum"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._settings = settings = context.settings.codebook
        self._frame, self._seed, self._local = context.frame, context.seed, len(settings.views)
        self.folds = settings.folds if settings.folds > 1 else 0
        self.features = Features(context.settings.backbone, settings.views + settings.diffuse)
        width = self.features.width
        per_image = max(1, min(settings.sample // context.images, context.frame.area // PATCH**2))
        means = MEANS * settings.orientations
        self._turns = min(settings.orientations, math.ceil(means / context.images))  # many images need none
        whole = 2 * width if settings.diffuse_spread else width
        shapes = [(per_image, width)] * self._local + [(self._turns, whole)] * len(settings.diffuse)
        self.sample = _Sample(context.images, shapes)
        self.books = [
            Book(settings.size, width, settings.axes, self.folds, settings.neighbours, settings.ridge)
            for _ in settings.views
        ]
        self.books += [
            Book(means, whole, whole, self.folds, settings.diffuse_neighbours, settings.diffuse_ridge, floored=True)
            for _ in settings.diffuse
        ]

    def learned(self) -> tf.Module:
        return self.sample

    def stages(self, data: TrainingData) -> list[Stage]:
        size = self.sample.blocks.shape[0]
        return [
            Stage("features", data.records.enumerate, size, min(BATCH, size), [Turn((), self._gather)], shuffle=False)
        ]

    def finish(self) -> list[int]:
        random = np.random.default_rng(self._seed)
        tables, blocks = [table.numpy() for table in self.sample.tables], self.sample.blocks.numpy()
        found = screening.screen(tables[: self._local], tables[self._local :], blocks, self._settings, random)
        allowed = ~np.isin(np.arange(len(blocks)), found.suspects)
        if len(set(blocks)) < 2:
            self.folds = 0
        for book, table, floors in zip(self.books, tables, [None] * self._local + found.floors, strict=True):
            features, each = table.reshape(-1, table.shape[-1]), table.shape[1]
            fold_of = np.repeat(blocks % max(1, self.folds), each)
            usable = np.repeat(allowed, each) & (~found.rare.ravel() if floors is None else True)
            rows = coreset.select(features, fold_of, usable, book.size, self.folds, random)
            book.fill(features, rows, None if floors is None else np.repeat(floors, each))
        return found.suspects.tolist()

    def reconstruct(self, tiles: tf.Tensor) -> Reconstruction:
        return self.reconstruct_held_out(tiles, None)

    def reconstruct_held_out(self, tiles: tf.Tensor, fold: tf.Tensor | None) -> Reconstruction:
        views = self.features(tiles)
        local = [book(view, fold)[..., None] for book, view in zip(self.books, views[: self._local], strict=False)]
        means = [self._as_a_whole(view) for view in views[self._local :]]
        diffuse = [book(mean, fold) for book, mean in zip(self.books[self._local :], means, strict=True)]
        cells = tf.shape(tiles)[1:3] // PATCH
        errors = [
            e if view.zoom == 1 else tf.image.resize(e, cells)
            for e, view in zip(local, self._settings.views, strict=True)
        ]
        return Reconstruction(tf.concat(errors, -1), tf.stack(diffuse, 1) if diffuse else None)

    def _as_a_whole(self, view: tf.Tensor) -> tf.Tensor:
        mean, variance = tf.nn.moments(view, [1, 2])
        spread = self._settings.diffuse_spread
        return tf.concat([mean, spread * tf.sqrt(variance)], 1) if spread else mean

    def _gather(self, batch: tuple[tf.Tensor, dict[str, tf.Tensor]], step: Step) -> list[Loss]:
        positions, found = batch

        def sample(item: tuple[tf.Tensor, tf.Tensor]) -> list[tf.Tensor]:
            position, data = item
            seed = tf.stack([self._seed, position])

            def some(rows: tf.Tensor, count: int | tf.Tensor) -> tf.Tensor:
                order = tf.argsort(tf.random.stateless_uniform(tf.shape(rows)[:1], seed))
                return tf.gather(rows, tf.gather(order, tf.range(count) % tf.size(order)))

            tiles = geometry.tiles_of(geometry.load(data, self._frame), self._frame)
            tiles = some(tiles, tf.minimum(tf.shape(tiles)[0], TILES_SAMPLED))
            views, cells = self.features(tiles), tf.shape(tiles)[1:3] // PATCH
            # On one grid, so that every view is sampled at the same places.
            grids = [tf.image.resize(view, cells, "nearest") for view in views[: self._local]]
            rows = [some(tf.reshape(grid, [-1, self.features.width]), self.sample.tables[0].shape[1]) for grid in grids]
            turned = [views, *(self.features(_turn(tiles[:1], number)) for number in range(1, self._turns))]
            for at in range(self._local, len(views)):
                rows.append(tf.stack([self._as_a_whole(own[at])[0] for own in turned]))
            return [tf.cast(part, tf.float16) for part in rows]

        for table, rows in zip(
            self.sample.tables, graphs.for_each(sample, (positions, found[records.IMAGE])), strict=True
        ):
            table.scatter_nd_update(positions[:, None], rows)
        self.sample.blocks.scatter_nd_update(positions[:, None], found["block"])
        return []
