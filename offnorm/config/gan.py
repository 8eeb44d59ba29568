"""Settings of the progressive GAN."""

from typing import Annotated, Literal, TypeVar

import pydantic
from pydantic import Field

from offnorm.config.base import Count, Rate, Section, Share, Weight
from offnorm.config.training import NetworkSettings

T = TypeVar("T")


class Distance(Section):
    l1: Weight = Field(0.0, description="The weight of the mean absolute difference.")
    l2: Weight = Field(0.0, description="That of the mean squared difference.")


class LossSettings(Section):
    adversarial: Weight = Field(1.0, description="-D of the reconstruction.")
    adversarial_sample: Weight = Field(1.0, description="Berg: -D(G(z)).")
    adversarial_cycle: Weight = Field(0.0, description="Berg: -D(G(E(G(z)))).")
    image: Distance = Field(Distance(), description="x against its reconstruction.")
    latent: Distance = Field(Distance(), description="Their latents against each other.")
    sample_latent: Distance = Field(Distance(), description="Berg: z against E(G(z)).")
    sample_image: Distance = Field(Distance(), description="Berg: G(z) against G(E(G(z))).")
    gradient_penalty: Weight = Field(10.0, description="The critic's gradient penalty.")
    penalty_every: Count = Field(1, description="Apply it, scaled up, on one step in this many.")
    drift: Weight = Field(0.001, description="The weight of D(x)².")


class MaskSettings(Section):
    share: Annotated[Share, Field(le=0.3)] = Field(0.2, description="The share of the input hidden in training.")
    fill: Literal["constant", "shuffle"] = Field(
        "constant", description="Hidden pixels become a `constant`, or `shuffle`."
    )
    value: Annotated[float, Field(ge=-1, le=1)] = Field(0.0, description="The constant, from -1 (black) to 1.")
    copies: Count = Field(1, description="Scoring hides each pixel in one of this many copies.")
    grid: Count = Field(8, description="Those copies' cells along a side.")


class BatchNormSettings(Section):
    scale: bool = Field(True, description="Learn a scale.")
    offset: bool = Field(True, description="Learn an offset.")
    conditional: bool = Field(False, description="Learn them for each product; see `data.product_pattern`.")
    moments: Literal["moving", "accumulated"] = Field(
        "moving", description="Scoring uses `moving` or `accumulated` moments."
    )
    decay: Rate = Field(0.999, description="The decay of the moving averages.")


class GanSettings(Section):
    form: Literal["ganomaly", "berg"] = Field(
        "ganomaly", description="An autoencoder (`ganomaly`), or a generator and an encoder (`berg`)."
    )
    filters: Annotated[tuple[Count, ...], Field(min_length=1, max_length=9)] = Field(
        (64, 64, 32, 32, 16), description="For each block from 4 px up; `image.size` says how many are used."
    )
    latent: Count = Field(128, description="The length of the latent.")
    skips: bool | tuple[bool, ...] = Field(True, description="GANomaly: skip connections, or a switch for each block.")
    second_encoder: bool = Field(False, description="GANomaly: encode the reconstruction again.")
    use_critic: bool = Field(True, description="GANomaly: train against a critic.")
    norm: Literal["pixel", "batch", "none"] = Field("pixel", description="Normalisation in generator and encoder.")
    equalised: bool = Field(True, description="Equalised learning rate.")
    minibatch_group: Count = Field(4, description="Images in the critic's minibatch deviation; 1 for none.")
    epochs: Count | tuple[Count, ...] = Field(4, description="For each stage; one, or a list by block.")
    batch_size: Count | tuple[Count, ...] = Field(16, description="One, or a list by block.")
    max_steps: Count | tuple[Count, ...] | None = Field(None, description="A limit for each stage; one, or a list.")
    share_pass: bool = Field(True, description="Update critic and generator from one forward pass.")
    latent_noise: Weight = Field(0.0, description="Noise on latents in training, as a deviation.")
    fake_noise: Weight = Field(0.0, description="Likewise on fakes for the critic.")
    errors: Annotated[tuple[Literal["pixel", "ssim", "critic"], ...], Field(min_length=1)] = Field(
        ("pixel",), description="The error channels."
    )
    diffuse: tuple[Literal["encoder", "critic"], ...] = Field(
        (), description="The nets that also judge a tile as a whole."
    )
    losses: LossSettings = LossSettings()
    mask: MaskSettings = MaskSettings()
    batch_norm: BatchNormSettings = BatchNormSettings()
    generator: NetworkSettings = Field(NetworkSettings(), description="Its parts are `down` and `up`.")
    encoder: NetworkSettings = Field(NetworkSettings(), description="Berg's encoder, or GANomaly's second one.")
    critic: NetworkSettings = Field(NetworkSettings(), description="The critic.")

    @property
    def has_encoder(self) -> bool:
        return self.form == "berg" or self.second_encoder

    @pydantic.model_validator(mode="after")
    def _consistent(self) -> "GanSettings":
        losses = self.losses
        if not self.use_critic and (self.form == "berg" or "critic" in self.errors):
            raise ValueError("the Berg form and the critic error channel need use_critic: true")
        if (losses.latent.l1 or losses.latent.l2) and not self.has_encoder:
            raise ValueError("losses.latent needs second_encoder: true")
        if not self.use_critic and not (losses.image.l1 or losses.image.l2):
            raise ValueError("without a critic, losses.image needs a weight")
        return self


def for_block(value: T | tuple[T, ...], block: int) -> T:
    """A list that is too short repeats its last entry."""
    return value[min(block, len(value) - 1)] if isinstance(value, tuple) else value
