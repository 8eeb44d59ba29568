"""The whole-image error: a change that is faint in each patch, and shows in the mean of them all."""

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from offnorm.config.reconstructors import CodebookSettings, ReconstructorSettings, View
from offnorm.reconstructors.base import WHOLE, Context, Term
from offnorm.reconstructors.codebook import coreset, relative, screening
from offnorm.reconstructors.codebook.books import WholeBook
from offnorm.reconstructors.codebook.candidates import Candidates
from offnorm.reconstructors.codebook.extending import BookExtension
from offnorm.reconstructors.codebook.kind import Described, ErrorKind, Errors, Look, Material, Variables
from offnorm.reconstructors.codebook.mixing import WHOLE_RIDGE
from offnorm.reconstructors.codebook.plan import WHOLE_ENTRIES, Plan

BORROWED = 2  # changes for each image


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
        book = relative.RelativeBook if settings.diffuse_relative else WholeBook
        self._borrows = settings.diffuse_relative and context.frame.tolerance.needs_copies
        size = WHOLE_ENTRIES * settings.orientations * (1 + BORROWED if self._borrows else 1)
        self.books = {
            f"{self.kind}_{view}": book(size, length, length, settings.diffuse_neighbours, WHOLE_RIDGE)
            for view, length in enumerate(self._lengths)
        }
        self.terms = [Term()] * len(self.books)

    def row_specs(self, plan: Plan) -> list[tf.TensorSpec]:
        return [tf.TensorSpec([len(plan.poses), length]) for length in self._lengths]

    def sample(self, by_pose: Mapping[str, Described], plan: Plan, seed: tf.Tensor) -> list[tf.Tensor]:
        return [tf.stack([features[name][0] for features in by_pose.values()]) for name in self.books]

    def oddness(self, tables: list[np.ndarray], blocks: np.ndarray, random: np.random.Generator) -> np.ndarray:
        def among_others(table: np.ndarray) -> np.ndarray:
            rows, neighbours = (
                random.permutation(len(table))[: screening.RANDOM_BOOK],
                self._settings.diffuse_neighbours,
            )
            return screening.errors_among_others(table[:, :1], blocks, rows, table.shape[-1], neighbours, WHOLE_RIDGE)

        return np.asarray(np.mean([screening.standard_scores(among_others(table)[:, 0]) for table in tables], 0))

    def fit(self, material: Material, random: np.random.Generator) -> None:
        for view, (book, table) in enumerate(zip(self.books.values(), material.tables, strict=True)):
            candidates = Candidates.of(table, material.trusted)
            if material.copies:
                candidates = candidates.joined(Candidates.of(material.copies[view], material.undoubted))
                if self._borrows:
                    changed = _borrowed(table[:, 0], material.copies[view][:, 0], material, random)
                    candidates = candidates.joined(changed)
            features, fold_of = candidates.features, material.fold_of[:, candidates.images]
            if isinstance(book, relative.RelativeBook):
                chosen = relative.select(fold_of, candidates.usable, book.size, material.folds, random)
                groups = fold_of[-1] if self._settings.diffuse_relative == "groups" else None
                book.measure_usual(features, candidates.images, chosen, groups)
            else:
                chosen = coreset.select(features, fold_of, candidates.usable, book.size, material.folds, random)
            book.fill(features, chosen)

    def describe(self, look: Look) -> dict[str, tf.Tensor]:
        return {name: as_a_whole(view, self._settings) for name, view in zip(self.books, look.views, strict=True)}

    def errors(self, features: Described, fold: tf.Tensor | None) -> Errors:
        return Errors(numbers=[book(features[name], fold) for name, book in self.books.items()])

    @classmethod
    def extend(cls, variables: Variables, images: Sequence[np.ndarray], folds: np.ndarray) -> BookExtension:
        return BookExtension(variables, images, folds)


def _borrowed(means: np.ndarray, of_copies: np.ndarray, material: Material, random: np.random.Generator) -> Candidates:
    """Each image with the changes that the copies of others show, since a change moves all images much alike.

    Those others are in the same folds, so no book knows of an image that it should lack.
    """
    changes, lenders = of_copies - means[: len(of_copies)], material.undoubted[: len(of_copies)]
    is_in_same_folds = (material.fold_of[:, :, None] == material.fold_of[:, None, : len(changes)]).all(0)
    may_lend = is_in_same_folds & lenders & ~np.eye(len(means), len(changes), dtype=bool)
    chosen = np.argsort(random.random(may_lend.shape) - may_lend, 1)[:, :BORROWED]
    usable = np.take_along_axis(may_lend, chosen, 1) & material.undoubted[:, None]
    return Candidates.of(means[:, None] + changes[chosen], usable)
