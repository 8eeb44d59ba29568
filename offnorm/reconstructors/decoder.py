"""A trained decoder of frozen features, after Dinomaly (Guo et al. 2025)."""

import functools
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from offnorm.backbones.base import standardise
from offnorm.backbones.features import Features, patch_of
from offnorm.base.errors import OffnormError
from offnorm.config.reconstructors import DecoderSettings, ReconstructorSettings, View
from offnorm.engine import Loss, Network, Stage, Step, Turn
from offnorm.engine.stages import Review
from offnorm.reconstructors.base import Context, Reconstructor
from offnorm.reconstructors.training_data import TrainingData

HEAD_WIDTH = 64
EASY_GRADIENT = 0.1
RAMP = 0.1  # the share of training over which the easy share rises from 0


class _Dense(tf.Module):
    def __init__(self, random: np.random.Generator, inputs: int, outputs: int) -> None:
        self.kernel = tf.Variable(0.01 * random.standard_normal((inputs, outputs), np.float32).clip(-3, 3))
        self.bias = tf.Variable(tf.zeros(outputs))

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        return tf.nn.bias_add(x @ tf.cast(self.kernel, x.dtype), tf.cast(self.bias, x.dtype))


def _norm(x: tf.Tensor) -> tf.Tensor:
    return tf.cast(standardise(tf.cast(x, tf.float32)), x.dtype)


class _Block(tf.Module):
    """Linear attention cannot focus on one position, and so cannot copy it."""

    def __init__(self, random: np.random.Generator, width: int) -> None:
        self.qkv, self.mix = _Dense(random, width, 3 * width), _Dense(random, width, width)
        self.expand, self.reduce = _Dense(random, width, 4 * width), _Dense(random, 4 * width, width)

    def __call__(self, x: tf.Tensor, tokens: int) -> tf.Tensor:
        width = x.shape[-1]
        heads = tf.reshape(self.qkv(_norm(x)), [-1, tokens, 3, width // HEAD_WIDTH, HEAD_WIDTH])
        query, key, value = tf.unstack(tf.transpose(heads, [2, 0, 3, 1, 4]))
        query, key = tf.nn.elu(query) + 1, (tf.nn.elu(key) + 1) / tokens
        mixed = query @ tf.matmul(key, value, transpose_a=True)
        mixed /= tf.reduce_sum(query * tf.reduce_sum(key, 2, keepdims=True), -1, keepdims=True) + 1e-4
        x += self.mix(tf.reshape(tf.transpose(mixed, [0, 2, 1, 3]), [-1, width]))
        return x + self.reduce(tf.nn.gelu(self.expand(_norm(x))))


class _Net(tf.Module):
    def __init__(self, settings: DecoderSettings, width: int, seed: int) -> None:
        random = np.random.default_rng(seed)
        self._dropout = settings.dropout
        self.bottleneck = tf.Module()
        self.bottleneck.layers = [_Dense(random, width, 4 * width), _Dense(random, 4 * width, width)]
        self.decoder = tf.Module()
        self.decoder.blocks = [_Block(random, width) for _ in range(settings.depth)]

    def __call__(self, features: tf.Tensor, step: Step | None = None) -> tf.Tensor:
        """[batch, tokens, groups, width] -> the same, rebuilt. Dropout applies if there is a training step."""
        _, tokens, groups, width = features.shape

        def drop(x: tf.Tensor) -> tf.Tensor:
            if step is None or not self._dropout:
                return x
            kept = tf.reshape(step.uniform(tokens * x.shape[-1]), [-1, x.shape[-1]]) >= self._dropout
            return x * tf.cast(kept, x.dtype) / (1 - self._dropout)

        expand, reduce = self.bottleneck.layers
        x = _norm(tf.reshape(tf.reduce_mean(features, 2), [-1, width]))
        outputs = [drop(reduce(drop(tf.nn.gelu(expand(drop(x))))))]
        for block in self.decoder.blocks:
            outputs.append(block(outputs[-1], tokens))
        # The last decoder blocks answer for the first encoder blocks.
        each = len(self.decoder.blocks) // groups
        rebuilt = [tf.add_n(outputs[1 + at * each : 1 + (at + 1) * each]) for at in reversed(range(groups))]
        return tf.cast(tf.reshape(tf.stack(rebuilt, 1), [-1, tokens, groups, width]), tf.float32)


def cosine_distance(a: tf.Tensor, b: tf.Tensor, axis: int | list[int] = -1) -> tf.Tensor:
    return 1 - tf.reduce_sum(tf.math.l2_normalize(a, axis) * tf.math.l2_normalize(b, axis), axis)


def damp_easy(rebuilt: tf.Tensor, distances: tf.Tensor, easy_share: tf.Tensor) -> tf.Tensor:
    """The same values, with a tenth of the gradient at each image's best-rebuilt positions."""
    rank = tf.cast(easy_share * distances.shape[1], tf.int32)
    limit = tf.gather(tf.sort(tf.stop_gradient(distances), 1), rank, axis=1)[:, None]
    gain = tf.where(distances < limit, EASY_GRADIENT, 1.0)[..., None]
    return gain * rebuilt + tf.stop_gradient((1 - gain) * rebuilt)


class Decoder(Reconstructor):
    """Its errors are one cosine distance for each group of blocks."""

    needs_colour = True
    distance = "sum"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._settings = settings = context.settings.decoder
        self._side = context.frame.tile // context.frame.stride
        self.features = Features(context.settings.backbone, [View(blocks=blocks) for blocks in settings.groups])
        self._width = self.features.widths[0]
        if set(self.features.widths) != {self._width} or self._width % HEAD_WIDTH:
            raise OffnormError(
                f"reconstructor.decoder.groups have the widths {list(self.features.widths)} in this backbone. "
                f"Choose blocks of one width that is a multiple of {HEAD_WIDTH}."
            )
        self.net = _Net(settings, self._width, context.seed)

    @classmethod
    def stride_for(cls, settings: ReconstructorSettings) -> int:
        return patch_of(settings.backbone)

    def learned(self) -> tf.Module:
        return self.net

    def networks(self) -> list[Network]:
        return [
            Network("decoder", {"bottleneck": self.net.bottleneck, "decoder": self.net.decoder}, self._settings.network)
        ]

    def stages(self, data: TrainingData) -> list[Stage]:
        settings = self._settings
        training, validation = (
            functools.partial(data.cached, f"features-{name}", self._encoded(tiles))
            for name, tiles in (("training", data.tiles), ("validation", data.validation))
        )
        turns, review = [Turn(("decoder",), self._losses)], Review(validation, self._review)
        return [
            Stage(
                "decoder",
                training,
                data.tile_count,
                settings.batch_size,
                turns,
                settings.steps,
                settings.steps,
                review=review,
            )
        ]

    def reconstruct(self, tiles: tf.Tensor) -> tf.Tensor:
        features = self._encode(tiles)
        return tf.reshape(
            cosine_distance(features, self.net(features)), [-1, self._side, self._side, features.shape[2]]
        )

    def _encode(self, tiles: tf.Tensor) -> tf.Tensor:
        groups = [tf.image.resize(view, [self._side] * 2, "nearest") for view in self.features(tiles)]
        return tf.reshape(tf.stack(groups, 3), [-1, self._side**2, len(groups), self._width])

    def _encoded(self, tiles: tf.data.Dataset) -> tf.data.Dataset:
        """Through a generator, since a dataset's own `map` would keep the backbone off the GPU."""
        batches = tiles.map(lambda tile, _: tile).batch(8)
        encode = tf.function(
            lambda batch: tf.cast(self._encode(batch), tf.float16), [batches.element_spec], autograph=False
        )

        def generate() -> Iterator[tf.Tensor]:
            return (encode(batch) for batch in batches)

        spec = tf.TensorSpec([None, self._side**2, len(self._settings.groups), self._width], tf.float16)
        return tf.data.Dataset.from_generator(generate, output_signature=spec).unbatch()

    def _losses(self, batch: tf.Tensor, step: Step) -> list[Loss]:
        features = tf.cast(batch, tf.float32)
        rebuilt = self.net(tf.cast(features, step.dtype), step)
        easy_share = self._settings.easy_share * tf.minimum(step.progress / RAMP, 1.0)
        rebuilt = damp_easy(rebuilt, cosine_distance(features, rebuilt), easy_share)
        return [Loss(("decoder",), {"cosine": tf.reduce_mean(cosine_distance(features, rebuilt, [1, 3]), 1)})]

    def _review(self, batch: tf.Tensor) -> tuple[tf.Tensor, None]:
        features = tf.cast(batch, tf.float32)
        return tf.reduce_mean(cosine_distance(features, self.net(features)), [1, 2]), None
