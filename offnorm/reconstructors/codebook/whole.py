"""The whole-image error: a change that is faint in each patch, and shows in the mean of them all."""

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from offnorm.config.reconstructors import CodebookSettings, ReconstructorSettings, View
from offnorm.reconstructors.base import WHOLE, Context
from offnorm.reconstructors.codebook import coreset, relative, screening
from offnorm.reconstructors.codebook.books import WholeImageBook
from offnorm.reconstructors.codebook.candidates import Candidates
from offnorm.reconstructors.codebook.extending import BookExtension
from offnorm.reconstructors.codebook.kind import ErrorKind, Errors, Look, Material, Variables
from offnorm.reconstructors.codebook.nuisance import Nuisance
from offnorm.reconstructors.codebook.plan import WHOLE_ENTRIES, Plan

FLOOR = 2.25  # in median errors: about as close as unrelated images come


def as_a_whole(view: tf.Tensor, settings: CodebookSettings) -> tf.Tensor:
    """[batch, rows, columns, width] -> [batch, length]: the features' mean, and perhaps their deviation."""
    mean, variance = tf.nn.moments(view, [1, 2])
    spread = settings.diffuse_spread
    return tf.concat([mean, spread * tf.sqrt(variance)], 1) if spread else mean


class WholeError(ErrorKind):
    """A book and a number for each of `diffuse`. Its tables are [images, poses, length]."""

    kind = WHOLE

    @classmethod
    def views(cls, settings: ReconstructorSettings) -> Sequence[View]:
        return settings.codebook.diffuse

    def __init__(self, context: Context, widths: Sequence[int]) -> None:
        super().__init__(context, widths)
        self._settings = settings = context.settings.codebook
        self._lengths = [2 * width if settings.diffuse_spread else width for width in widths]
        book = relative.RelativeBook if settings.diffuse_relative else WholeImageBook
        size = WHOLE_ENTRIES * settings.orientations
        self.books = {
            f"{self.kind}_{view}": book(size, length, settings.diffuse_neighbours, settings.diffuse_ridge)
            for view, length in enumerate(self._lengths)
        }
        self.number_count = len(self.books)
        self.nuisances = [Nuisance(length) for length in self._lengths] if context.frame.tolerance.needs_copies else []
        self.floors = np.zeros(len(self.books))

    def row_specs(self, plan: Plan) -> list[tf.TensorSpec]:
        return [tf.TensorSpec([len(plan.poses), length]) for length in self._lengths]

    def sample(self, looks: Mapping[str, Look], plan: Plan, seed: tf.Tensor) -> list[tf.Tensor]:
        by_view = zip(*(look.views for look in looks.values()), strict=True)
        return [tf.stack([as_a_whole(view, self._settings)[0] for view in posed]) for posed in by_view]

    def oddness(self, tables: list[np.ndarray], blocks: np.ndarray, random: np.random.Generator) -> np.ndarray:
        neighbours, ridge, found = self._settings.diffuse_neighbours, self._settings.diffuse_ridge, []
        for table in tables:
            rows = random.permutation(len(table))[: screening.RANDOM_BOOK]
            errors = screening.errors_among_others(table[:, :1], blocks, rows, table.shape[-1], neighbours, ridge)
            found.append(errors[:, 0])
        self.floors = FLOOR * np.median(found, 1)
        return np.asarray(np.mean([screening.in_deviations(errors) for errors in found], 0))

    def fit(self, material: Material, random: np.random.Generator) -> None:
        undoubted = material.trusted & ~material.doubtful
        for view, (book, table) in enumerate(zip(self.books.values(), material.tables, strict=True)):
            candidates = Candidates.of(table, material.trusted)
            if material.copies:
                copies, nuisance = material.copies[view], self.nuisances[view]
                differences = copies[:, 0].astype(np.float32) - table[: len(copies), 0]
                nuisance.fit(differences[undoubted[: len(copies)]])
                candidates = candidates.joined(Candidates.of(copies, undoubted))
                steady = nuisance.removed_from(tf.cast(candidates.features, tf.float32))
                candidates = candidates._replace(features=steady.numpy())
            features, images, usable = candidates
            if isinstance(book, relative.RelativeBook):
                chosen = relative.select(material.fold_of[:, images], usable, book.size, material.folds, random)
                book.measure_usual(features, images, chosen)
            else:
                chosen = coreset.select(
                    features, material.fold_of[:, images], usable, book.size, material.folds, random
                )
            book.fill(features, chosen)
            book.set_floors(material.doubtful[images] * self.floors[view], chosen)

    def describe(self, look: Look) -> dict[str, tf.Tensor]:
        wholes = [as_a_whole(view, self._settings) for view in look.views]
        if self.nuisances:
            wholes = [nuisance.removed_from(whole) for nuisance, whole in zip(self.nuisances, wholes, strict=True)]
        return dict(zip(self.books, wholes, strict=True))

    def errors(self, features: Mapping[str, tf.Tensor], fold: tf.Tensor | None) -> Errors:
        return Errors(numbers=[book(features[name], fold) for name, book in self.books.items()])

    @classmethod
    def extend(cls, variables: Variables, images: Sequence[np.ndarray], folds: np.ndarray) -> BookExtension:
        return BookExtension(variables, images, folds)
