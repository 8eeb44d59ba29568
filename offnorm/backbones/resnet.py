"""A ResNet (He et al. 2016), frozen and cut off after the last stage in use. Its four stages are its blocks."""

import itertools
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from offnorm.backbones import weights
from offnorm.backbones.base import Backbone, frozen
from offnorm.backbones.weights import Weights
from offnorm.config.backbones import BackboneSettings

NORM_EPSILON = 1e-5


class _Convolution(tf.Module):
    """With the batch norm that follows it folded in."""

    def __init__(self, stored: Weights, layer: str, norm: str, stride: int = 1) -> None:
        gain = stored[f"{norm}.weight"] / np.sqrt(stored[f"{norm}.running_var"] + NORM_EPSILON)
        self.kernel = frozen(stored[f"{layer}.weight"].transpose(2, 3, 1, 0) * gain)
        self.bias = frozen(stored[f"{norm}.bias"] - stored[f"{norm}.running_mean"] * gain)
        self._stride = stride

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        if self._stride == 1:
            return tf.nn.bias_add(tf.nn.conv2d(x, self.kernel, 1, "SAME"), self.bias)
        padded = _pad(x, self.kernel.shape[0] // 2)
        return tf.nn.bias_add(tf.nn.conv2d(padded, self.kernel, self._stride, "VALID"), self.bias)


def _pad(x: tf.Tensor, rim: int) -> tf.Tensor:
    """On both sides, as the weights were trained. With a stride, TensorFlow's own padding is lopsided."""
    return tf.pad(x, [[0, 0], [rim, rim], [rim, rim], [0, 0]])


class _Unit(tf.Module):
    """A residual unit of two convolutions, or a bottleneck of three."""

    def __init__(self, stored: Weights, at: str, stride: int) -> None:
        count = 3 if f"{at}.conv3.weight" in stored else 2
        strided = count - 1  # the first of its 3 x 3 convolutions
        self.layers = [
            _Convolution(stored, f"{at}.conv{number}", f"{at}.bn{number}", stride if number == strided else 1)
            for number in range(1, count + 1)
        ]
        projects = f"{at}.downsample.0.weight" in stored
        self.shortcut = _Convolution(stored, f"{at}.downsample.0", f"{at}.downsample.1", stride) if projects else None

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        residual = x
        for layer in self.layers[:-1]:
            residual = tf.nn.relu(layer(residual))
        return tf.nn.relu(self.layers[-1](residual) + (self.shortcut(x) if self.shortcut else x))


class ResNet(Backbone):
    """Built from tensors under the names that timm and torchvision give them."""

    def __init__(self, settings: BackboneSettings, depth: int) -> None:
        super().__init__(settings, depth)
        self._mean, self._deviation = np.array([settings.pixel_mean, settings.pixel_deviation], np.float32)
        stored = weights.read(settings, f"layer{depth}.0.conv1.weight", f"a ResNet with {depth} stages")
        self.stem = _Convolution(stored, "conv1", "bn1", 2)
        self.stages = [_stage(stored, number) for number in range(1, depth + 1)]

    @classmethod
    def patch(cls, settings: BackboneSettings) -> int:
        return 8  # the second stage's

    def width(self, block: int) -> int:
        return int(self.stages[block - 1][-1].layers[-1].bias.shape[0])

    def __call__(self, images: tf.Tensor, blocks: Sequence[int]) -> list[tf.Tensor]:
        x = tf.nn.relu(self.stem((images - self._mean) / self._deviation))
        x = tf.nn.max_pool2d(_pad(x, 1), 3, 2, "VALID")
        outputs = []
        for stage in self.stages[: max(blocks)]:
            for unit in stage:
                x = unit(x)
            outputs.append(x)
        return [outputs[block - 1] for block in blocks]


def _stage(stored: Weights, number: int) -> list[_Unit]:
    names = (f"layer{number}.{index}" for index in itertools.count())
    present = list(itertools.takewhile(lambda name: f"{name}.conv1.weight" in stored, names))
    return [_Unit(stored, name, 2 if number > 1 and name == present[0] else 1) for name in present]
