"""The inventory error: too many or too few of things that may lie anywhere.

Each cell is shared out among some sorts of patch, and an image's amounts say how much of each sort it holds. Things
that move about but are always there make some sums of amounts far steadier than chance would. The error is how far
those sums stray.
"""

import functools
import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import scipy.linalg
import tensorflow as tf
from scipy.cluster import vq

from offnorm.base.robust import blatant
from offnorm.config.reconstructors import ReconstructorSettings, View
from offnorm.images import poses
from offnorm.reconstructors.base import Context, Term
from offnorm.reconstructors.codebook.books import zeros
from offnorm.reconstructors.codebook.kind import Described, ErrorKind, Errors, Look, Material, Variables
from offnorm.reconstructors.codebook.missing import stillness
from offnorm.reconstructors.codebook.plan import Plan
from offnorm.reconstructors.codebook.sketch import WIDTH, Sketch

WRONG_NUMBER = "the number of things is wrong"
SORTS = 32
SUMS = 3
CLUSTERED = 5000  # cells
SOFTNESS = 0.5  # in mean squared distances from a cell to its nearest sort
RIDGE = 0.1  # of the amounts' mean variance by chance
CHANGES = 6.0  # the weight of what the copies change, so that no sum is taken for steady that a small move would upset
KEPT_IMAGES = 400
LEAST_IMAGES = SORTS  # with fewer, some sums are steady by chance
# `looseness` up to which the error counts in full, and from which it is left out.
STEADY, UNSTEADY = 1.5, 3.0
WEIGHT = 0.5


class InventoryError(ErrorKind):
    """One book, and one number with its map. Its table is [images, cells, width]."""

    kind = "inventory"
    most_images = 256

    @classmethod
    def views(cls, settings: ReconstructorSettings) -> Sequence[View]:
        """The last alone, which is the deepest, and cares least how a thing lies on the grid of patches."""
        return settings.codebook.views[-1:] if settings.codebook.contents else ()

    def __init__(self, context: Context, widths: Sequence[int]) -> None:
        super().__init__(context, widths)
        self._sketch = Sketch(context.frame, widths)
        self.books = {self.kind: Inventory()}

    def row_specs(self, plan: Plan) -> tf.TensorSpec:
        return tf.TensorSpec([self._sketch.cells, WIDTH])

    def sample(self, by_pose: Mapping[str, Described], plan: Plan, seed: tf.Tensor) -> tf.Tensor:
        return by_pose[poses.UPRIGHT][self.kind][0]

    def fit(self, material: Material, random: np.random.Generator) -> None:
        sketches, images = material.with_copies(material.trusted)
        book, originals = self.books[self.kind], len(set(images))
        self.is_useful = originals >= LEAST_IMAGES
        if not self.is_useful:
            return
        book.find_sorts(sketches.astype(np.float32), random)
        shares = shares_of(sketches.astype(np.float32), book.adaptable()).numpy()
        trust = float(np.interp(looseness(shares[:originals]), [STEADY, UNSTEADY], [1, 0]))
        self.is_useful = trust > 0
        if self.is_useful:
            self.terms = [Term(WRONG_NUMBER, trust * WEIGHT, is_coarse=True)]
            amounts, own = shares.mean(1), images[:originals]
            changes = amounts[originals:] - amounts[np.searchsorted(own, images[originals:])]
            # Where things lie anywhere, the images themselves show what a move does.
            still = stillness(sketches[:originals].astype(np.float32), material.fold_of[0, own])
            book.fit(shares, still * changes, material.left_out(images))

    def describe(self, look: Look) -> dict[str, tf.Tensor]:
        return {self.kind: self._sketch(look)}

    def errors(self, features: Described, fold: tf.Tensor | None) -> Errors:
        error, by_cell = self.books[self.kind](features[self.kind], fold)
        return Errors(numbers=[error], term_maps=[self._sketch.as_maps(by_cell)])

    @classmethod
    def extend(cls, variables: Variables, images: Sequence[np.ndarray], folds: np.ndarray) -> "_MoreAmounts":
        return _MoreAmounts(variables, images, folds)


class Inventory(tf.Module):
    """The sorts, and the steady sums of all images and of those without each fold."""

    def __init__(self) -> None:
        self.sorts, self.sort_offsets = zeros(WIDTH, SORTS), zeros(SORTS)
        self.usual, self.sums = zeros(SORTS), zeros(SORTS, SUMS)

    def adaptable(self) -> dict[str, tf.Variable]:
        """After `fit`, also the good images' `amounts`, and their covariance by `chance` and by `change`."""
        return {name: value for name, value in vars(self).items() if name in _KEPT}

    def find_sorts(self, sketches: np.ndarray, random: np.random.Generator) -> None:
        cells = random.permutation(sketches.reshape(-1, WIDTH))[:CLUSTERED]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # a sort that stays empty does no harm
            centres, nearest = vq.kmeans2(cells, SORTS, minit="++", seed=random)
        temperature = SOFTNESS * np.square(cells - centres[nearest]).sum(1).mean() + 1e-6
        self.sorts.assign(2 * centres.T / temperature)
        self.sort_offsets.assign(-np.square(centres).sum(1) / temperature)

    def fit(self, shares: np.ndarray, changes: np.ndarray, left_out: np.ndarray) -> None:
        """`shares` is [images, cells, sorts], and `left_out` [folds, images] says which each fold's book lacks.

        `changes` [copies, sorts] has each copy's amounts less its image's.
        """
        amounts, chance = shares.mean(1), by_chance(shares)
        change = CHANGES * changes.T @ changes / max(1, len(changes))
        steady_in = functools.partial(steady_sums, chance=chance, change=change)
        usual, sums = steady_in(amounts)
        # A few images with a wrong number would make that number normal.
        is_sound = ~blatant(np.linalg.norm((amounts - usual) @ sums, axis=1))
        for variable, values in zip((self.usual, self.sums), steady_in(amounts[is_sound]), strict=True):
            variable.assign(values)
        self.amounts = tf.Variable(amounts[is_sound][:KEPT_IMAGES], False)
        self.chance, self.change = tf.Variable(chance, False), tf.Variable(change, False)
        others = [is_sound & ~lacking for lacking in left_out]
        by_fold = [steady_in(amounts[rows if rows.sum() > 1 else is_sound]) for rows in others]
        self.fold_usual, self.fold_sums = (
            tf.Variable(np.array([one[at] for one in by_fold], np.float32), False) for at in (0, 1)
        )

    def __call__(self, sketches: tf.Tensor, fold: tf.Tensor | None = None) -> tuple[tf.Tensor, tf.Tensor]:
        """The error [batch], and for each cell [batch, cells] how much it has to do with the sums that stray."""
        usual = self.usual if fold is None else tf.gather(self.fold_usual, fold)
        sums = self.sums if fold is None else tf.gather(self.fold_sums, fold)
        of_cells = (shares_of(sketches, self.adaptable()) - usual) @ sums
        strayed = tf.reduce_mean(of_cells, 1, keepdims=True)
        error = tf.sqrt(tf.reduce_sum(tf.square(strayed), [1, 2]) + 1e-6)
        return error, tf.abs(tf.reduce_sum(of_cells * strayed, 2)) / error[:, None]


_KEPT = ("sorts", "sort_offsets", "usual", "sums", "amounts", "chance", "change")


class _MoreAmounts:
    """The sums are found anew, from the old images and the new ones."""

    def __init__(self, variables: Variables, images: Sequence[np.ndarray], folds: np.ndarray) -> None:
        self._variables, self._folds, self._old = variables, folds, variables["amounts"].numpy()
        self._new = shares_of(np.stack([tiles[0] for tiles in images]), variables).numpy().mean(1)
        # For a later extension, the new images take the places of the first ones.
        room = len(self._old) // 2
        variables["amounts"].assign(np.concatenate([self._old, self._new[:room]])[-len(self._old) :])

    def leave_out(self, fold: int | None) -> None:
        amounts = np.concatenate([self._old, self._new[self._folds != fold]])
        usual, sums = steady_sums(amounts, self._variables["chance"].numpy(), self._variables["change"].numpy())
        self._variables["usual"].assign(usual)
        self._variables["sums"].assign(sums)


def shares_of(sketches: tf.Tensor | np.ndarray, variables: Variables) -> tf.Tensor:
    """[batch, cells, width] -> [batch, cells, sorts]"""
    return tf.nn.softmax(tf.matmul(sketches, variables["sorts"]) + variables["sort_offsets"])


def by_chance(shares: np.ndarray) -> np.ndarray:
    """The covariance that the amounts would have if each cell were taken from an image of its own."""
    offsets = (shares - shares.mean(0)).reshape(-1, shares.shape[-1])
    return np.asarray(offsets.T @ offsets / (len(offsets) * shares.shape[1]))


def looseness(shares: np.ndarray) -> float:
    """Low if the images hold the same things. It joins how the amounts vary against chance, and the steadiest sum.

    Either alone misleads: with several products some sums are steady, and on one texture all vary much as by chance.
    """
    amounts, chance = shares.mean(1), by_chance(shares)
    return float(amounts.var(0).sum() / (np.trace(chance) + 1e-12) * _steadiest(amounts, chance)[0][0])


def steady_sums(amounts: np.ndarray, chance: np.ndarray, change: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean amounts, and the weights [sorts, SUMS] of the sums that vary least against chance."""
    ratios, weights = _steadiest(amounts, chance, change)
    return amounts.mean(0), (weights / ratios).astype(np.float32)  # so the steadiest counts most


def _steadiest(
    amounts: np.ndarray, chance: np.ndarray, change: np.ndarray | float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """The sums' variances [SUMS] as shares of those by chance, and their weights."""
    ridge = (RIDGE * np.trace(chance) / len(chance) + 1e-12) * np.eye(len(chance))
    return scipy.linalg.eigh(np.cov(amounts.T) + change + ridge, chance + ridge, subset_by_index=[0, SUMS - 1])
