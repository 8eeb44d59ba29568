"""The errors of things that keep their place: one that is missing, and one that does not belong there.

The local error asks whether each patch is normal, and an empty place is. This asks the reverse too: whether all that
the most similar good images show is in this one, at about the same place.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from offnorm.config.reconstructors import ReconstructorSettings, View
from offnorm.images import poses
from offnorm.reconstructors.base import Context, Term
from offnorm.reconstructors.codebook import coreset, screening
from offnorm.reconstructors.codebook.books import zeros
from offnorm.reconstructors.codebook.kind import Described, ErrorKind, Errors, Look, Material, Variables
from offnorm.reconstructors.codebook.plan import Plan
from offnorm.reconstructors.codebook.sketch import WIDTH, Sketch

MISSING, OUT_OF_PLACE = "something is missing", "something is out of place"
REFERENCES = 128
COMPARED = 5
TOP_CELLS = 3
# A small move raises the error along every edge. So this much of what a fifth of the cells reach is taken off.
BACKGROUND, BACKGROUND_CELLS = 0.8, 0.2
UNUSED = 1e6  # added to the distance of a reference that must not be compared
OUT_OF_REACH = 1e3
# `restlessness` up to which the errors count in full, and from which they are left out.
STILL, RESTLESS = 0.08, 0.14
MISSING_WEIGHT, OUT_OF_PLACE_WEIGHT = 1.5, 0.5
CHANCE_DEVIATIONS = 3.0


class MissingError(ErrorKind):
    """One book, and two numbers with their maps. Its table is [images, cells, width]."""

    kind = "missing"
    most_images = 256

    @classmethod
    def views(cls, settings: ReconstructorSettings) -> Sequence[View]:
        return settings.codebook.views if settings.codebook.contents else ()

    def __init__(self, context: Context, widths: Sequence[int]) -> None:
        super().__init__(context, widths)
        self._sketch = Sketch(context.frame, widths)
        self.books = {self.kind: References(self._sketch.grid)}

    def row_specs(self, plan: Plan) -> tf.TensorSpec:
        return tf.TensorSpec([self._sketch.cells, WIDTH])

    def sample(self, by_pose: Mapping[str, Described], plan: Plan, seed: tf.Tensor) -> tf.Tensor:
        return by_pose[poses.UPRIGHT][self.kind][0]

    def oddness(self, tables: np.ndarray, blocks: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Only what is beyond chance, so that it does not blur what the other kinds see."""
        sketches, own_blocks, odd = tables.astype(np.float32), blocks[: len(tables)], np.zeros(len(blocks))
        if stillness(sketches, own_blocks):
            errors = [
                _top(self.books[self.kind].compare(sketch[None], sketches[rows][None])[0])[0]
                for sketch, rows in zip(sketches, _likest(sketches, own_blocks), strict=True)
            ]
            odd[: len(tables)] = np.maximum(screening.standard_scores(np.array(errors)) - CHANCE_DEVIATIONS, 0)
        return odd

    def fit(self, material: Material, random: np.random.Generator) -> None:
        sketches, images = material.with_copies(material.undoubted)
        originals = len(set(images))
        trust = stillness(sketches[:originals].astype(np.float32), material.fold_of[0, images[:originals]])
        self.is_useful = trust > 0
        if self.is_useful:
            self.terms = [Term(MISSING, trust * MISSING_WEIGHT), Term(OUT_OF_PLACE, trust * OUT_OF_PLACE_WEIGHT)]
            self.books[self.kind].fit(sketches, material.left_out(images), random)

    def describe(self, look: Look) -> dict[str, tf.Tensor]:
        return {self.kind: self._sketch(look)}

    def errors(self, features: Described, fold: tf.Tensor | None) -> Errors:
        both = self.books[self.kind](features[self.kind], fold)
        return Errors(numbers=[_top(one) for one in both], term_maps=[self._sketch.as_maps(one) for one in both])

    @classmethod
    def extend(cls, variables: Variables, images: Sequence[np.ndarray], folds: np.ndarray) -> "_MoreReferences":
        return _MoreReferences(variables, images, folds)


class References(tf.Module):
    """The sketches of some good images, chosen to cover the rest."""

    def __init__(self, grid: Sequence[int]) -> None:
        places = np.indices(grid).reshape(2, -1).T
        is_far = np.abs(places[:, None] - places).max(-1) > 1
        self._reach, self._cells = np.float32(OUT_OF_REACH) * is_far, len(places)
        self.sketches, self.lengths = zeros(REFERENCES, self._cells * WIDTH), zeros(REFERENCES)

    def adaptable(self) -> dict[str, tf.Variable]:
        """`lengths` has each sketch's squared length, and `UNUSED` more for those that only fill the book up."""
        return {"sketches": self.sketches, "lengths": self.lengths}

    def fit(self, sketches: np.ndarray, left_out: np.ndarray, random: np.random.Generator) -> None:
        """`sketches` is [images, cells, width], and `left_out` [folds, images] says which each fold's book lacks."""
        flat = sketches.reshape(len(sketches), -1).astype(np.float32)
        chosen = _covering(flat, REFERENCES, random)
        rows, is_filling = np.resize(chosen, REFERENCES), np.arange(REFERENCES) >= len(chosen)
        lengths = np.square(flat[rows]).sum(1) + np.float32(UNUSED) * is_filling
        self.sketches.assign(flat[rows])
        self.lengths.assign(lengths)
        self.fold_lengths = tf.Variable(lengths + np.float32(2 * UNUSED) * left_out[:, rows], trainable=False)

    def __call__(self, sketches: tf.Tensor, fold: tf.Tensor | None = None) -> tuple[tf.Tensor, tf.Tensor]:
        """`compare`, with the references that are most like each of [batch, cells, width]."""
        lengths = self.lengths if fold is None else tf.gather(self.fold_lengths, fold)
        products = tf.matmul(tf.reshape(sketches, [-1, self._cells * WIDTH]), self.sketches, transpose_b=True)
        likest = tf.math.top_k(2 * products - lengths, COMPARED).indices
        return self.compare(sketches, tf.gather(self.sketches, likest))

    def compare(self, sketches: tf.Tensor, references: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Both [batch, cells]: how far the references' cells are from the image's nearby, and the other way round."""
        theirs = tf.reshape(references, [-1, COMPARED * self._cells, WIDTH])
        but_own_length = tf.reduce_sum(tf.square(theirs), 2, keepdims=True) - 2 * tf.matmul(
            theirs, sketches, transpose_b=True
        )
        least = tf.reduce_min(tf.reshape(but_own_length, [-1, COMPARED, self._cells, self._cells]), 1)
        squared = least + tf.reduce_sum(tf.square(sketches), 2)[:, None] + self._reach  # [batch, theirs, own]
        missing, out_of_place = (tf.sqrt(tf.maximum(tf.reduce_min(squared, axis), 0.0) + 1e-4) for axis in (2, 1))
        return missing, out_of_place


class _MoreReferences:
    """The new images take the free places and then, up to half of the book, those that were chosen last."""

    def __init__(self, variables: Variables, images: Sequence[np.ndarray], folds: np.ndarray) -> None:
        sketches, lengths = variables["sketches"].numpy(), variables["lengths"].numpy()
        new = np.stack([tiles[0].ravel() for tiles in images])
        filled = int(np.sum(lengths < UNUSED))
        kept = min(filled, max(len(lengths) // 2, len(lengths) - len(new)))
        added = _covering(new, len(lengths) - kept, np.random.default_rng(0))
        self._rows, self._fold_of = kept + np.arange(len(added)), folds[added]
        sketches[self._rows], lengths[self._rows] = new[added], np.square(new[added]).sum(1)
        variables["sketches"].assign(sketches)
        self._lengths, self._variable = lengths, variables["lengths"]

    def leave_out(self, fold: int | None) -> None:
        lengths = self._lengths.copy()
        lengths[self._rows[self._fold_of == fold]] += 2 * UNUSED
        self._variable.assign(lengths)


def restlessness(sketches: np.ndarray, blocks: np.ndarray) -> float:
    """How much good images differ from their likest others, as a share of what shuffling their cells would give."""
    likest, means = _likest(sketches, blocks), sketches.mean(1)
    lengths = np.square(sketches).sum(2).mean(1)
    as_they_are = np.stack([np.square(sketches[rows] - sketches).sum(2).mean(1) for rows in likest.T], 1)
    shuffled = lengths[:, None] + lengths[likest] - 2 * np.einsum("iw,ikw->ik", means, means[likest])
    return float(np.median(as_they_are / (shuffled + 1e-12)))


def stillness(sketches: np.ndarray, blocks: np.ndarray) -> float:
    """1 where things keep their place, and 0 where they do not, or where too few images can tell."""
    if len(blocks) < 2 * COMPARED:
        return 0.0
    return float(np.interp(restlessness(sketches, blocks), [STILL, RESTLESS], [1, 0]))


def _likest(sketches: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    """[images, COMPARED] rows, from other blocks as far as there are any, and never the image's own."""
    flat = sketches.reshape(len(sketches), -1)
    products = flat @ flat.T
    distances = np.diag(products) - 2 * products + UNUSED * (blocks[:, None] == blocks)
    np.fill_diagonal(distances, np.inf)
    return np.argsort(distances, 1)[:, :COMPARED]


def _covering(flat: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Rows, each the farthest from the earlier ones."""
    selector = coreset.Selector(coreset.projected(flat, random), random)
    chosen, distances = [0], selector.distances(np.array([0]))
    while len(chosen) < min(count, len(flat)):
        distances[chosen] = -np.inf
        chosen.append(int(distances.argmax()))
        distances = np.minimum(distances, selector.distances(np.array(chosen[-1:])))
    return np.array(chosen)


def _top(errors: tf.Tensor) -> tf.Tensor:
    """[batch, cells] -> [batch]"""
    cells = errors.shape[-1]
    highest = tf.math.top_k(errors, min(cells, max(2 * TOP_CELLS, round(BACKGROUND_CELLS * cells)))).values
    return tf.reduce_mean(highest[:, :TOP_CELLS], 1) - BACKGROUND * tf.reduce_min(highest, 1)
