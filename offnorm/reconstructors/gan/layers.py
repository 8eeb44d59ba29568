"""The GAN's layers. Weights stay float32, and are cast to the type of the activations at use."""

import math

import numpy as np
import tensorflow as tf


class Layer(tf.Module):
    """A convolution or, with `side` 0, a dense layer."""

    def __init__(self, random: np.random.Generator, equalised: bool, inputs: int, outputs: int, side: int = 0) -> None:
        shape = (side, side, inputs, outputs) if side else (inputs, outputs)
        gain = math.sqrt(2 / math.prod(shape[:-1]))
        self.gain = gain if equalised else 1.0
        self.kernel = tf.Variable(random.standard_normal(shape, np.float32) * np.float32(gain / self.gain))
        self.bias = tf.Variable(tf.zeros(outputs))

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        """[batch, side, side, inputs] or [batch, inputs] -> the same with `outputs` channels."""
        if x.shape.rank == 2:  # scaling a batch is cheaper than scaling a dense kernel
            return self._add_bias(tf.matmul(x * self.gain, tf.cast(self.kernel, x.dtype)))
        return self._add_bias(tf.nn.conv2d(x, tf.cast(self.kernel * self.gain, x.dtype), 1, "SAME"))

    def after_upsampling(self, x: tf.Tensor, skip: tf.Tensor | None) -> tf.Tensor:
        """The same as `self(concat([upsample(x), skip]))`, in 4/9 of the multiplications for x.

        `x` is [batch, side, side, channels]. `skip` and the result have twice its side.
        """
        kernel = tf.cast(self.kernel * self.gain, x.dtype)
        _, side, _, channels = x.shape
        own, other = (kernel, None) if skip is None else tf.split(kernel, [channels, skip.shape[-1]], 2)
        # Repeating pixels and then a 3 x 3 convolution is one transposed 4 x 4 convolution with stride 2.
        flipped = tf.transpose(tf.reverse(own, [0, 1]), [0, 1, 3, 2])
        padded = tf.pad(flipped, [[1, 1], [1, 1], [0, 0], [0, 0]])
        summed = padded[1:, 1:] + padded[:-1, 1:] + padded[1:, :-1] + padded[:-1, :-1]
        shape = [None, 2 * side, 2 * side, kernel.shape[-1]]
        y = tf.ensure_shape(tf.nn.conv2d_transpose(x, summed, [batch_size(x), *shape[1:]], 2), shape)
        return self._add_bias(y if skip is None else y + tf.nn.conv2d(skip, other, 1, "SAME"))

    def _add_bias(self, y: tf.Tensor) -> tf.Tensor:
        return tf.nn.bias_add(y, tf.cast(self.bias, y.dtype))


def batch_size(x: tf.Tensor) -> int | tf.Tensor:
    """A number where the graph knows it, and else a tensor."""
    return x.shape[0] or tf.shape(x)[0]


def leaky(x: tf.Tensor) -> tf.Tensor:
    """The leaky ReLU of every layer."""
    return tf.nn.leaky_relu(x, 0.2)


def pixel_norm(x: tf.Tensor) -> tf.Tensor:
    """[..., channels], scaled so that the mean square over the channels is 1."""
    wide = tf.cast(x, tf.float32) if x.dtype == tf.float16 else x  # squares overflow float16
    return x * tf.cast(tf.math.rsqrt(tf.reduce_mean(tf.square(wide), -1, keepdims=True) + 1e-8), x.dtype)


def downsample(x: tf.Tensor, factor: int = 2) -> tf.Tensor:
    """[batch, height, width, channels] -> means over squares of side `factor`."""
    return x if factor == 1 else tf.nn.avg_pool2d(x, factor, factor, "VALID")


def upsample(x: tf.Tensor, factor: int = 2) -> tf.Tensor:
    """[batch, height, width, channels] -> each pixel repeated over a square of side `factor`."""
    _, height, width, channels = x.shape
    repeated = tf.tile(tf.reshape(x, [-1, 1, width, 1, channels]), [1, factor, 1, factor, 1])
    return tf.reshape(repeated, [-1, height * factor, width * factor, channels])


def blend(new: tf.Tensor, old: tf.Tensor, alpha: tf.Tensor) -> tf.Tensor:
    """Exactly `new` at α = 1, in any precision."""
    return new + tf.cast(1 - alpha, new.dtype) * (old - new)


def minibatch_deviation(x: tf.Tensor, group: int) -> tf.Tensor:
    """[batch, height, width, channels] -> one more channel: the deviation within each run of `group` examples.

    A group is a run of neighbours, so that replicas can cut a batch between groups.
    """
    _, height, width, channels = x.shape
    group = math.gcd(group, x.shape[0])
    grouped = tf.reshape(tf.cast(x, tf.float32), [-1, group, height * width * channels])
    variance = tf.reduce_mean(tf.square(grouped - tf.reduce_mean(grouped, 1, keepdims=True)), 1)
    deviation = tf.cast(tf.reduce_mean(tf.sqrt(variance + 1e-8), 1, keepdims=True), x.dtype)
    plane = tf.reshape(tf.tile(deviation, [1, group * height * width]), [-1, height, width, 1])
    return tf.concat([x, plane], -1)
