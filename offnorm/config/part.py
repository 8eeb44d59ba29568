"""Settings that say what the part is, so that the model can find it in each image."""

import re
from typing import Any, Literal

import pydantic
from pydantic import Field

from offnorm.config.base import Count, Section, Whole

Box = tuple[Whole, Whole, Count, Count]  # x, y, width and height


class PartSettings(Section):
    """For a part that lies loose, as on a belt."""

    example: str | None = Field(None, description="An image of one good part. The model then judges the part alone.")
    mask: str | Box | None = Field(
        None, description="An image that is white on that part or in a box around it; or `x,y,width,height`."
    )
    on_unfound: Literal["stop", "skip"] = Field(
        "stop",
        description="Whether training images that do not show one whole part `stop` it, or it should `skip` them.",
    )

    @pydantic.field_validator("mask", mode="before")
    @classmethod
    def _typed_box(cls, mask: Any) -> Any:
        if isinstance(mask, str) and re.fullmatch(r"[\d\s,;.()\[\]-]+", mask):
            mask = [float(number) for number in re.findall(r"-?\d+(?:\.\d+)?", mask)]
        if mask is None or isinstance(mask, str):
            return mask
        is_box = isinstance(mask, list | tuple) and [isinstance(one, int | float) for one in mask] == [True] * 4
        if not is_box or min(mask) < 0 or min(mask[2:]) < 1:
            raise ValueError("needs a mask image, or a box in pixels as x,y,width,height")
        return tuple(round(number) for number in mask)

    @property
    def files(self) -> list[str]:
        return [path for path in (self.example, self.mask) if isinstance(path, str)]
