"""Taking the tolerated changes out of a whole image's features, after NFAD."""

import numpy as np
import tensorflow as tf

DIRECTIONS = 16
FOR_EACH_DIRECTION = 4  # copies, and dimensions, that it takes to spare one


class Nuisance(tf.Module):
    """The directions in which changed copies differ most from their images. So a few copies speak for all images."""

    def __init__(self, width: int) -> None:
        self.directions = tf.Variable(tf.zeros([width, DIRECTIONS]), trainable=False)

    def fit(self, differences: np.ndarray) -> None:
        """`differences` is [copies, width]."""
        count = min(DIRECTIONS, min(differences.shape) // FOR_EACH_DIRECTION)
        if count:
            leading = np.linalg.svd(differences, full_matrices=False)[2][:count]
            self.directions[:, :count].assign(leading.T)

    def removed_from(self, features: tf.Tensor) -> tf.Tensor:
        """[count, width] -> [count, width]"""
        return features - tf.matmul(features @ self.directions, self.directions, transpose_b=True)
