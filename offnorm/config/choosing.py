"""Settings for what the pipeline chooses from the good images."""

from typing import Annotated

from pydantic import Field

from offnorm.config.base import Positive, Section
from offnorm.config.image import Size


class ChooseSettings(Section):
    """What `image.size: auto` may choose, and what it must achieve."""

    sizes: Annotated[tuple[Size, ...], Field(min_length=1)] = Field(
        (224, 280, 336), description="The sizes that `image.size: auto` tries."
    )
    smallest_defect: Annotated[Positive, Field(ge=1)] | None = Field(
        None, description="The width in pixels of the smallest defect that matters; the size is chosen for it."
    )
    seconds: Positive | None = Field(None, description="The most time for one image, on the machine that trains.")

    def sizes_for(self, stride: int) -> list[int]:
        """Ascending, and rounded to whole cells of a backbone."""
        return sorted({max(2, round(size / stride)) * stride for size in self.sizes})
