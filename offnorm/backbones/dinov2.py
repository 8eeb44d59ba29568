"""The DINOv2 vision transformer (Oquab et al. 2023), frozen and cut off after the last block in use."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from offnorm.backbones import weights
from offnorm.backbones.base import Backbone, frozen, standardise
from offnorm.backbones.weights import Weights
from offnorm.config.backbones import BackboneSettings

HEAD_WIDTH = 64
PROJECTION = "embeddings.patch_embeddings.projection"
REGISTERS = "embeddings.register_tokens"


class _Dense(tf.Module):
    """A frozen linear layer. The scales next to it are folded in, which saves passes over the tokens."""

    def __init__(self, kernel: np.ndarray, bias: np.ndarray) -> None:
        self.kernel, self.bias = frozen(kernel), frozen(bias)

    @classmethod
    def after_norm(cls, stored: Weights, norm: str, layer: str, gain: float = 1.0) -> "_Dense":
        kernel = stored[f"{layer}.weight"].T
        bias = stored[f"{layer}.bias"] + stored[f"{norm}.bias"] @ kernel
        return cls(gain * stored[f"{norm}.weight"][:, None] * kernel, gain * bias)

    @classmethod
    def before_scale(cls, stored: Weights, layer: str, scale: str) -> "_Dense":
        gain = stored[f"{scale}.lambda1"]
        return cls(stored[f"{layer}.weight"].T * gain, stored[f"{layer}.bias"] * gain)

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        return tf.nn.bias_add(tf.matmul(x, self.kernel), self.bias)


class _Block(tf.Module):
    def __init__(self, stored: Weights, at: str) -> None:
        attention = f"{at}.attention.attention"
        self.query = _Dense.after_norm(stored, f"{at}.norm1", f"{attention}.query", HEAD_WIDTH**-0.5)
        self.key = _Dense.after_norm(stored, f"{at}.norm1", f"{attention}.key")
        self.value = _Dense.after_norm(stored, f"{at}.norm1", f"{attention}.value")
        self.mix = _Dense.before_scale(stored, f"{at}.attention.output.dense", f"{at}.layer_scale1")
        self.expand = _Dense.after_norm(stored, f"{at}.norm2", f"{at}.mlp.fc1")
        self.reduce = _Dense.before_scale(stored, f"{at}.mlp.fc2", f"{at}.layer_scale2")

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


def _smoothed_matrix(source: int, target: tf.Tensor) -> tf.Tensor:
    """[target, source] weights of a bicubic resize with antialiasing, on which both libraries agree."""
    scale = source / tf.cast(target, tf.float32)
    centres = (tf.cast(tf.range(target), tf.float32) + 0.5) * scale - 0.5
    t = tf.abs(tf.range(float(source)) - centres[:, None]) / tf.maximum(scale, 1.0)
    kernel = tf.where(t <= 1, (1.5 * t - 2.5) * t * t + 1, -0.5 * (((t - 5) * t + 8) * t - 4))
    kernel = tf.where(t < 2, kernel, 0.0)
    return kernel / tf.reduce_sum(kernel, 1, keepdims=True)


class Dinov2(Backbone):
    """Built from tensors under the names that the `transformers` library gives them, with or without registers."""

    def __init__(self, settings: BackboneSettings, depth: int) -> None:
        super().__init__(settings, depth)
        self._mean, self._deviation = np.array([settings.pixel_mean, settings.pixel_deviation], np.float32)
        stored = self._read(settings, depth)
        projection = stored[f"{PROJECTION}.weight"]  # [width, 3, patch, patch]
        self._width, self._patch = projection.shape[0], projection.shape[-1]
        self.embed = _Dense(projection.transpose(2, 3, 1, 0).reshape(-1, self._width), stored[f"{PROJECTION}.bias"])
        positions = stored["embeddings.position_embeddings"][0]
        side = round((len(positions) - 1) ** 0.5)
        self.positions = frozen(positions[1:].reshape(side, side, -1))
        class_token = stored["embeddings.cls_token"] + positions[0]
        registers = [stored[REGISTERS]] if REGISTERS in stored else []
        self.leading_tokens = frozen(np.concatenate([class_token, *registers], 1))
        # Each model's positions are resized as they were in its training.
        self._resize_matrix = _smoothed_matrix if registers else _bicubic_matrix
        self.blocks = [_Block(stored, f"encoder.layer.{index}") for index in range(depth)]

    @classmethod
    def patch(cls, settings: BackboneSettings) -> int:
        return settings.known_patch or int(cls._read(settings, 1)[f"{PROJECTION}.weight"].shape[-1])

    def width(self, block: int) -> int:
        return int(self._width)

    def __call__(self, images: tf.Tensor, blocks: Sequence[int]) -> list[tf.Tensor]:
        patch, width, shape = self._patch, self._width, tf.shape(images)
        batch, rows, columns = shape[0], shape[1] // patch, shape[2] // patch
        pixels = tf.reshape((images - self._mean) / self._deviation, [batch * rows, patch, columns, patch * 3])
        patches = self.embed(tf.reshape(tf.transpose(pixels, [0, 2, 1, 3]), [-1, patch * patch * 3]))
        patches = tf.reshape(patches, [batch, -1, width]) + self._positions(rows, columns)
        tokens = tf.reshape(tf.concat([tf.tile(self.leading_tokens, [batch, 1, 1]), patches], 1), [-1, width])
        outputs = {}
        for number, block in enumerate(self.blocks[: max(blocks)], 1):
            tokens = block(tokens, batch)
            if number in blocks:
                grid = tf.reshape(tokens, [batch, -1, width])[:, self.leading_tokens.shape[1] :]
                outputs[number] = tf.reshape(grid, [batch, rows, columns, width])
        return [outputs[number] for number in blocks]

    def _positions(self, rows: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
        side = self.positions.shape[0]
        by_row = self._resize_matrix(side, rows) @ tf.reshape(self.positions, [side, -1])
        grid = self._resize_matrix(side, columns) @ tf.reshape(by_row, [rows, side, self._width])
        return tf.reshape(grid, [-1, self._width])

    @classmethod
    def _read(cls, settings: BackboneSettings, depth: int) -> Weights:
        last_layer = f"encoder.layer.{depth - 1}.mlp.fc2.weight"
        return weights.read(settings, last_layer, f"a DINOv2 with {depth} blocks or more")
