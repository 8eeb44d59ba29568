"""The local error: a patch that looks like no normal patch, wherever in the image those lie."""

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from offnorm.base.machine import side_by_side
from offnorm.config.reconstructors import ReconstructorSettings, View
from offnorm.reconstructors.base import Context
from offnorm.reconstructors.codebook import coreset, sampling, screening
from offnorm.reconstructors.codebook.books import Book
from offnorm.reconstructors.codebook.candidates import Candidates
from offnorm.reconstructors.codebook.extending import BookExtension
from offnorm.reconstructors.codebook.kind import Described, ErrorKind, Errors, Look, Material, Variables
from offnorm.reconstructors.codebook.mixing import PATCH_RIDGE
from offnorm.reconstructors.codebook.plan import Plan

WIDE_BOOK = 4096
RARE = 0.04  # the share of all features that counts as rare


class LocalError(ErrorKind):
    """A book and a map for each of `views`. Its tables are [images, poses, patches, width]."""

    kind = "local"

    @classmethod
    def views(cls, settings: ReconstructorSettings) -> Sequence[View]:
        return settings.codebook.views

    def __init__(self, context: Context, widths: Sequence[int]) -> None:
        super().__init__(context, widths)
        self._settings = settings = context.settings.codebook
        self._widths = widths
        self.books = {
            f"{self.kind}_{view}": Book(settings.size, width, settings.axes, settings.neighbours, PATCH_RIDGE)
            for view, width in enumerate(widths)
        }
        self.rare: np.ndarray | bool = False

    def row_specs(self, plan: Plan) -> list[tf.TensorSpec]:
        return [tf.TensorSpec([len(plan.normal_poses), plan.patches, width]) for width in self._widths]

    def sample(self, by_pose: Mapping[str, Described], plan: Plan, seed: tf.Tensor) -> list[tf.Tensor]:
        def patches(features: Described) -> list[tf.Tensor]:
            # On one grid and with one seed, so that every view is sampled at the same places.
            views = [features[name] for name in self.books]
            cells = tf.reduce_max([tf.shape(view)[1:3] for view in views], 0)
            on_grid = [tf.reshape(tf.image.resize(view, cells, "nearest"), [-1, view.shape[-1]]) for view in views]
            return [sampling.some(rows, plan.patches, seed) for rows in on_grid]

        normal = [patches(features) for pose, features in by_pose.items() if pose in plan.normal_poses]
        return [tf.stack(poses) for poses in zip(*normal, strict=True)]

    def oddness(self, tables: list[np.ndarray], blocks: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """In a random book a defect seldom finds its like, even if repeated. In a wide one a rare good image does."""
        # The last view alone: the others tell much the same, and each takes as long as filling the books.
        rarity, novelty = self._among_others(tables[-1][:, 0], blocks, random)
        self.rare = rarity > np.quantile(rarity, 1 - RARE)
        return _peak(rarity) + _peak(novelty)

    def fit(self, material: Material, random: np.random.Generator) -> None:
        books, generators = list(self.books.values()), random.spawn(len(self.books))
        selected = side_by_side(lambda view: self._select(view, material, generators[view]), range(len(books)))
        for book, (features, chosen) in zip(books, selected, strict=True):
            book.fill(features, chosen)

    def _select(
        self, view: int, material: Material, random: np.random.Generator
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """A view's features, and the rows of each of its books."""
        table = material.tables[view]
        usable = np.zeros(table.shape[:3], bool)
        usable[:, 0] = material.trusted[:, None] & ~(material.doubtful[:, None] & self.rare)
        usable[material.undoubted, 1:] = True
        candidates, is_copy = Candidates.of(table, usable), None
        if material.copies:
            candidates = candidates.joined(Candidates.of(material.copies[view], material.undoubted))
            is_copy = np.arange(len(candidates.features)) >= usable.size
        features, fold_of, size = candidates.features, material.fold_of[:, candidates.images], self._settings.size
        return features, coreset.select(features, fold_of, candidates.usable, size, material.folds, random, is_copy)

    def describe(self, look: Look) -> dict[str, tf.Tensor]:
        return dict(zip(self.books, look.views, strict=True))

    def errors(self, features: Described, fold: tf.Tensor | None) -> Errors:
        return Errors(maps=[book(features[name], fold) for name, book in self.books.items()])

    @classmethod
    def extend(cls, variables: Variables, images: Sequence[np.ndarray], folds: np.ndarray) -> BookExtension:
        return BookExtension(variables, images, folds)

    def _among_others(self, table: np.ndarray, blocks: np.ndarray, random: np.random.Generator) -> list[np.ndarray]:
        """The errors [images, patches] by a random book and by a wide one."""
        settings, features = self._settings, table.reshape(-1, table.shape[-1])
        everything = np.ones(len(features), bool)
        books = (
            random.permutation(len(features))[: screening.RANDOM_BOOK],
            coreset.select(features, np.zeros(len(features), int), everything, WIDE_BOOK, 0, random)[0],
        )
        found = [
            screening.errors_among_others(table, blocks, rows, settings.axes, settings.neighbours, PATCH_RIDGE)
            for rows in books
        ]
        return [errors / (errors.std() + 1e-12) for errors in found]


def _peak(errors: np.ndarray) -> np.ndarray:
    return screening.standard_scores(np.sort(errors, 1)[:, -max(1, errors.shape[1] // 100) :].mean(1))
