"""The training images, as a reconstructor asks for them."""

import functools
import os
import tempfile

import tensorflow as tf

from offnorm.data import records, splitting
from offnorm.images import geometry
from offnorm.runtime.model.frame import Frame

VALIDATION_TILES = 64


class TrainingData:
    def __init__(self, examples: records.Examples, frame: Frame, scratch: str) -> None:
        self._examples, self._frame, self._scratch = examples, frame, scratch
        self._cached: dict[str, tf.data.Dataset] = {}
        self._counts: dict[str, int] = {}

    @property
    def records(self) -> tf.data.Dataset:
        """The undecoded records of the `reconstruction` split."""
        return self._examples.dataset(splitting.RECONSTRUCTION)

    @functools.cached_property
    def tiles(self) -> tf.data.Dataset:
        """(tile in [0, 1], class number), decoded and resized once."""
        return self.cached("tiles", self._tiles(splitting.RECONSTRUCTION))

    @property
    def tile_count(self) -> int:
        _ = self.tiles
        return self._counts["tiles"]

    @functools.cached_property
    def validation(self) -> tf.data.Dataset:
        """Like `tiles`, of held-out normal images. They are for watching, and never decide anything."""
        return self.cached("validation", self._tiles(splitting.ERROR_DISTRIBUTION).take(VALIDATION_TILES))

    def cached(self, name: str, dataset: tf.data.Dataset) -> tf.data.Dataset:
        """Compute a dataset once, into a temporary file, so that memory does not grow with it."""
        if name not in self._cached:
            self._cached[name] = dataset.cache(os.path.join(self._scratch, name))
            self._counts[name] = sum(1 for _ in self._cached[name])
        return self._cached[name]

    def new_folder(self) -> str:
        """An empty local one, which lasts as long as the training."""
        return tempfile.mkdtemp(dir=self._scratch)

    def _tiles(self, split: str) -> tf.data.Dataset:
        classes = tf.constant(self._examples.summary.classes or [""])

        def cut(record: dict[str, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
            tiles = geometry.tiles_of(geometry.load(record[records.IMAGE], self._frame), self._frame)
            return tiles, tf.fill(tf.shape(tiles)[:1], tf.argmax(classes == record["class"], output_type=tf.int32))

        return (
            self._examples.dataset(split).map(tf.autograph.experimental.do_not_convert(cut), tf.data.AUTOTUNE).unbatch()
        )
