"""Which reconstructor to train, and the settings of those that work on features."""

from collections.abc import Collection
from typing import Annotated, Any, Literal

import pydantic
from pydantic import Field

from offnorm.config.backbones import BackboneSettings
from offnorm.config.base import Count, Positive, Section, Share, Weight, Whole, built_in_or_path
from offnorm.config.gan import GanSettings, for_block
from offnorm.config.training import NetworkSettings, TrainingSettings

KINDS = ("codebook", "decoder", "gan")
Blocks = Annotated[tuple[Annotated[Count, Field(le=40)], ...], Field(min_length=1)]
Pose = Literal["mirror", "flip", "half", "left", "right", "diagonal", "antidiagonal"]
LAYOUT_MODEL = "timm/resnet18.a1_in1k"


class View(Section):
    blocks: Blocks = Field(description="The backbone's blocks whose outputs are averaged, from 1.")
    pool: Annotated[Count, Field(le=9)] = Field(1, description="Average the features over this many patches a side.")
    zoom: Annotated[Positive, Field(le=1)] = Field(1.0, description="Look at the image shrunk by this factor.")
    levelled: bool = Field(False, description="Standardise each channel's mean and contrast first.")


class CodebookSettings(Section):
    views: Annotated[tuple[View, ...], Field(min_length=1)] = Field(
        (View(blocks=(3,)), View(blocks=(5, 6))),
        description="Each has a codebook, and gives an error channel.",
    )
    diffuse: tuple[View, ...] = Field(
        (View(blocks=(6,)),), description="Each gives a whole-image error, from its mean."
    )
    size: Annotated[Count, Field(ge=16)] = Field(4096, description="Entries in each codebook.")
    sample: Count = Field(60_000, description="Features from which the entries are chosen.")
    copies: Count = Field(60, description="So many images are learned once more, changed within `tolerance`.")
    axes: Count = Field(64, description="Principal axes along which neighbours are sought.")
    neighbours: Annotated[Count, Field(le=16)] = Field(8, description="Entries that are mixed to rebuild a feature.")
    diffuse_neighbours: Annotated[Count, Field(le=64)] = Field(32, description="`neighbours`, for mean features.")
    diffuse_spread: Weight = Field(0.0, description="Join the features' deviation to their mean, with this weight.")
    diffuse_relative: bool | Literal["groups"] = Field(
        True, description="Divide a whole-image error by its neighbours' own; `groups` also by theirs in a new group."
    )
    orientations: Annotated[Count, Field(le=8)] = Field(
        1, description="Flips and turns of a training image whose mean features count as normal; 1 for none."
    )
    poses: tuple[Pose, ...] | Literal["auto"] = Field(
        "auto",
        description="The poses in which a good image is still good.",
    )
    contents: bool = Field(True, description="Also look for missing things and wrong numbers, where that suits.")
    layout: bool = Field(True, description="Also learn what belongs where.")
    layout_size: Annotated[Count, Field(ge=32, le=512, multiple_of=16)] = Field(
        96, description="The side in pixels at which `layout` sees an image; a multiple of 16."
    )
    layout_weights: str | None = Field(None, description="A folder with ResNet-18's `model.safetensors`, for `layout`.")
    folds: Annotated[Whole, Field(le=20)] = Field(
        10, description="Training images also set the threshold, held out in this many folds; 0 for none."
    )
    screen: Annotated[Share, Field(le=0.5)] = Field(
        0.1, description="The largest share left out as suspect; 0 for none."
    )
    screen_deviations: Positive = Field(7.0, description="How far an image must stand out to be suspect.")
    doubt_deviations: Positive | None = Field(
        3.0, description="From here on an image is doubtful, and learned without its rarest features."
    )

    @property
    def normal_poses(self) -> tuple[str, ...]:
        """None while they are yet to be chosen."""
        return () if self.poses == "auto" else tuple(dict.fromkeys(self.poses))


class DecoderSettings(Section):
    groups: Annotated[tuple[Blocks, ...], Field(min_length=1)] = Field(
        ((3, 4, 5, 6), (7, 8, 9, 10)), description="The backbone's blocks, in the groups that are compared."
    )
    depth: Count = Field(8, description="Its blocks; a multiple of the groups.")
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
    kind: str = Field("codebook", description="`codebook`, `decoder`, `gan`, or your class's import path.")
    options: dict[str, Any] = Field({}, description="Free settings for a class of yours.")
    backbone: BackboneSettings = BackboneSettings()
    codebook: CodebookSettings = CodebookSettings()
    decoder: DecoderSettings = DecoderSettings()
    gan: GanSettings = GanSettings()

    @pydantic.field_validator("kind")
    @classmethod
    def _known(cls, kind: str) -> str:
        return built_in_or_path(kind, KINDS)

    # What must be known of a reconstructor before TensorFlow is imported. The rest is on its class.

    @property
    def is_plug_in(self) -> bool:
        return self.kind not in KINDS

    @property
    def unread_sections(self) -> list[str]:
        """Those that are for other kinds. A plug-in may read any."""
        others = ("options", *KINDS, *(() if self.uses_backbone else ("backbone",)))
        return [] if self.is_plug_in else [name for name in others if name != self.kind]

    @property
    def uses_backbone(self) -> bool:
        return self.kind in ("codebook", "decoder")

    @property
    def can_choose(self) -> bool:
        """Whether Chooser can try sizes and poses for it."""
        return self.kind == "codebook"

    @property
    def can_adapt(self) -> bool:
        """Whether a trained one can take in new good images."""
        return self.kind == "codebook"

    @property
    def finds_groups(self) -> bool:
        """Whether it finds near twins and families among its training images by itself."""
        return self.kind == "codebook"

    @property
    def cross_fits(self) -> bool:
        """Whether its training images can calibrate it too."""
        return self.kind == "codebook" and self.codebook.folds > 1

    @property
    def layout_backbone(self) -> BackboneSettings | None:
        """The codebook's second network."""
        wanted, weights = self.codebook.layout, self.codebook.layout_weights
        return BackboneSettings(name=LAYOUT_MODEL, weights=weights) if wanted and self.kind == "codebook" else None

    @property
    def batch_group(self) -> int:
        """How many examples of a batch belong together on one replica, for the critic's minibatch deviation."""
        return self.gan.minibatch_group if self.kind == "gan" and self.gan.use_critic else 1

    def batch_sizes(self, size: int | Literal["auto"]) -> list[int]:
        """Those that training at this image size uses, as far as the settings tell."""
        if self.kind == "gan":
            blocks = int(size).bit_length() - 2  # from 4 px, doubling
            return [for_block(self.gan.batch_size, block) for block in range(blocks)]
        return [self.decoder.batch_size] if self.kind == "decoder" else []

    def check(self, size: int | Literal["auto"], training: TrainingSettings, outputs: Collection[str]) -> None:
        """Raises ValueError if it cannot work at that image size, train so, or give those outputs."""
        if self.uses_backbone:
            self._check_features(size, outputs)
        if self.kind == "codebook":
            _check_one_pass(training)
        if self.kind == "gan":
            self._check_gan(size, outputs)

    def _check_features(self, size: int | Literal["auto"], outputs: Collection[str]) -> None:
        patch = self.backbone.known_patch
        if patch and size != "auto" and (size % patch or size < 2 * patch):
            nearest = max(2, size // patch) * patch
            raise ValueError(f"image.size must be a multiple of {patch} for this backbone, such as {nearest}")
        if "reconstruction" in outputs or "latent" in outputs:
            raise ValueError(f"export.outputs: a {self.kind} has no reconstruction or latent; use the preset gan")
        if "samples" in outputs:
            raise ValueError("export.outputs: samples need the preset berg")

    def _check_gan(self, size: int | Literal["auto"], outputs: Collection[str]) -> None:
        gan = self.gan
        if "samples" in outputs and gan.form != "berg":
            raise ValueError("export.outputs: samples need the preset berg")
        if size == "auto" or size not in [4 << block for block in range(len(gan.filters))]:
            raise ValueError(
                f"image.size must be a power of two from 4 to {2 << len(gan.filters)} for a GAN with "
                f"{len(gan.filters)} entries in reconstructor.gan.filters"
            )
        if gan.norm == "batch" and for_block(gan.batch_size, size.bit_length() - 3) < 2:
            raise ValueError("batch norm needs reconstructor.gan.batch_size of 2 or more")


def _check_one_pass(training: TrainingSettings) -> None:
    if (training.strategy, training.precision) != ("single", "float32"):
        raise ValueError("a codebook is fitted in one pass on one device, so leave training.strategy and precision")
    if training.xla is True:
        raise ValueError("a codebook's step decodes images, which XLA cannot, so leave training.xla")
