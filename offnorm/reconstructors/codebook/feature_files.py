"""The training images' whole features, kept on the disk until the books are filled, to spare a second pass."""

import os
from collections.abc import Mapping

import tensorflow as tf

from offnorm.reconstructors.codebook.kind import Described

MOST_CELLS = 300_000  # of all kept images: about 1 GB with two views. Later images are simply looked at again


class FeatureFiles:
    """One file for each of the first images. A resumed training has none for those that it saw before."""

    def __init__(self, folder: str, shapes: Mapping[str, tf.TensorShape], cells_of_an_image: int) -> None:
        self._folder, self._shapes, self._most = folder, shapes, MOST_CELLS // cells_of_an_image

    def write(self, position: tf.Tensor, features: Described, cells: tf.Tensor, is_whole: tf.Tensor) -> None:
        """In a graph. `is_whole` says that the features are of the whole image, as one tile of `cells`."""

        def written() -> bool:
            parts = [tf.io.serialize_tensor(one) for one in (cells, *(features[name] for name in self._shapes))]
            tf.io.write_file(self._path(position), tf.io.serialize_tensor(tf.stack(parts)))
            return True

        tf.cond(is_whole & (position < self._most), written, lambda: False)

    def positions(self) -> list[int]:
        return sorted(map(int, os.listdir(self._folder)))

    def read(self, position: tf.Tensor) -> tuple[Described, tf.Tensor]:
        """The features and the cells."""
        stacked = tf.io.parse_tensor(tf.io.read_file(self._path(position)), tf.string)
        cells, *parts = tf.unstack(stacked, 1 + len(self._shapes))
        features = {
            name: tf.ensure_shape(tf.io.parse_tensor(part, tf.float32), shape)
            for (name, shape), part in zip(self._shapes.items(), parts, strict=True)
        }
        return features, tf.ensure_shape(tf.io.parse_tensor(cells, tf.int32), [2])

    def _path(self, position: tf.Tensor) -> tf.Tensor:
        return tf.strings.join([self._folder, tf.strings.as_string(position)], os.sep)
