"""The down net (encoders, critic) and the up net, at any stage of growth."""

import dataclasses
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from offnorm.config.gan import GanSettings, for_block
from offnorm.reconstructors.gan import layers
from offnorm.reconstructors.gan.batch_norm import BatchNorm, MomentSource


@dataclasses.dataclass(frozen=True)
class Pass:
    """How to run a net: up to which block, how far faded in (None: fully), and with which moments."""

    block: int
    alpha: tf.Tensor | None = None
    moments: MomentSource = MomentSource.STORED
    classes: tf.Tensor | None = None


@dataclasses.dataclass(frozen=True)
class Blueprint:
    """What the nets are built from. Block b works on a side of 4 * 2**b pixels."""

    settings: GanSettings
    blocks: int
    channels: int
    classes: int
    random: np.random.Generator

    def layer(self, inputs: int, outputs: int, side: int = 0) -> layers.Layer:
        return layers.Layer(self.random, self.settings.equalised, inputs, outputs, side)

    def filters(self, block: int) -> int:
        """Below block 0 is the base, which is as wide as block 0."""
        return self.settings.filters[max(block, 0)]

    def skips(self, block: int) -> bool:
        return self.settings.form == "ganomaly" and for_block(self.settings.skips, block)


class _Unit(tf.Module):
    """A layer with its normalisation and activation."""

    def __init__(self, plan: Blueprint, inputs: int, outputs: int, side: int, norm: str) -> None:
        self.layer = plan.layer(inputs, outputs, side)
        self.batch_norm = BatchNorm(outputs, plan.settings.batch_norm, plan.classes) if norm == "batch" else None
        self._pixel_norm = norm == "pixel"

    def __call__(self, x: tf.Tensor, run: Pass) -> tf.Tensor:
        return self.activate(self.layer(x), run)

    def activate(self, y: tf.Tensor, run: Pass) -> tf.Tensor:
        y = layers.leaky(y if self.batch_norm is None else self.batch_norm(y, run.moments, run.classes))
        return layers.pixel_norm(y) if self._pixel_norm else y


class DownNet(tf.Module):
    """From images down to a latent or, as the critic, to one number."""

    def __init__(self, plan: Blueprint, critic: bool = False) -> None:
        # Batch norm would make the critic's gradient penalty mix examples.
        norm = "batch" if plan.settings.norm == "batch" and not critic else "none"
        base = plan.filters(0)
        self._group = plan.settings.minibatch_group if critic else 1
        self.from_rgb = [_Unit(plan, plan.channels, plan.filters(block), 1, "none") for block in range(plan.blocks)]
        self.blocks = [
            [_Unit(plan, plan.filters(block), plan.filters(out), 3, norm) for out in (block, block - 1)]
            for block in range(1, plan.blocks)
        ]
        self.base = _Unit(plan, base + (self._group > 1), base, 3, norm)
        self.collapse = _Unit(plan, 16 * base, base, 0, norm)  # a 4 x 4 convolution without padding
        self.out = plan.layer(base, 1 if critic else plan.settings.latent)

    def __call__(self, images: tf.Tensor, run: Pass) -> tuple[tf.Tensor, dict[int, tf.Tensor]]:
        """[batch, side, side, channels] in [-1, 1] -> [batch, latent or 1], and each block's features.

        The features of block b are [batch, 4 * 2**b, 4 * 2**b, filters].
        """
        x, features = self.trunk(images, run)
        features[0] = self.base(layers.minibatch_deviation(x, self._group) if self._group > 1 else x, run)
        return self.out(self.collapse(tf.reshape(features[0], [-1, 16 * x.shape[-1]]), run)), features

    def trunk(self, images: tf.Tensor, run: Pass) -> tuple[tf.Tensor, dict[int, tf.Tensor]]:
        """The input of the base, [batch, 4, 4, filters], and the features of the blocks above it.

        None of these depends on the other images of the batch through the minibatch deviation.
        """
        x = self.from_rgb[run.block](images, run)
        features = {}
        for block in range(run.block, 0, -1):
            first, second = self.blocks[block - 1]
            features[block] = first(x, run)
            x = layers.downsample(second(features[block], run))
            if block == run.block and run.alpha is not None:
                x = layers.blend(x, self.from_rgb[block - 1](layers.downsample(images), run), run.alpha)
        return x, features


class UpNet(tf.Module):
    """From a latent up to images."""

    def __init__(self, plan: Blueprint) -> None:
        norm, base = plan.settings.norm, plan.filters(0)
        self._skips = [plan.skips(block) for block in range(plan.blocks)]
        joined = [plan.filters(block - 1) + plan.skips(block) * plan.filters(block) for block in range(plan.blocks)]
        self._pixel_norm = norm == "pixel"
        self.expand = _Unit(plan, plan.settings.latent, 16 * base, 0, "none" if self._pixel_norm else norm)
        self.base = _Unit(plan, joined[0], base, 3, norm)
        self.blocks = [
            [_Unit(plan, inputs, plan.filters(block), 3, norm) for inputs in (joined[block], plan.filters(block))]
            for block in range(1, plan.blocks)
        ]
        self.to_rgb = [plan.layer(plan.filters(block), plan.channels, 1) for block in range(plan.blocks)]

    def __call__(self, latent: tf.Tensor, features: Mapping[int, tf.Tensor], run: Pass) -> tf.Tensor:
        """[batch, latent], and a down net's features for the skips -> [batch, side, side, channels]."""
        x = self.expand(layers.pixel_norm(latent), run)
        x = tf.reshape(x, [-1, 4, 4, x.shape[-1] // 16])
        x = layers.pixel_norm(x) if self._pixel_norm else x
        x = below = self.base(tf.concat([x, features[0]], -1) if self._skips[0] else x, run)
        for block in range(1, run.block + 1):
            first, second = self.blocks[block - 1]
            below = x
            skip = features[block] if self._skips[block] else None
            x = first.activate(first.layer.after_upsampling(x, skip), run)
            x = second(x, run)
        images = self.to_rgb[run.block](x)
        if run.alpha is None:
            return images
        return layers.blend(images, layers.upsample(self.to_rgb[run.block - 1](below)), run.alpha)


class Nets(tf.Module):
    """The generator is `up` alone in the Berg form, and `down` then `up` in the GANomaly form."""

    def __init__(self, plan: Blueprint) -> None:
        settings = plan.settings
        self.up = UpNet(plan)
        self.down = DownNet(plan) if settings.form == "ganomaly" else None
        self.encoder = DownNet(plan) if settings.has_encoder else None
        self.critic = DownNet(plan, critic=True) if settings.use_critic else None
        # Where growth stands, so that a checkpoint from the middle of a fade scores as it trained.
        self.block = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.alpha = tf.Variable(1.0, trainable=False)

    def autoencode(self, images: tf.Tensor, run: Pass, noise: tf.Tensor | None = None) -> tuple[tf.Tensor, tf.Tensor]:
        """[batch, side, side, channels] -> its reconstruction, and [batch, latent] before `noise` is added."""
        latent, features = (self.down or self.encoder)(images, run)  # type: ignore[misc]
        return self.up(latent if noise is None else latent + noise, features, run), latent
