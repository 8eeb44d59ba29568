"""The default reconstructor: frozen features, rebuilt from codebooks of normal ones."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from offnorm.backbones.features import Features, patch_of
from offnorm.config.reconstructors import ReconstructorSettings
from offnorm.data import grouping
from offnorm.engine import Stage, Turn
from offnorm.reconstructors.base import LAYOUT, LOCAL, WHOLE, Context, Reconstruction, Reconstructor
from offnorm.reconstructors.codebook import coreset, relative, sampling, screening
from offnorm.reconstructors.codebook.books import Book, WholeImageBook
from offnorm.reconstructors.codebook.layout import Layout, LayoutFeatures
from offnorm.reconstructors.codebook.nuisance import Nuisance
from offnorm.reconstructors.codebook.overview import Overview
from offnorm.reconstructors.training_data import TrainingData

BATCH = 16


class _Candidates(NamedTuple):
    """The features from which a book's entries are chosen."""

    features: np.ndarray  # [count, width]
    images: np.ndarray  # [count]: the position of the image that each is from
    usable: np.ndarray  # [count]

    @classmethod
    def of(cls, table: np.ndarray, usable: np.ndarray) -> "_Candidates":
        """`table` is [images, ..., width], and `usable` has a value for each feature or else for each image."""
        features = table.reshape(-1, table.shape[-1])
        images = np.repeat(np.arange(len(table)), len(features) // len(table))
        return cls(features, images, usable[images] if usable.ndim == 1 else usable.ravel())

    def joined(self, other: "_Candidates") -> "_Candidates":
        return _Candidates(*map(np.concatenate, zip(self, other, strict=True)))


class Codebook(Reconstructor):
    """Each of `views` gives an error channel. Each of `diffuse`, and the layout, gives an error of the whole tile."""

    flexible = True
    needs_colour = True
    distance = "sum"
    one_pass = True
    training_format = 3

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._settings = settings = context.settings.codebook
        self._stride, self._seed, self._confirmed = context.frame.stride, context.seed, context.confirmed
        self.folds = settings.folds if settings.folds > 1 else 0
        self.features = Features(context.settings.backbone, settings.views + settings.diffuse)
        local_widths = self.features.widths[: len(settings.views)]
        whole_widths = [sampling.whole_width(width, settings) for width in self.features.widths[len(settings.views) :]]

        self.local_books = [
            Book(settings.size, width, settings.axes, settings.neighbours, settings.ridge) for width in local_widths
        ]
        whole_size = sampling.WHOLE_ENTRIES * settings.orientations
        whole_book = relative.RelativeBook if settings.diffuse_relative else WholeImageBook
        self.whole_books = [
            whole_book(whole_size, width, settings.diffuse_neighbours, settings.diffuse_ridge) for width in whole_widths
        ]
        self.nuisances = [Nuisance(width) for width in whole_widths] if context.frame.tolerance.needs_copies else []
        layout_backbone = context.settings.layout_backbone
        self.layout_features = LayoutFeatures(layout_backbone) if layout_backbone else None
        layout_width = self.layout_features.width if self.layout_features else 0
        self.layout = Layout(layout_width) if layout_backbone else None
        self.diffuse_parts = (WHOLE,) * len(whole_widths) + ((LAYOUT,) if layout_backbone else ())

        def sampler(images: int, plan: sampling.Plan, changed: bool = False) -> sampling.Sampler:
            sample = sampling.Sample(images, plan, local_widths, whole_widths, layout_width)
            return sampling.Sampler(context, plan, self.features, self.layout_features, sample, changed)

        self._overview = Overview(context, self.features)
        plan = sampling.Plan.of(context)
        self._samplers = {"features": sampler(context.images, plan)}
        if context.frame.tolerance.needs_copies:
            self._samplers["copies"] = sampler(min(context.images, sampling.COPIED_IMAGES), plan.upright(), True)
        self.samples = tf.Module()
        self.sample = self.samples.features = self._samplers["features"].sample
        self.copies = self.samples.copies = self._samplers["copies"].sample if "copies" in self._samplers else None

    @classmethod
    def stride_for(cls, settings: ReconstructorSettings) -> int:
        return patch_of(settings.backbone)

    def learned(self) -> tf.Module:
        return self.samples

    def adaptable(self) -> dict[str, tf.Variable]:
        books = self._named(self.local_books, self.whole_books, self.layout)
        return {f"{name}.{part}": value for name, book in books.items() for part, value in book.adaptable().items()}

    def stages(self, data: TrainingData) -> list[Stage]:
        def stage(name: str, sampler: sampling.Sampler) -> Stage:
            size, turns = sampler.sample.blocks.shape[0], [Turn((), sampler.gather)]
            return Stage(name, data.records.take(size).enumerate, size, min(BATCH, size), turns, shuffle=False)

        self._data = data
        return [stage(name, sampler) for name, sampler in self._samplers.items()]

    def finish(self) -> list[int]:
        """Screen the sample, and fill the books from what is left."""
        random = np.random.default_rng(self._seed)
        local = [table.numpy() for table in self.sample.local]
        whole = [table.numpy() for table in self.sample.whole]
        self.grouping = grouping.settle(self._overview.of(self._data, self.sample, self.copies))
        blocks = np.array(self.grouping.twins)
        upright = [table[:, 0] for table in local]
        screened = screening.screen(upright, whole, blocks, self._settings, random, self._confirmed)
        if len(set(self.grouping.groups)) < 2:
            self.folds = 0
        fold_of = np.array(self.grouping.divisions) % max(1, self.folds)
        trusted = ~np.isin(np.arange(len(blocks)), screened.suspects)

        undoubted = trusted & ~screened.doubtful

        for view, (book, table) in enumerate(zip(self.local_books, local, strict=True)):
            # Rare features are known in the upright image alone, so a doubtful image gives no copies of any kind.
            usable = np.zeros(table.shape[:3], bool)
            usable[:, 0] = trusted[:, None] & ~screened.rare
            usable[undoubted, 1:] = True
            candidates, is_copy = _Candidates.of(table, usable), None
            if self.copies:
                candidates = candidates.joined(_Candidates.of(self.copies.local[view].numpy(), undoubted))
                is_copy = np.arange(len(candidates.features)) >= usable.size
            self._fill(book, candidates, fold_of, random, is_copy)
        for view, (whole_book, table) in enumerate(zip(self.whole_books, whole, strict=True)):
            candidates = _Candidates.of(table, trusted)
            if self.copies:
                copies, nuisance = self.copies.whole[view].numpy(), self.nuisances[view]
                differences = copies[:, 0].astype(np.float32) - table[: len(copies), 0]
                nuisance.fit(differences[undoubted[: len(copies)]])
                candidates = candidates.joined(_Candidates.of(copies, undoubted))
                steady = nuisance.removed_from(tf.cast(candidates.features, tf.float32))
                candidates = candidates._replace(features=steady.numpy())
            chosen = self._fill(whole_book, candidates, fold_of, random)
            whole_book.set_floors(screened.floors[view][candidates.images], chosen)
        if self.layout:
            tables = [sample.layout.numpy() for sample in (self.sample, self.copies) if sample]
            images = np.concatenate([np.arange(len(table)) for table in tables])
            self.layout.fit(np.concatenate(tables)[trusted[images]], fold_of[:, images[trusted[images]]], self.folds)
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
        wholes = [sampling.as_a_whole(view, self._settings) for view in whole_views]
        if self.nuisances:
            wholes = [nuisance.removed_from(whole) for nuisance, whole in zip(self.nuisances, wholes, strict=True)]
        diffuse = [book(whole, fold) for book, whole in zip(self.whole_books, wholes, strict=True)]
        placed = self.layout_features(tiles) if self.layout_features else None
        if self.layout:
            diffuse.append(self.layout(placed, fold))
        return Reconstruction(
            tf.concat(channels, -1),
            tf.stack(diffuse, 1) if diffuse else None,
            features=self._named(local_views, wholes, placed),
        )

    @staticmethod
    def _named(local: Sequence[Any], whole: Sequence[Any], layout: Any) -> dict[str, Any]:
        """One thing for each book, under that book's name."""
        named = {f"{LOCAL}_{number}": thing for number, thing in enumerate(local)}
        named |= {f"{WHOLE}_{number}": thing for number, thing in enumerate(whole)}
        return named if layout is None else named | {LAYOUT: layout}

    def _fill(
        self,
        book: Book,
        candidates: _Candidates,
        fold_of: np.ndarray,
        random: np.random.Generator,
        is_copy: np.ndarray | None = None,
    ) -> list[np.ndarray]:
        """`fold_of` is [divisions, images]. A copy is in its image's fold, or it would vouch for it."""
        features, images, usable = candidates
        if isinstance(book, relative.RelativeBook):
            chosen = relative.select(fold_of[:, images], usable, book.size, self.folds, random)
            book.measure_usual(features, images, chosen)
        else:
            chosen = coreset.select(features, fold_of[:, images], usable, book.size, self.folds, random, is_copy)
        book.fill(features, chosen)
        return chosen
