"""Which changes of light, camera and position are no defect."""

from typing import Annotated

from pydantic import Field

from offnorm.config.base import Section, Share, Weight, Whole


class ToleranceSettings(Section):
    """Set one to 0 where that very change is the defect."""

    light: Annotated[Share, Field(le=0.5)] = Field(
        0.15, description="How much darker or brighter a good image, or one side of it, may be."
    )
    colour: Annotated[Share, Field(le=0.5)] = Field(
        0.05, description="How far its colour may stray; 0 if a wrong tint is a defect."
    )
    move: Annotated[Share, Field(le=0.25)] = Field(
        0.025, description="How far it may move or zoom, as a share of a side; 0 if that is a defect."
    )
    turn: Annotated[Weight, Field(le=45)] = Field(2.5, description="How far it may turn, in degrees.")
    blur: Annotated[Share, Field(le=0.01)] = Field(0.0012, description="A Gaussian blur's width, as a share of a side.")
    noise: Annotated[Share, Field(le=0.2)] = Field(0.008, description="Sensor noise's deviation, as a share of white.")
    jpeg: Annotated[Whole, Field(le=100)] = Field(75, description="The lowest JPEG quality; 0 for no compression.")


NO_TOLERANCE = ToleranceSettings.model_validate(dict.fromkeys(ToleranceSettings.model_fields, 0))
