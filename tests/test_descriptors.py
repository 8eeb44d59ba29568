"""The descriptors that learned heads read."""

import numpy as np
import pytest
import tensorflow as tf

from offnorm.reconstructors import descriptors


@pytest.mark.parametrize("tiles", [1, 2])
def test_a_spot_does_not_jump_where_errors_tie(tiles):
    features = np.random.default_rng(0).standard_normal((tiles, 4, 4, 8), np.float32)

    def spot(errors):
        outputs = {"errors": tf.constant(errors, tf.float32), "local_0": tf.constant(features)}
        return descriptors.of_image(descriptors.of_tiles(outputs))[descriptors.SPOT].numpy()

    apart = np.arange(tiles * 16.0).reshape(tiles, 4, 4, 1)
    assert spot(apart) == pytest.approx(features[-1, -1, 1:].mean(0), abs=1e-6)
    rounded = [spot(1 + np.random.default_rng(seed).normal(0, 1e-6, apart.shape)) for seed in range(2)]
    assert rounded[0] == pytest.approx(rounded[1], abs=1e-3)
