"""Settings for how images are brought to the reconstructor."""

from typing import Annotated, Literal

from pydantic import Field

from offnorm.config.base import Number, Section, Whole

Size = Annotated[Whole, Field(ge=4, le=2048)]


class ImageSettings(Section):
    size: Size | Literal["auto"] = Field(
        "auto",
        description="Images are resized to about size² pixels. More shows finer defects, and takes longer.",
    )
    tiling: Literal["auto"] | bool = Field("auto", description="Score in tiles; `auto` does above 2 megapixels.")
    reduction: Annotated[Number, Field(ge=1)] = Field(2.5, description="By how much tiled images are shrunk first.")
    roi: str | None = Field(None, description="A mask image that is white where the model should look.")
    stain_normalisation: bool = Field(False, description="Bring each image's stain to the training set's.")
    mpp: Annotated[Number, Field(ge=0.05, le=100_000)] | None = Field(
        None, description="A pixel's size in µm, for millimetres in the report, and so that slides can be matched."
    )
