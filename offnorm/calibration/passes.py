"""Passes from images to their errors, scores and maps, by the exported model's own steps."""

import functools
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import tensorflow as tf

from offnorm.base import files, progress
from offnorm.base.errors import OffnormError
from offnorm.base.machine import side_by_side
from offnorm.calibration.cases import Case
from offnorm.images import changes, geometry
from offnorm.reconstructors import stored
from offnorm.reconstructors.base import TERM_MAPS
from offnorm.reconstructors.descriptors import DESCRIPTORS
from offnorm.reconstructors.known_errors import Arrays
from offnorm.reconstructors.stored import Trained
from offnorm.runtime.model.frame import Frame
from offnorm.scoring import image_graph
from offnorm.scoring.distribution import Distribution
from offnorm.scoring.lesson import Lesson


class Reconstructing:
    """From a file's bytes to its errors, less those that `lesson` forgives."""

    def __init__(self, trained: Trained, lesson: Lesson = image_graph.NO_LESSON) -> None:
        def errors(image: tf.Tensor, fold: tf.Tensor | None = None) -> image_graph.Named:
            found = image_graph.reconstruct(trained, image, fold, lesson)
            return {name: found[name] for name in ("errors", "diffuse", TERM_MAPS, *DESCRIPTORS) if name in found}

        frame, image, number = trained.frame, tf.TensorSpec([None, None, 3]), tf.TensorSpec([], tf.int64)
        self._with_all = tf.function(lambda image: errors(image), [image], autograph=False)
        self._without_fold = tf.function(errors, [image, number], autograph=False)
        self._changed = tf.function(
            lambda image, copy: changes.to_calibrate(image, frame, copy), [image, number], autograph=False
        )
        self.trained, self.decode = trained, functools.partial(geometry.decode, frame=frame)

    def errors_of(self, image: tf.Tensor | np.ndarray, fold: int | None) -> Arrays:
        """Decoded RGB -> `errors` [rows, columns, channels], and any `diffuse`, `term_maps` and descriptors."""
        found = self._with_all(image) if fold is None else self._without_fold(image, fold)
        arrays = {name: value.numpy() for name, value in found.items()}
        if not all(np.isfinite(value).all() for value in arrays.values()):
            raise OffnormError(
                "The reconstructor gives NaN or infinite errors. Train it again with a lower learning rate."
            )
        return arrays

    def over(
        self, cases: Iterable[Case], count: int, known: Mapping[str, Arrays] | None = None
    ) -> Iterator[tuple[Case, Arrays]]:
        """Each case with its errors, in order. `count` is for the progress bar, and `known` spares work by key."""

        def one(case: Case) -> tuple[Case, Arrays]:
            if known and case.key in known:
                return case, known[case.key]
            image = self.decode(case.data)
            return case, self.errors_of(image if case.copy is None else self._changed(image, case.copy), case.fold)

        for done, result in enumerate(side_by_side(one, cases), 1):
            progress.advance("scoring", done, count)
            yield result


def opened(folder: str) -> Reconstructing:
    """For the reconstructor in that folder. Components in one process share it, since it takes seconds to start."""
    return _opened(files.absolute(folder), stored.fingerprint(folder))


@functools.lru_cache(maxsize=1)
def _opened(folder: str, _fingerprint: bytes) -> Reconstructing:
    return Reconstructing(Trained(folder))


class Judge:
    """From errors to the score and the map."""

    def __init__(self, fitted: Distribution, frame: Frame) -> None:
        self.fitted, self.frame = fitted, frame
        specs = {"errors": tf.TensorSpec([None, None, fitted.mean.shape[-1]])}
        if fitted.fit.diffuse:
            specs["diffuse"] = tf.TensorSpec([len(fitted.fit.diffuse)])
        if fitted.fit.term_maps:
            specs[TERM_MAPS] = tf.TensorSpec([None, None, len(fitted.fit.term_maps)])
        specs |= {name: tf.TensorSpec([None]) for name in fitted.lesson.reads}
        self._inputs = list(specs)
        self._judge = tf.function(lambda found: image_graph.judge(fitted, found, frame), [specs], autograph=False)

    def __call__(self, found: Arrays) -> tuple[float, np.ndarray]:
        judged = self._judge({name: found[name] for name in self._inputs})
        return float(judged["score"]), judged["anomaly_map"].numpy()
