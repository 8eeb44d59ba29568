"""Keeping the backbones' features on the disk, so that a set can be trained many times for the price of one."""

import hashlib
import pathlib
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from offnorm.backbones.features import Features
from offnorm.reconstructors.codebook.layout import LayoutFeatures

_ALIVE = []  # a saved graph calls back into these functions, which TensorFlow holds only weakly


def keep_in(folder: pathlib.Path) -> None:
    """From now on, in this process. Its models work in no other, and the folder serves one preset's views."""
    tf.config.threading.set_inter_op_parallelism_threads(16)  # a thread that waits for a backbone cannot run it too
    folder.mkdir(parents=True, exist_ok=True)
    for kind in (Features, LayoutFeatures):
        kind.__call__ = _through(folder, kind.__call__)


def _through(folder: pathlib.Path, compute: Callable[[Any, tf.Tensor], Any]) -> Callable[[Any, tf.Tensor], Any]:
    traced = {}

    def cached(module: Any, tiles: tf.Tensor) -> Any:
        if module not in traced:
            with tf.init_scope():
                function = tf.function(lambda batch: compute(module, batch), autograph=False)
                traced[module] = function.get_concrete_function(tf.TensorSpec([None, None, None, 3]))
        function = traced[module]
        outputs = tf.nest.flatten(function.structured_outputs)
        shapes = [output.shape for output in outputs]

        def look_up(pixels: np.ndarray) -> list[np.ndarray]:
            key = hashlib.sha1(f"{shapes}{pixels.shape}".encode() + pixels.tobytes()).hexdigest()
            path = folder / f"{key}.npz"
            if not path.exists():
                found = [value.numpy() for value in tf.nest.flatten(function(tf.constant(pixels)))]
                partial = path.with_suffix(f".{id(pixels)}.npz")
                np.savez(partial, *found)
                partial.rename(path)
            with np.load(path) as arrays:
                return list(arrays.values())

        _ALIVE.append(tf.compat.v1.get_default_graph())
        found = tf.numpy_function(look_up, [tiles], [tf.float32] * len(outputs), stateful=False)
        return tf.nest.pack_sequence_as(
            function.structured_outputs, list(map(tf.ensure_shape, tf.nest.flatten(found), shapes))
        )

    return cached
