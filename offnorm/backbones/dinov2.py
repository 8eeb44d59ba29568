"""The DINOv2 vision transformer (Oquab et al. 2023), frozen and cut off after the last block in use."""

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

PATCH = 14
HEAD_WIDTH = 64
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

Weights = Mapping[str, np.ndarray]


def standardise(x: tf.Tensor) -> tf.Tensor:
    """Layer normalisation without scale or offset."""
    centred = x - tf.reduce_mean(x, -1, keepdims=True)
    return centred * tf.math.rsqrt(tf.reduce_mean(tf.square(centred), -1, keepdims=True) + 1e-6)


def _frozen(value: np.ndarray) -> tf.Variable:
    return tf.Variable(np.ascontiguousarray(value, np.float32), trainable=False)


class _Dense(tf.Module):
    """A frozen linear layer. The scales next to it are folded in, which saves passes over the tokens."""

    def __init__(self, kernel: np.ndarray, bias: np.ndarray) -> None:
        self.kernel, self.bias = _frozen(kernel), _frozen(bias)

    @classmethod
    def after_norm(cls, weights: Weights, norm: str, layer: str, gain: float = 1.0) -> "_Dense":
        kernel = weights[f"{layer}.weight"].T
        bias = weights[f"{layer}.bias"] + weights[f"{norm}.bias"] @ kernel
        return cls(gain * weights[f"{norm}.weight"][:, None] * kernel, gain * bias)

    @classmethod
    def before_scale(cls, weights: Weights, layer: str, scale: str) -> "_Dense":
        gain = weights[f"{scale}.lambda1"]
        return cls(weights[f"{layer}.weight"].T * gain, weights[f"{layer}.bias"] * gain)

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        return tf.nn.bias_add(tf.matmul(x, self.kernel), self.bias)


class _Block(tf.Module):
    def __init__(self, weights: Weights, at: str) -> None:
        attention = f"{at}.attention.attention"
        self.query = _Dense.after_norm(weights, f"{at}.norm1", f"{attention}.query", HEAD_WIDTH**-0.5)
        self.key = _Dense.after_norm(weights, f"{at}.norm1", f"{attention}.key")
        self.value = _Dense.after_norm(weights, f"{at}.norm1", f"{attention}.value")
        self.mix = _Dense.before_scale(weights, f"{at}.attention.output.dense", f"{at}.layer_scale1")
        self.expand = _Dense.after_norm(weights, f"{at}.norm2", f"{at}.mlp.fc1")
        self.reduce = _Dense.before_scale(weights, f"{at}.mlp.fc2", f"{at}.layer_scale2")

    def __call__(self, x: tf.Tensor, batch: tf.Tensor) -> tf.Tensor:
        """Tokens are rows, [batch * tokens, width]: oneDNN fuses only two-dimensional products."""
        width = x.shape[-1]
        normed = standardise(x)
        query, key, value = (
            tf.transpose(tf.reshape(layer(normed), [batch, -1, width // HEAD_WIDTH, HEAD_WIDTH]), [0, 2, 1, 3])
            for layer in (self.query, self.key, self.value)
        )
        mixed = tf.nn.softmax(tf.matmul(query, key, transpose_b=True)) @ value
        x += self.mix(tf.reshape(tf.transpose(mixed, [0, 2, 1, 3]), [-1, width]))
        return x + self.reduce(tf.nn.gelu(self.expand(standardise(x))))


def _bicubic_matrix(source: int, target: tf.Tensor) -> tf.Tensor:
    """[target, source] weights of PyTorch's bicubic resize, whose kernel differs from TensorFlow's."""
    centres = (tf.cast(tf.range(target), tf.float32) + 0.5) * source / tf.cast(target, tf.float32) - 0.5
    taps = tf.floor(centres)[:, None] + tf.range(-1.0, 3.0)
    t = tf.abs(taps - centres[:, None])
    kernel = tf.where(t <= 1, (1.25 * t - 2.25) * t * t + 1, -0.75 * (((t - 5) * t + 8) * t - 4))
    clamped = tf.one_hot(tf.clip_by_value(tf.cast(taps, tf.int32), 0, source - 1), source)
    return tf.reduce_sum(kernel[..., None] * clamped, 1)


class Dinov2(tf.Module):
    """Built from tensors under the names that the `transformers` library gives them."""

    def __init__(self, weights: Weights, depth: int) -> None:
        positions = weights["embeddings.position_embeddings"][0]
        side = round((len(positions) - 1) ** 0.5)
        projection = weights["embeddings.patch_embeddings.projection.weight"]
        self.width = len(projection)
        self.embed = _Dense(
            projection.transpose(2, 3, 1, 0).reshape(-1, self.width),
            weights["embeddings.patch_embeddings.projection.bias"],
        )
        self.positions = _frozen(positions[1:].reshape(side, side, -1))
        self.class_token = _frozen(weights["embeddings.cls_token"] + positions[0])
        self.blocks = [_Block(weights, f"encoder.layer.{index}") for index in range(depth)]

    def __call__(self, images: tf.Tensor, blocks: Sequence[int]) -> list[tf.Tensor]:
        """RGB in [0, 1], sides a multiple of 14 -> [batch, rows, columns, width] after each of `blocks` (from 1)."""
        shape = tf.shape(images)
        batch, rows, columns = shape[0], shape[1] // PATCH, shape[2] // PATCH
        pixels = tf.reshape((images - IMAGENET_MEAN) / IMAGENET_STD, [batch * rows, PATCH, columns, PATCH * 3])
        patches = self.embed(tf.reshape(tf.transpose(pixels, [0, 2, 1, 3]), [-1, PATCH * PATCH * 3]))
        patches = tf.reshape(patches, [batch, -1, self.width]) + self._positions(rows, columns)
        x = tf.reshape(tf.concat([tf.tile(self.class_token, [batch, 1, 1]), patches], 1), [-1, self.width])
        outputs = {}
        for number, block in enumerate(self.blocks[: max(blocks)], 1):
            x = block(x, batch)
            if number in blocks:
                grid = tf.reshape(x, [batch, -1, self.width])[:, 1:]
                outputs[number] = tf.reshape(grid, [batch, rows, columns, self.width])
        return [outputs[number] for number in blocks]

    def _positions(self, rows: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
        side = self.positions.shape[0]
        by_row = _bicubic_matrix(side, rows) @ tf.reshape(self.positions, [side, -1])
        grid = _bicubic_matrix(side, columns) @ tf.reshape(by_row, [rows, side, self.width])
        return tf.reshape(grid, [-1, self.width])
