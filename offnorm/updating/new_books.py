"""A model's codebooks with the images of a new condition in them, and the means to do without each of those."""

import threading
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from offnorm.base import progress
from offnorm.base.machine import side_by_side
from offnorm.calibration import passes
from offnorm.images import changes, geometry
from offnorm.reconstructors import descriptors
from offnorm.reconstructors.codebook import kinds
from offnorm.reconstructors.codebook.sampling import TILES_SAMPLED
from offnorm.reconstructors.stored import Trained
from offnorm.updating.normals import NewImage, errors_of_each

LEARNED_IMAGES = 40  # any further images only calibrate
FOLDS = 10
FEATURES_OF_AN_IMAGE = 1024


class NewBooks:
    """It changes the variables of `trained`."""

    def __init__(self, trained: Trained, reconstructing: passes.Reconstructing, images: Sequence[NewImage]) -> None:
        self._variables, self._reconstructing = trained.adaptable, reconstructing
        self._as_trained = {name: variable.numpy() for name, variable in self._variables.items()}
        self._features = _features(trained, images)
        self._lock = threading.Lock()
        self.learn(images)

    def learn(self, images: Sequence[NewImage]) -> None:
        """These in place of those learned so far, of which they must be some."""
        self.learned = list(images)
        self._has_groups = len({image.entry.group or image.digest for image in images}) > 1
        blocks = sorted({self._block_of(image) for image in images})
        self._folds = {block: number % FOLDS for number, block in enumerate(blocks)}
        for name, values in self._as_trained.items():
            self._variables[name].assign(values)
        features = [own for image in images for own in self._features[image.digest]]
        folds = [self.fold_of(image) for image in images for _ in self._features[image.digest]]
        self._extensions = kinds.extend(self._variables, features, np.array(folds))

    def fold_of(self, image: NewImage) -> int | None:
        """None if nothing was learned of this image or its group."""
        return self._folds.get(self._block_of(image))

    def errors_of(self, image: np.ndarray, fold: int | None) -> passes.Arrays:
        """Of a decoded image, without that fold. The books do without one fold at a time, so threads take turns."""
        with self._lock:
            self._leave_out(fold)
            return self._reconstructing.errors_of(image, None)

    def errors_of_each(self, images: Sequence[NewImage]) -> list[passes.Arrays]:
        """Each without its own fold."""
        found: dict[str, passes.Arrays] = {}
        for fold in dict.fromkeys(map(self.fold_of, images)):
            own = [image for image in images if self.fold_of(image) == fold]
            self._leave_out(fold)
            errors = errors_of_each(own, self._reconstructing, len(found), len(images))
            found |= {image.digest: one for image, one in zip(own, errors, strict=True)}
        return [found[image.digest] for image in images]

    def make_whole(self) -> None:
        self._leave_out(None)

    def _leave_out(self, fold: int | None) -> None:
        for extension in self._extensions:
            extension.leave_out(fold)

    def _block_of(self, image: NewImage) -> str:
        """Groups stay whole, unless there is only one."""
        return (self._has_groups and image.entry.group) or image.digest


def _features(trained: Trained, images: Sequence[NewImage]) -> dict[str, list[kinds.Seen]]:
    """By digest: those of the image as it is, and of a changed copy if the model tolerates changes."""
    frame = trained.frame

    @tf.function(input_signature=[tf.TensorSpec([], tf.string), tf.TensorSpec([], tf.int64)], autograph=False)
    def look_up(data: tf.Tensor, copy: tf.Tensor) -> dict[str, tf.Tensor]:
        original = geometry.decode(data, frame)
        image = tf.cond(copy < 0, lambda: original, lambda: changes.to_learn(original, frame, copy))
        tiles = geometry.tiles_of(geometry.fit(image, frame), frame)
        found = trained(tiles[:: 1 + tf.shape(tiles)[0] // TILES_SAMPLED])
        return {name: value for name, value in found.items() if descriptors.is_feature(name)}

    def features_of(number: int) -> list[kinds.Seen]:
        data, copies = images[number].encoded(), [-1, number] if frame.tolerance.needs_copies else [-1]
        return [{name: _thinned(value.numpy()) for name, value in look_up(data, copy).items()} for copy in copies]

    features = {}
    for image, found in zip(images, side_by_side(features_of, range(len(images))), strict=True):
        features[image.digest] = found
        progress.advance("learning", len(features), len(images))
    return features


def _thinned(features: np.ndarray) -> np.ndarray:
    """A local view's [tiles, rows, columns, width] as a bounded sample, so that large images fit in memory."""
    if features.ndim < 4:
        return features
    return np.random.default_rng(0).permutation(features.reshape(-1, features.shape[-1]))[:FEATURES_OF_AN_IMAGE].copy()
