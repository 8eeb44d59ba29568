"""What was chosen for a data set and why, as Chooser stores it and the trainers read it."""

from typing import ClassVar

import pydantic

from offnorm.config.by_component import TrainerSettings
from offnorm.migrations.stored import Stored

# The whole-image error's weight. Things without an upright, such as tissue, more often go wrong as a whole.
UPRIGHT_WEIGHT, ANY_POSE_WEIGHT = 0.35, 1.0


class Scale(pydantic.BaseModel):
    """One way to show images to the backbone: whole at `size`, or shrunk by `reduction` and in tiles of `size`."""

    size: int
    reduction: float | None = None

    def describe(self) -> str:
        if self.reduction is None:
            return f"{self.size} px"
        return f"tiles of {self.size} px" + (f", shrunk {self.reduction:.2g} times" if self.reduction > 1 else "")


class Trial(pydantic.BaseModel):
    """How a small model did at one scale."""

    scale: Scale
    found: int
    painted: int
    seconds: float  # for one image
    rise: float = 0.0  # the mean logarithm of the factor by which a defect raised its image's score


class Choices(Stored):
    """A field is null where the user's own setting stands."""

    FILE: ClassVar[str] = "choices.json"

    scale: Scale | None = None
    poses: list[str] | None = None
    diffuse_weight: float | None = None  # stands for `distribution.diffuse_weight: auto`
    trials: list[Trial] = []
    reasons: list[str] = []

    def applied_to(self, settings: TrainerSettings) -> TrainerSettings:
        """The settings with these choices in place of `auto`."""
        tree = settings.model_dump()
        if self.scale and settings.image.size == "auto":
            tree["image"] |= {"size": self.scale.size, "tiling": self.scale.reduction is not None}
            tree["image"]["reduction"] = self.scale.reduction or settings.image.reduction
        if self.poses is not None and settings.reconstructor.codebook.poses == "auto":
            tree["reconstructor"]["codebook"]["poses"] = self.poses
        return TrainerSettings.model_validate(tree)
