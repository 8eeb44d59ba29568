"""Passes over normal images that the reconstructor never saw, or that it can leave out."""

import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np
import safetensors.numpy
import tensorflow as tf

from offnorm.base import files, progress
from offnorm.base.errors import OffnormError
from offnorm.base.machine import side_by_side
from offnorm.calibration import scoring
from offnorm.data import records, splitting
from offnorm.images import geometry
from offnorm.reconstructors.stored import Trained

Arrays = dict[str, np.ndarray]
KEPT_FILE = "errors.safetensors"


@dataclasses.dataclass(frozen=True)
class Case:
    """One image. With a `fold` it is a training image, and is scored by the reconstructor without that fold."""

    data: tf.Tensor
    fold: int | None = None
    anomalous: bool = False
    mask: bytes = b""


def held_out(examples: records.Examples, split: str) -> Iterator[Case]:
    """The images of a split that the reconstructor never saw."""
    for record in examples.dataset(split):
        yield Case(record[records.IMAGE], None, bool(record["label"]), record[records.MASK].numpy())


def cross_fitted(trained: Trained, examples: records.Examples, start: int, stop: int) -> Iterator[Case]:
    """The training images from position `start` up to `stop`."""
    for record in examples.dataset(splitting.RECONSTRUCTION).take(stop).skip(start):
        yield Case(record[records.IMAGE], int(record["block"]) % trained.description.folds)


class Reconstructing:
    """The exported model's own steps from a file's bytes to its errors."""

    def __init__(self, trained: Trained) -> None:
        def errors(image: tf.Tensor, fold: tf.Tensor | None = None) -> scoring.Named:
            found = scoring.reconstruct(trained, image, fold)
            return {name: found[name] for name in ("errors", "diffuse") if name in found}

        image, fold = tf.TensorSpec([None, None, 3]), tf.TensorSpec([], tf.int64)
        self._with_all = tf.function(lambda image: errors(image), [image], autograph=False)
        self._without_fold = tf.function(errors, [image, fold], autograph=False)
        self.decode = tf.function(
            lambda data: geometry.decode(data, trained.frame), [tf.TensorSpec([], tf.string)], autograph=False
        )

    def errors_of(self, image: tf.Tensor | np.ndarray, fold: int | None) -> Arrays:
        """Decoded RGB -> `errors` [rows, columns, channels], and `diffuse` [parts] if there is any."""
        found = self._with_all(image) if fold is None else self._without_fold(image, fold)
        arrays = {name: value.numpy() for name, value in found.items()}
        if not all(np.isfinite(value).all() for value in arrays.values()):
            raise OffnormError(
                "The reconstructor gives NaN or infinite errors. Train it again with a lower learning rate."
            )
        return arrays

    def over(self, cases: Iterable[Case], count: int) -> Iterator[tuple[Case, Arrays]]:
        """Each case with its errors, in order. `count` is for the progress bar."""

        def one(case: Case) -> tuple[Case, Arrays]:
            return case, self.errors_of(self.decode(case.data), case.fold)

        for done, result in enumerate(side_by_side(one, cases), 1):
            progress.advance("scoring", done, count)
            yield result


def save_errors(found: list[Arrays], folder: str) -> None:
    """Keep the errors of the first training images, which ThresholdTrainer then need not compute again."""
    flat = {f"{position}/{name}": value for position, one in enumerate(found) for name, value in one.items()}
    files.write(files.join(folder, KEPT_FILE), safetensors.numpy.save(flat))


def load_errors(folder: str) -> list[Arrays]:
    """What `save_errors` kept; nothing for a distribution of release 0.1."""
    path = files.join(folder, KEPT_FILE)
    by_position: dict[int, Arrays] = {}
    for key, value in (safetensors.numpy.load(files.read(path)) if files.exists(path) else {}).items():
        position, name = key.split("/")
        by_position.setdefault(int(position), {})[name] = value
    return [by_position[position] for position in sorted(by_position)]
