"""The GAN's whole-image errors: how unusual a tile is in its own nets' features, where its pixels show nothing."""

import numpy as np
import tensorflow as tf

from offnorm.reconstructors.gan.networks import DownNet, Pass

CRITIC_BLOCKS = 2  # the finest. Its coarser blocks learn what gives a fake away, which says little about a real tile
RIDGE = 0.1  # added to the descriptors' correlations, since there are about as many of them as training tiles
LEAST_DEVIATION = 1e-4


def encoder_descriptor(encoder: DownNet, images: tf.Tensor, rebuilt: tf.Tensor, run: Pass) -> tf.Tensor:
    """[batch, width]: how far each feature moves when the reconstruction is encoded again, as in GANomaly."""
    own, again = (_features(encoder, batch, run) for batch in (images, rebuilt))
    return tf.concat([tf.reduce_mean(tf.abs(a - b), [1, 2]) for a, b in zip(own, again, strict=True)], 1)


def critic_descriptor(critic: DownNet, images: tf.Tensor, run: Pass) -> tf.Tensor:
    """[batch, width]: the texture as the critic sees it, which is each fine feature's mean and deviation."""
    moments = [tf.nn.moments(layer, [1, 2]) for layer in _features(critic, images, run)[:CRITIC_BLOCKS]]
    return tf.concat([part for mean, variance in moments for part in (mean, tf.sqrt(variance))], 1)


def width_of(name: str, filters: tuple[int, ...]) -> int:
    """Of a descriptor, given each block's filters from the coarsest up."""
    return sum(filters) if name == "encoder" else 2 * sum(filters[-CRITIC_BLOCKS:])


def _features(net: DownNet, images: tf.Tensor, run: Pass) -> list[tf.Tensor]:
    """One layer of each block, from the finest down."""
    base, features = net.trunk(images, run)
    return [*features.values(), base]


class Usual(tf.Module):
    """A Gaussian over one descriptor of the training tiles."""

    def __init__(self, width: int) -> None:
        self.mean = tf.Variable(tf.zeros([width]), trainable=False)
        self.whitening = tf.Variable(tf.zeros([width, width]), trainable=False)

    def fit(self, descriptors: np.ndarray) -> None:
        """From [tiles, width]."""
        mean, deviation = descriptors.mean(0, np.float64), np.maximum(descriptors.std(0, np.float64), LEAST_DEVIATION)
        standard = (descriptors - mean) / deviation
        correlation = standard.T @ standard / len(standard) + RIDGE * np.eye(len(mean))
        whitening = np.linalg.cholesky(np.linalg.inv(correlation)) / deviation[:, None]
        self.mean.assign(mean.astype(np.float32))
        self.whitening.assign(whitening.astype(np.float32))

    def error(self, descriptors: tf.Tensor) -> tf.Tensor:
        """[batch, width] -> [batch, 1]: log(1 + the Mahalanobis distance), whose tail is short enough to scale."""
        return tf.math.log(1 + tf.norm((descriptors - self.mean) @ self.whitening, axis=1, keepdims=True))
