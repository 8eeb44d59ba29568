"""What a kind of error must be able to do. The codebook, screening and the updates know no more of one than this."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from offnorm.config.reconstructors import ReconstructorSettings, View
from offnorm.reconstructors.base import Context, Term
from offnorm.reconstructors.codebook.plan import Plan

Tables = Any  # one table, or a list of them
Variables = Mapping[str, tf.Variable]
Described = Mapping[str, tf.Tensor]  # some tiles' features [batch, ..., width], by the name of the book


class Look(NamedTuple):
    """Some tiles, and the views of them that a kind asked for."""

    tiles: tf.Tensor  # [batch, height, width, 3]
    views: Sequence[tf.Tensor]  # each [batch, rows, columns, width]


class Errors(NamedTuple):
    maps: Sequence[tf.Tensor] = ()  # each [batch, rows, columns]
    numbers: Sequence[tf.Tensor] = ()  # each [batch], for the tile as a whole
    term_maps: Sequence[tf.Tensor] = ()  # each [batch, rows, columns]: one for each term that has a reason


@dataclasses.dataclass(frozen=True)
class Material:
    """What a kind is fitted on."""

    tables: Tables  # each [images, ...]
    copies: Tables | None  # the same for changed copies of the first images
    trusted: np.ndarray  # [images]: the others must not be learned
    doubtful: np.ndarray  # [images]
    fold_of: np.ndarray  # [divisions, images]. A copy is in its image's fold, or it would vouch for it
    folds: int  # in each division

    @property
    def undoubted(self) -> np.ndarray:
        """The images that may be learned in other poses and as copies too."""
        return np.asarray(self.trusted & ~self.doubtful)

    def with_copies(self, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For a kind of one table: the rows of the `wanted` images and then of their copies, and each row's image."""
        tables = [table for table in (self.tables, self.copies) if table is not None]
        images = np.concatenate([np.arange(len(table)) for table in tables])
        return np.concatenate(tables)[wanted[images]], images[wanted[images]]

    def left_out(self, images: np.ndarray) -> np.ndarray:
        """[books, rows]: whether the book without each fold lacks these rows' images."""
        lacking = [division[images] == fold for division in self.fold_of for fold in range(self.folds)]
        return np.array(lacking, bool).reshape(-1, len(images))


class Extension(Protocol):
    """One book with further images in it."""

    def leave_out(self, fold: int | None) -> None:
        """From now on, the book is as if it had never seen this fold's further images."""


class ErrorKind(tf.Module):
    """One way in which an image can be abnormal. It has a book, or several, of what is normal in that way."""

    kind: ClassVar[str]  # its books are named so, or with a number, as `local_0`
    most_images: ClassVar[int | None] = None  # that are sampled

    @classmethod
    def views(cls, settings: ReconstructorSettings) -> Sequence[View]:
        """Those that it needs of the shared backbone."""
        return ()

    @classmethod
    def is_wanted(cls, settings: ReconstructorSettings) -> bool:
        return bool(cls.views(settings))

    def __init__(self, context: Context, widths: Sequence[int]) -> None:
        """`widths` has the length of each view's features."""
        super().__init__()
        self.books: dict[str, Any] = {}  # by name. Each has `adaptable()`, the variables that `extend` gets
        self.terms: list[Term] = []  # one for each of `Errors.numbers`
        self.is_useful = True  # `fit` may find that it is not, on these images. The model then lacks the kind

    def row_specs(self, plan: Plan) -> Tables:
        """A `tf.TensorSpec` for each row that `sample` gives."""
        raise NotImplementedError

    def sample(self, by_pose: Mapping[str, Described], plan: Plan, seed: tf.Tensor) -> Tables:
        """One training image in each of the plan's poses -> its row of each table."""
        raise NotImplementedError

    def oddness(self, tables: Tables, blocks: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """For screening: how far each image stands out among those of other blocks, in deviations."""
        return np.zeros(len(blocks))

    def fit(self, material: Material, random: np.random.Generator) -> None:
        """Fills each book, and a copy of it without each fold."""
        raise NotImplementedError

    def describe(self, look: Look) -> dict[str, tf.Tensor]:
        """The features [batch, ..., width] that are looked up, by the name of the book."""
        raise NotImplementedError

    def errors(self, features: Described, fold: tf.Tensor | None) -> Errors:
        """By the full books, or by those without `fold`."""
        raise NotImplementedError

    @classmethod
    def extend(cls, variables: Variables, images: Sequence[np.ndarray], folds: np.ndarray) -> Extension:
        """Teaches one book of an exported model these images' features. `folds` has a number for each image."""
        raise NotImplementedError
