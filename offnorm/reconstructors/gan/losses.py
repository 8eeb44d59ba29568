"""The GAN's loss terms, and the turns in which its networks learn from them."""

import dataclasses
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from offnorm.config.gan import Distance, GanSettings
from offnorm.engine import Loss, Step, Turn, replicas
from offnorm.reconstructors.gan import layers, masking
from offnorm.reconstructors.gan.batch_norm import BatchNorm, MomentSource
from offnorm.reconstructors.gan.networks import Nets, Pass

Batch = tuple[tf.Tensor, tf.Tensor]  # images in [-1, 1], and their classes
Terms = dict[str, tf.Tensor]  # each [batch]


def distances(name: str, weights: Distance, a: tf.Tensor, b: tf.Tensor) -> Terms:
    """The L1 and L2 terms that have a weight, each [batch], between two tensors of [batch, ...]."""
    difference = tf.reshape(tf.cast(a, tf.float32) - tf.cast(b, tf.float32), [a.shape[0], -1])
    kinds = {"l1": (weights.l1, tf.abs), "l2": (weights.l2, tf.square)}
    return {
        f"{name}_{kind}": weight * tf.reduce_mean(f(difference), 1) for kind, (weight, f) in kinds.items() if weight
    }


def gradient_penalty(
    critic: Callable[[tf.Tensor], tf.Tensor], real: tf.Tensor, fake: tf.Tensor, mix: tf.Tensor
) -> tf.Tensor:
    """(‖∇D(u)‖ - 1)² as [batch], where u is `mix` of the way from a real image to a fake one.

    The images are [batch, side, side, channels], and `mix` is [batch, 1, 1, 1].
    """
    between = tf.stop_gradient(layers.blend(fake, real, mix))
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(between)
        scores = critic(between)
    slope = tf.cast(tape.gradient(scores, between), tf.float32)
    return tf.square(tf.sqrt(tf.reduce_sum(tf.square(slope), [1, 2, 3]) + 1e-12) - 1)


def _wanted(weights: Distance) -> bool:
    return bool(weights.l1 or weights.l2)


def _once(compute: Callable[[Any], Any]) -> Any:
    """`functools.cached_property` without its lock, on which replicas that wait for each other would hang."""

    def get(self: Any) -> Any:
        if compute.__name__ not in vars(self):
            vars(self)[compute.__name__] = compute(self)
        return vars(self)[compute.__name__]

    return property(get)


class _Forward:
    """One batch's way through the networks. Each tensor is computed once, and only if a term needs it."""

    def __init__(self, game: "Game", batch: Batch, step: Step, moments: MomentSource) -> None:
        self._nets, self._settings, self._step = game.nets, game.settings, step
        images, classes = batch
        alpha = game.alpha(step)
        replicas.assign(game.nets.block, game.block)
        replicas.assign(game.nets.alpha, 1.0 if alpha is None else alpha)
        if alpha is not None:  # real images fade in as the fakes do, or the critic could tell them by their sharpness
            images = layers.blend(images, layers.upsample(layers.downsample(images)), alpha)
        self.real = tf.cast(images, step.dtype)
        self._main = Pass(game.block, alpha, moments, classes)
        # For all but real images, which alone may move the stored moments.
        self._run = dataclasses.replace(self._main, moments=MomentSource.BATCH)

    def _noise(self, deviation: float, *shape: int) -> tf.Tensor:
        return tf.cast(deviation * self._step.normal(*shape), self._step.dtype)

    @_once
    def autoencoded(self) -> tuple[tf.Tensor, tf.Tensor]:
        settings = self._settings
        noise = self._noise(settings.latent_noise, settings.latent) if settings.latent_noise else None
        return self._nets.autoencode(masking.hide_rectangles(self.real, settings.mask, self._step), self._main, noise)

    @_once
    def z(self) -> tf.Tensor:
        return self._noise(1.0, self._settings.latent)

    @_once
    def sample(self) -> tf.Tensor:
        return self._nets.up(self.z, {}, self._run)

    @_once
    def sample_latent(self) -> tf.Tensor:
        return self._encode(self.sample)

    @_once
    def cycle(self) -> tf.Tensor:
        return self._nets.up(self.sample_latent, {}, self._run)

    @_once
    def fakes(self) -> dict[str, tuple[float, tf.Tensor]]:
        """What the critic judges, with the weight of its verdict in the generator's loss."""
        weights, berg = self._settings.losses, self._settings.form == "berg"
        fakes = {}
        if weights.adversarial or not berg:
            fakes["adversarial"] = (weights.adversarial, self.autoencoded[0])
        if berg:
            fakes["adversarial_sample"] = (weights.adversarial_sample, self.sample)
        if berg and weights.adversarial_cycle:
            fakes["adversarial_cycle"] = (weights.adversarial_cycle, self.cycle)
        if noise := self._settings.fake_noise:
            return {name: (weight, x + self._noise(noise, *x.shape[1:])) for name, (weight, x) in fakes.items()}
        return fakes

    @_once
    def verdicts(self) -> Terms:
        return {name: self._judge(images) for name, (_, images) in self.fakes.items()}

    def _encode(self, images: tf.Tensor) -> tf.Tensor:
        assert self._nets.encoder is not None
        return self._nets.encoder(images, self._run)[0]

    def _judge(self, images: tf.Tensor) -> tf.Tensor:
        assert self._nets.critic is not None
        return tf.cast(self._nets.critic(images, self._run)[0][:, 0], tf.float32)

    def generator_terms(self) -> Terms:
        weights, (rebuilt, latent) = self._settings.losses, self.autoencoded
        terms = distances("image", weights.image, self.real, rebuilt)
        if _wanted(weights.latent):
            terms |= distances("latent", weights.latent, latent, self._encode(rebuilt))
        if self._settings.form == "berg" and _wanted(weights.sample_latent):
            terms |= distances("sample_latent", weights.sample_latent, self.z, self.sample_latent)
        if self._settings.form == "berg" and _wanted(weights.sample_image):
            terms |= distances("sample_image", weights.sample_image, self.sample, self.cycle)
        if self._settings.use_critic:
            terms |= {name: -weight * self.verdicts[name] for name, (weight, _) in self.fakes.items() if weight}
        return terms

    def critic_terms(self) -> Terms:
        real = self._judge(self.real)
        fake = tf.add_n(list(self.verdicts.values())) / len(self.verdicts)
        terms = {"wasserstein": fake - real, "drift": self._settings.losses.drift * tf.square(real)}
        return terms | self.penalty_terms() if self._settings.losses.penalty_every == 1 else terms

    def penalty_terms(self) -> Terms:
        weights = self._settings.losses
        if not weights.gradient_penalty:
            return {}
        penalties = [
            gradient_penalty(self._judge, self.real, x, self._step.uniform(1, 1, 1)) for _, x in self.fakes.values()
        ]
        return {
            "gradient_penalty": weights.gradient_penalty * weights.penalty_every * tf.add_n(penalties) / len(penalties)
        }


@dataclasses.dataclass(frozen=True)
class Game:
    """The networks against each other, at one stage of growth."""

    nets: Nets
    settings: GanSettings
    block: int
    fade_stage: int | None = None  # the number of the stage in which the block fades in, if these turns play it

    def alpha(self, step: Step) -> tf.Tensor | None:
        """How far the block has faded in. The stage after a fade may share its graph, and then gets 1."""
        return None if self.fade_stage is None else tf.where(step.stage == self.fade_stage, step.progress, 1.0)

    def turns(self) -> list[Turn]:
        """The forward passes of one step, with the networks that learn from each."""
        settings, weights = self.settings, self.settings.losses
        makers = ("generator", "encoder") if settings.has_encoder else ("generator",)
        generator, critic = (makers, _Forward.generator_terms), (("critic",), _Forward.critic_terms)
        if not settings.use_critic:
            return [self._turn(MomentSource.MOVING, generator)]
        if settings.share_pass:
            turns = [self._turn(MomentSource.MOVING, critic, generator)]
        else:
            turns = [self._turn(MomentSource.BATCH, critic), self._turn(MomentSource.MOVING, generator)]
        if weights.gradient_penalty and weights.penalty_every > 1:
            penalty = (("critic",), _Forward.penalty_terms)
            turns.append(self._turn(MomentSource.BATCH, penalty, every=weights.penalty_every))
        return turns

    def accumulate_moments(self, batch: Batch, step: Step) -> list[Loss]:
        """A turn that replaces the moving averages with the exact moments of whole, unmasked images."""
        for module in self.nets.submodules:
            if isinstance(module, BatchNorm):
                module.forget(step.progress == 0)
        self.nets.autoencode(tf.cast(batch[0], step.dtype), Pass(self.block, None, MomentSource.ACCUMULATE, batch[1]))
        return []

    def _turn(
        self, moments: MomentSource, *players: tuple[tuple[str, ...], Callable[[_Forward], Terms]], every: int = 1
    ) -> Turn:
        def losses(batch: Batch, step: Step) -> list[Loss]:
            forward = _Forward(self, batch, step, moments)
            return [Loss(networks, terms(forward)) for networks, terms in players]

        return Turn(tuple(name for networks, _ in players for name in networks), losses, every)
