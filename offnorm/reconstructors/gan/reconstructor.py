"""The progressive GAN as a reconstructor: its stages of growth, and its errors on pixels."""

import dataclasses
import functools

import numpy as np
import tensorflow as tf

from offnorm.config.gan import for_block
from offnorm.engine import Network, Stage, Turn
from offnorm.engine.stages import Review
from offnorm.images.filters import blur
from offnorm.reconstructors.base import Context, Reconstruction, Reconstructor
from offnorm.reconstructors.gan import diffuse, layers, masking
from offnorm.reconstructors.gan.losses import Batch, Game
from offnorm.reconstructors.gan.networks import Blueprint, Nets, Pass
from offnorm.reconstructors.training_data import TrainingData

# Building a graph takes seconds, and a fade's blends slow each step by a few percent.
WORTH_A_GRAPH = 200  # steps
DESCRIBED_TILES = 2000  # the most that the whole-image errors are fitted on


def structural_difference(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    """Two of [batch, height, width, channels] in [-1, 1] -> (1 - SSIM) / 2 (Wang et al. 2004) in one channel."""
    a, b = a + 1, b + 1
    local_means = blur(tf.concat([a, b, a**2, b**2, a * b], -1), 1.5)
    mean_a, mean_b, mean_aa, mean_bb, mean_ab = tf.split(local_means, 5, -1)
    squares, product = mean_a**2 + mean_b**2, mean_a * mean_b
    covariance, variances = mean_ab - product, mean_aa + mean_bb - squares
    luminance = (2 * product + 0.02**2) / (squares + 0.02**2)
    similarity = luminance * (2 * covariance + 0.06**2) / (variances + 0.06**2)
    return tf.reduce_mean(1 - similarity, -1, keepdims=True) / 2


class Gan(Reconstructor):
    """Rebuilds the pixels of a tile, in the GANomaly or the Berg form."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._settings = settings = context.settings.gan
        self._blocks = context.frame.tile.bit_length() - 2
        self._classes = (
            max(1, len(context.classes)) if settings.norm == "batch" and settings.batch_norm.conditional else 1
        )
        random = np.random.default_rng(context.seed)
        self.nets = Nets(Blueprint(settings, self._blocks, context.frame.channels, self._classes, random))
        self.latent_size = settings.latent if settings.form == "berg" else 0
        # These are fitted after the training, and so are no part of its checkpoints.
        filters = settings.filters[: self._blocks]
        described: list[str] = [name for name in settings.diffuse if name != "critic" or settings.use_critic]
        self.usual = {name: diffuse.Usual(diffuse.width_of(name, filters)) for name in described}
        self.is_finished = tf.Variable(False, trainable=False)
        self._data: TrainingData | None = None

    def learned(self) -> tf.Module:
        return self.nets

    def networks(self) -> list[Network]:
        nets, settings = self.nets, self._settings
        parts = {
            "generator": {"down": nets.down, "up": nets.up},
            "encoder": {"down": nets.encoder},
            "critic": {"down": nets.critic},
        }
        present = {name: {key: net for key, net in found.items() if net is not None} for name, found in parts.items()}
        return [Network(name, found, getattr(settings, name)) for name, found in present.items() if found]

    def stages(self, data: TrainingData) -> list[Stage]:
        """Block 0, then a fade and a stable stage for each further block."""
        self._data = data
        stages = [self._stage(data, 0)]
        for block in range(1, self._blocks):
            fade, stable = self._stage(data, block, fade_stage=len(stages)), self._stage(data, block)
            if stable.steps < WORTH_A_GRAPH:
                stable = dataclasses.replace(stable, turns=fade.turns)
            stages += [fade, stable]
        if self._settings.norm == "batch" and self._settings.batch_norm.moments == "accumulated":
            last, game = stages[-1], Game(self.nets, self._settings, self._blocks - 1)
            stages.append(Stage("moments", last.data, last.size, last.batch_size, [Turn((), game.accumulate_moments)]))
        return stages

    def _stage(self, data: TrainingData, block: int, fade_stage: int | None = None) -> Stage:
        """A block's stable stage or, given the number that it has in the run, its fade."""
        settings, fading = self._settings, fade_stage is not None
        shrink = functools.partial(self._at_block, block)
        review = Review(functools.partial(data.validation.map, shrink), functools.partial(self._review, block))
        return Stage(
            name=f"{4 << block}px-fade" if fading else f"{4 << block}px",
            data=functools.partial(data.cached, f"block-{block}", data.tiles.map(shrink)),
            size=data.tile_count,
            batch_size=for_block(settings.batch_size, block),
            turns=Game(self.nets, settings, block, fade_stage).turns(),
            epochs=for_block(settings.epochs, block),
            max_steps=for_block(settings.max_steps, block),
            review=None if fading else review,
        )

    def finish(self) -> list[int]:
        run = self._grown()
        if self.usual and self._data is not None and run.block == self._blocks - 1:

            @tf.function(autograph=False, reduce_retracing=True)
            def describe(tiles: tf.Tensor) -> dict[str, tf.Tensor]:
                images = 2 * tiles - 1
                return self._descriptors(images, self._best_class(images, run)[0], run)

            batch_size = for_block(self._settings.batch_size, run.block)
            found = [describe(tiles) for tiles, _ in self._data.tiles.take(DESCRIBED_TILES).batch(batch_size)]
            for name, usual in self.usual.items():
                usual.fit(np.concatenate([batch[name] for batch in found]))
            self.is_finished.assign(True)
        return []

    def reconstruct(self, tiles: tf.Tensor) -> Reconstruction:
        """[batch, tile, tile, channels] in [0, 1] -> the error channels, at the side that the nets have grown to."""
        run = self._grown()
        images = layers.downsample(2 * tiles - 1, 1 << (self._blocks - 1 - run.block))
        rebuilt, latent = self._best_class(images, run)
        channels = []
        if "pixel" in self._settings.errors:
            channels.append(tf.abs(images - rebuilt))
        if "ssim" in self._settings.errors:
            channels.append(structural_difference(images, rebuilt))
        if "critic" in self._settings.errors:
            channels.append(self._critic_difference(images, rebuilt, run))
        whole = [tf.norm(latent, axis=1, keepdims=True)] if self._settings.form == "berg" else []
        with tf.init_scope():
            is_finished = bool(self.is_finished.numpy())  # nets that are still growing give no descriptors
        if is_finished:
            whole += [self.usual[name].error(own) for name, own in self._descriptors(images, rebuilt, run).items()]
        return Reconstruction(
            errors=tf.concat(channels, -1),
            diffuse=tf.concat(whole, 1) if whole else None,
            image=(rebuilt + 1) / 2,
            latent=latent,
        )

    def generate(self, latents: tf.Tensor) -> tf.Tensor:
        """[batch, latent] -> [batch, side, side, channels], about [0, 1]."""
        run = self._grown()
        classes = tf.zeros(tf.shape(latents)[:1], tf.int32)
        return (self.nets.up(latents, {}, Pass(run.block, run.alpha, classes=classes)) + 1) / 2

    def _grown(self) -> Pass:
        with tf.init_scope():
            block, alpha = int(self.nets.block.numpy()), float(self.nets.alpha.numpy())
        return Pass(block, tf.constant(alpha) if alpha < 1 else None)

    def _at_block(self, block: int, tile: tf.Tensor, image_class: tf.Tensor) -> Batch:
        return layers.downsample(2 * tile[None] - 1, 1 << (self._blocks - 1 - block))[0], image_class

    def _rebuild(self, images: tf.Tensor, run: Pass, image_class: int) -> tuple[tf.Tensor, tf.Tensor]:
        def autoencode(inputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            return self.nets.autoencode(
                inputs, Pass(run.block, run.alpha, classes=tf.fill(tf.shape(inputs)[:1], image_class))
            )

        rebuilt, latent = autoencode(images)
        if self._settings.mask.copies > 1:
            rebuilt = masking.inpaint(images, self._settings.mask, lambda copies: autoencode(copies)[0])
        return rebuilt, latent

    def _best_class(self, images: tf.Tensor, run: Pass) -> tuple[tf.Tensor, tf.Tensor]:
        """A new image comes without a class, so it gets the one that explains it best."""
        tries = [self._rebuild(images, run, image_class) for image_class in range(self._classes)]
        if len(tries) == 1:
            return tries[0]
        rebuilt, latent = (tf.stack(parts, 1) for parts in zip(*tries, strict=True))
        best = tf.argmin(tf.reduce_mean(tf.abs(rebuilt - images[:, None]), [2, 3, 4]), 1)
        return tf.gather(rebuilt, best, batch_dims=1), tf.gather(latent, best, batch_dims=1)

    def _critic_difference(self, images: tf.Tensor, rebuilt: tf.Tensor, run: Pass) -> tf.Tensor:
        assert self.nets.critic is not None
        base, features = self.nets.critic.trunk(tf.concat([images, rebuilt], 0), run)
        layers_used = [features.get(block, base) for block in (run.block - 1, run.block - 2)]
        lengths = [tf.norm(tf.subtract(*tf.split(layer, 2)), axis=-1, keepdims=True) for layer in layers_used]
        return tf.add_n([tf.image.resize(length, images.shape[1:3]) for length in lengths])

    def _descriptors(self, images: tf.Tensor, rebuilt: tf.Tensor, run: Pass) -> dict[str, tf.Tensor]:
        # Any one class will do, as long as all tiles get the same.
        run = dataclasses.replace(run, classes=tf.zeros(tf.shape(images)[:1], tf.int32))
        encoder, critic, found = self.nets.down or self.nets.encoder, self.nets.critic, {}
        if "encoder" in self.usual and encoder:
            found["encoder"] = diffuse.encoder_descriptor(encoder, images, rebuilt, run)
        if "critic" in self.usual and critic:
            found["critic"] = diffuse.critic_descriptor(critic, images, run)
        return found

    def _review(self, block: int, batch: Batch) -> tuple[tf.Tensor, tf.Tensor]:
        images, classes = batch
        rebuilt, _ = self.nets.autoencode(images, Pass(block, classes=classes))
        return tf.reduce_mean(tf.abs(images - rebuilt), [1, 2, 3]), (tf.concat([images, rebuilt], 1) + 1) / 2
