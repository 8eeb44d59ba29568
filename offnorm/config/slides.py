"""Settings for taking training tiles from slides, and for outlining slides."""

from typing import Annotated, Any, Literal

import pydantic
from pydantic import BeforeValidator, Field

from offnorm.config.base import Count, Number, Positive, Rate, Section, Share, Weight


def _class_names(value: Any) -> Any:
    """Takes `Tumor, Stroma` as well as a list. YAML reads `[Tumor: Positive]` as a mapping, and `1` as a number."""
    if value is None:
        return ()
    items = value if isinstance(value, list | tuple) else value.split(",") if isinstance(value, str) else [value]
    names = []
    for item in items:
        names += [f"{base}: {rest}" for base, rest in item.items()] if isinstance(item, dict) else [str(item)]
    return [name.strip() for name in names if name.strip()]


Mpp = Annotated[Number, Field(ge=0.05, le=50)]
ClassNames = Annotated[tuple[str, ...], BeforeValidator(_class_names)]
Origin = Literal["auto", "scanned", "canvas"]
ORIGIN_HELP = "Annotations count from the `scanned` area or the `canvas`; `auto` goes by their format."
# The keys that only one method of outlining reads.
METHOD_KEYS = {
    "scores": ("false_outline_rate", "stain_correction"),
    "flags": ("speck", "bandwidth", "tile_rate", "shift", "tile_bandwidth"),
}


class TilingSettings(Section):
    tile_size: Annotated[Count, Field(ge=32, le=4096)] = Field(224, description="A tile's side, in pixels.")
    mpp: Mpp | None = Field(None, description="The µm/px to train at, if not the first slide's.")
    slide_mpp: Mpp | None = Field(None, description="The µm/px of slides that state none, or an absurd one.")
    min_tissue: Share = Field(0.25, description="The share of a tile that must be tissue.")
    sharpness: Weight = Field(0.05, description="Less sharp tiles are left out.")
    include: str | None = Field(None, description="Annotations (a file or folder) outside which nothing is used.")
    exclude: str | None = Field(None, description="Annotations inside which nothing is used.")
    include_classes: ClassNames = Field((), description="The classes in `include`, if not the usual.")
    exclude_classes: ClassNames = Field((), description="The classes in `exclude`, if not all.")
    annotation_origin: Origin = Field("auto", description=ORIGIN_HELP)


class SlideSettings(Section):
    smallest_lesion: Positive | None = Field(None, description="The width in µm of the smallest lesion that matters.")
    false_outline_rate: Rate = Field(0.05, description="The share of normal slides that may get an outline.")
    stain_correction: bool = Field(True, description="Allow for each slide's own stain and scanner.")
    method: Literal["scores", "flags"] = Field(
        "scores", description="Unlike `scores`, `flags` outlines faint one-tile lesions, and many normal slides."
    )
    mpp: Mpp | None = Field(None, description="The slides' µm/px, in place of what they state.")
    model_mpp: Mpp | None = Field(None, description="The µm/px of a model's training tiles, if it does not know.")
    min_tissue: Share = Field(0.25, description="The share of a tile that must be tissue.")
    speck: Weight = Field(0.01, description="`flags`: patches below this share of a tile are dropped.")
    bandwidth: Positive = Field(0.25, description="`flags`: the deviation of the kernel over pixels, in tiles.")
    tile_rate: Share = Field(0.05, description="`flags`: a p-value up to this flags a whole tile; 0 for never.")
    shift: Weight = Field(1.0, description="`flags`: how far the cut may rise if over 40% of the tiles are flagged.")
    tile_bandwidth: Positive = Field(1.5, description="`flags`: the widest kernel over flagged tiles, in tiles.")
    density: Rate = Field(0.5, description="Where outlines are drawn; lower is wider.")
    margin: Weight = Field(0.0, description="How far outlines are grown, in tiles.")
    cells: Annotated[Count, Field(ge=2, le=64)] = Field(16, description="Heatmap pixels along a tile's side.")
    layers: tuple[Literal["reconstruction", "error", "flags"], ...] = Field((), description="More layers to stitch.")
    sharpness: Weight = Field(0.05, description="Less sharp tiles are left out.")
    hook: str | None = Field(None, description="The import path of a model for flagged regions.")
    normal_slides: str | None = Field(None, description="A folder of normal slides that calibrate the slide score.")
    classes: ClassNames = Field((), description="The classes that are lesions, if not the usual.")
    annotation_origin: Origin = Field("auto", description=ORIGIN_HELP)

    @pydantic.model_validator(mode="after")
    def _nothing_is_ignored(self) -> "SlideSettings":
        other = "flags" if self.method == "scores" else "scores"
        for key in METHOD_KEYS[other]:
            if getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(
                    f"{key} would have no effect with method={self.method}. Leave it out, or set method={other}"
                )
        return self
