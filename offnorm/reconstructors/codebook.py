"""The default reconstructor: frozen features, rebuilt from codebooks of normal ones."""

import numpy as np
import tensorflow as tf

from offnorm.config.reconstructors import ReconstructorSettings
from offnorm.engine import Stage, Turn
from offnorm.reconstructors import coreset, sampling, screening
from offnorm.reconstructors.base import LAYOUT, WHOLE, Context, Reconstruction, Reconstructor
from offnorm.reconstructors.books import Book, WholeImageBook
from offnorm.reconstructors.features import Features, patch_of
from offnorm.reconstructors.layout import Layout, LayoutFeatures
from offnorm.reconstructors.training_data import TrainingData

BATCH = 16


class Codebook(Reconstructor):
    """Each of `views` gives an error channel. Each of `diffuse`, and the layout, gives an error of the whole tile."""

    flexible = True
    needs_colour = True
    distance = "sum"
    one_pass = True
    training_format = 2

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._settings = settings = context.settings.codebook
        self._stride, self._seed = context.frame.stride, context.seed
        self.folds = folds = settings.folds if settings.folds > 1 else 0
        self.features = Features(context.settings.backbone, settings.views + settings.diffuse)
        local_widths = self.features.widths[: len(settings.views)]
        whole_widths = [sampling.whole_width(width, settings) for width in self.features.widths[len(settings.views) :]]

        self.local_books = [
            Book(settings.size, width, settings.axes, folds, settings.neighbours, settings.ridge)
            for width in local_widths
        ]
        whole_size = sampling.WHOLE_ENTRIES * settings.orientations
        self.whole_books = [
            WholeImageBook(whole_size, width, folds, settings.diffuse_neighbours, settings.diffuse_ridge)
            for width in whole_widths
        ]
        layout_backbone = context.settings.layout_backbone
        self.layout_features = LayoutFeatures(layout_backbone) if layout_backbone else None
        layout_width = self.layout_features.width if self.layout_features else 0
        self.layout = Layout(layout_width, folds) if layout_backbone else None
        self.diffuse_parts = (WHOLE,) * len(whole_widths) + ((LAYOUT,) if layout_backbone else ())

        plan = sampling.Plan.of(context)
        self.sample = sampling.Sample(context.images, plan, local_widths, whole_widths, layout_width)
        self._gather = sampling.Sampler(context, plan, self.features, self.layout_features, self.sample).gather

    @classmethod
    def stride_for(cls, settings: ReconstructorSettings) -> int:
        return patch_of(settings.backbone)

    def learned(self) -> tf.Module:
        return self.sample

    def stages(self, data: TrainingData) -> list[Stage]:
        size = self.sample.blocks.shape[0]
        turns = [Turn((), self._gather)]
        return [Stage("features", data.records.enumerate, size, min(BATCH, size), turns, shuffle=False)]

    def finish(self) -> list[int]:
        """Screen the sample, and fill the books from what is left."""
        random = np.random.default_rng(self._seed)
        local = [table.numpy() for table in self.sample.local]
        whole = [table.numpy() for table in self.sample.whole]
        blocks = self.sample.blocks.numpy()
        screened = screening.screen([table[:, 0] for table in local], whole, blocks, self._settings, random)
        if len(set(blocks)) < 2:
            self.folds = 0
        fold_of = blocks % max(1, self.folds)
        trusted = ~np.isin(np.arange(len(blocks)), screened.suspects)

        for book, table in zip(self.local_books, local, strict=True):
            # Rare features are known in the upright image alone, so a doubtful image gives no turned copies.
            usable = np.zeros(table.shape[:3], bool)
            usable[:, 0] = trusted[:, None] & ~screened.rare
            usable[trusted & ~screened.doubtful, 1:] = True
            self._fill(book, table, usable, fold_of, random)
        for whole_book, table, floors in zip(self.whole_books, whole, screened.floors, strict=True):
            copies = table.shape[1]
            chosen = self._fill(whole_book, table, np.repeat(trusted, copies), fold_of, random)
            whole_book.set_floors(np.repeat(floors, copies), chosen)
        if self.layout:
            features = self.sample.layout.numpy()
            kept = trusted[: len(features)]
            self.layout.fit(features[kept], fold_of[: len(features)][kept], self.folds)
        return screened.suspects.tolist()

    def reconstruct(self, tiles: tf.Tensor) -> Reconstruction:
        return self.reconstruct_held_out(tiles, None)

    def reconstruct_held_out(self, tiles: tf.Tensor, fold: tf.Tensor | None) -> Reconstruction:
        views = self.features(tiles)
        local_views, whole_views = views[: len(self.local_books)], views[len(self.local_books) :]
        cells = tf.shape(tiles)[1:3] // self._stride
        channels = [
            tf.image.resize(book(view, fold)[..., None], cells)
            for book, view in zip(self.local_books, local_views, strict=True)
        ]
        diffuse = [
            book(sampling.as_a_whole(view, self._settings), fold)
            for book, view in zip(self.whole_books, whole_views, strict=True)
        ]
        if self.layout and self.layout_features:
            diffuse.append(self.layout(self.layout_features(tiles), fold))
        return Reconstruction(tf.concat(channels, -1), tf.stack(diffuse, 1) if diffuse else None)

    def _fill(
        self, book: Book, table: np.ndarray, usable: np.ndarray, fold_of: np.ndarray, random: np.random.Generator
    ) -> list[np.ndarray]:
        """`table` is [images, ..., width]. `usable` has a value for each feature, and `fold_of` for each image."""
        features = table.reshape(-1, table.shape[-1])
        feature_folds = np.repeat(fold_of, len(features) // len(table))
        chosen = coreset.select(features, feature_folds, usable.ravel(), book.size, self.folds, random)
        book.fill(features, chosen)
        return chosen
