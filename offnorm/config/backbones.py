"""Which pretrained network gives the features, and what is known of those on the model hub."""

import dataclasses

import pydantic
from pydantic import Field

from offnorm.config.base import Number, Positive, Section, built_in_or_path

KINDS = ("dinov2", "vit", "resnet")
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_DEVIATION = (0.229, 0.224, 0.225)


@dataclasses.dataclass(frozen=True)
class HubModel:
    """A pinned model. Its patch stands here so that a bad `image.size` is refused before any download."""

    kind: str
    revision: str
    patch: int


HUB_MODELS = {
    "facebook/dinov2-small": HubModel("dinov2", "ed25f3a31f01632728cabb09d1542f84ab7b0056", 14),
    "facebook/dinov2-base": HubModel("dinov2", "f9e44c814b77203eaa57a6bdbbd535f21ede1415", 14),
    "facebook/dinov2-with-registers-small": HubModel("dinov2", "0d9846e56b43a21fa46d7f3f5070f0506a5795a9", 14),
    "timm/resnet18.a1_in1k": HubModel("resnet", "491b427b45c94c7fb0e78b5474cc919aff584bbf", 8),
}


class BackboneSettings(Section):
    """A frozen pretrained network."""

    name: str = Field("facebook/dinov2-small", description="A model on the hub.")
    revision: str | None = Field(None, description="Its commit, unless offnorm has pinned one.")
    weights: str | None = Field(None, description="A folder with `model.safetensors`, in place of the hub.")
    kind: str | None = Field(
        None,
        description="`dinov2`, `vit`, `resnet`, or your class's import path, if `name` does not tell.",
    )
    pixel_mean: tuple[Number, Number, Number] = Field(IMAGENET_MEAN, description="What it takes off RGB in [0, 1].")
    pixel_deviation: tuple[Positive, Positive, Positive] = Field(IMAGENET_DEVIATION, description="What it divides by.")

    @pydantic.field_validator("kind")
    @classmethod
    def _known(cls, kind: str | None) -> str | None:
        return None if kind is None else built_in_or_path(kind, KINDS)

    @property
    def architecture(self) -> str:
        """One of `KINDS`, or an import path."""
        return self.kind or (HUB_MODELS[self.name].kind if self.name in HUB_MODELS else "dinov2")

    @property
    def known_patch(self) -> int | None:
        """None where only the weights or the user's class can tell."""
        pinned = HUB_MODELS.get(self.name)
        return pinned.patch if pinned and pinned.kind == self.architecture and not self.weights else None
