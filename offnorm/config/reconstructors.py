"""Which reconstructor to train, and the settings of those that work on features."""

from typing import Annotated, Any

import pydantic
from pydantic import Field

from offnorm.config.base import Count, Positive, Section, Share, Weight, Whole, plain_key
from offnorm.config.gan import GanSettings
from offnorm.config.training import NetworkSettings

KINDS = ("codebook", "decoder", "gan")
Blocks = Annotated[tuple[Annotated[Count, Field(le=40)], ...], Field(min_length=1)]


class BackboneSettings(Section):
    name: str = Field("facebook/dinov2-small", description="A DINOv2 on the model hub, such as facebook/dinov2-base.")
    revision: str | None = Field(None, description="Its commit; those two are pinned already.")
    weights: str | None = Field(None, description="A folder with `model.safetensors`, in place of the hub.")


class View(Section):
    blocks: Blocks = Field(description="The backbone's blocks whose outputs are averaged, from 1.")
    pool: Annotated[Count, Field(le=9)] = Field(1, description="Average the features over this many patches a side.")
    zoom: Annotated[Positive, Field(le=1)] = Field(1.0, description="Look at the image shrunk by this factor.")
    levelled: bool = Field(False, description="Look at it with each channel's mean and contrast made standard.")


class CodebookSettings(Section):
    views: Annotated[tuple[View, ...], Field(min_length=1)] = Field(
        (View(blocks=(3, 4)), View(blocks=(5, 6), pool=3)),
        description="Each has a codebook, and gives an error channel.",
    )
    diffuse: tuple[View, ...] = Field(
        (View(blocks=(6,)),), description="Each gives a whole-image error, from its mean."
    )
    size: Annotated[Count, Field(ge=16)] = Field(4096, description="Entries in each codebook.")
    sample: Count = Field(60_000, description="Features from which the entries are chosen.")
    axes: Count = Field(128, description="Principal axes along which neighbours are sought.")
    neighbours: Annotated[Count, Field(le=16)] = Field(8, description="Entries that are mixed to rebuild a feature.")
    ridge: Positive = Field(0.01, description="The ridge of that mix, as a share of the Gram matrix's trace.")
    diffuse_neighbours: Annotated[Count, Field(le=64)] = Field(32, description="`neighbours`, for mean features.")
    diffuse_ridge: Positive = Field(1e-4, description="`ridge`, for mean features.")
    diffuse_spread: Weight = Field(0.0, description="Join the features' deviation to their mean, with this weight.")
    orientations: Annotated[Count, Field(le=8)] = Field(
        1, description="Flips and turns of a training image whose mean features count as normal; 1 for none."
    )
    folds: Annotated[Whole, Field(le=20)] = Field(10, description="Folds for cross-fitted calibration; 0 for none.")
    screen: Annotated[Share, Field(le=0.5)] = Field(
        0.1, description="The largest share left out as suspect; 0 for none."
    )
    screen_deviations: Positive = Field(3.0, description="How far an image must stand out to be suspect.")
    doubt_deviations: Positive | None = Field(
        None, description="From here on an image is doubtful, and learned without its rarest features."
    )


class DecoderSettings(Section):
    groups: Annotated[tuple[Blocks, ...], Field(min_length=1)] = Field(
        ((3, 4, 5, 6), (7, 8, 9, 10)), description="The backbone's blocks, in the groups that are compared."
    )
    depth: Count = Field(8, description="Blocks of the decoder; a multiple of the number of groups.")
    dropout: Annotated[Share, Field(lt=1)] = Field(0.2, description="Dropout in the bottleneck.")
    easy_share: Annotated[Share, Field(lt=1)] = Field(0.9, description="The share of positions with damped gradients.")
    steps: Count = Field(5000, description="Training steps.")
    batch_size: Count = Field(16, description="Tiles in a step.")
    network: NetworkSettings = Field(NetworkSettings(), description="The decoder's optimizer.")

    @pydantic.model_validator(mode="after")
    def _divides(self) -> "DecoderSettings":
        if self.depth % len(self.groups):
            raise ValueError(f"depth must be a multiple of the {len(self.groups)} groups")
        return self


class ReconstructorSettings(Section):
    kind: str = Field("codebook", description="`codebook`, `decoder`, `gan`, or an import path to a class of yours.")
    options: dict[str, Any] = Field({}, description="Free settings for a class of yours.")
    backbone: BackboneSettings = BackboneSettings()
    codebook: CodebookSettings = CodebookSettings()
    decoder: DecoderSettings = DecoderSettings()
    gan: GanSettings = GanSettings()

    @pydantic.field_validator("kind")
    @classmethod
    def _known(cls, kind: str) -> str:
        if plain_key(kind) in KINDS:
            return plain_key(kind)
        if "." not in kind and ":" not in kind:
            raise ValueError(f"it should be {', '.join(KINDS)}, or an import path such as my_package.module:MyClass")
        return kind

    @property
    def uses_backbone(self) -> bool:
        return self.kind in ("codebook", "decoder")
