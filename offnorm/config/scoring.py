"""Settings for everything after the reconstructor: scores, thresholds, export, blessing and slides."""

from typing import Annotated, Literal

from pydantic import Field

from offnorm.config.base import Count, Positive, Rate, Section, Share, Weight
from offnorm.config.data import Mpp

ExtraOutput = Literal["reconstruction", "latent", "error", "pixel_flags", "samples"]


class DistributionSettings(Section):
    per_position: Literal["auto"] | bool = Field(
        "auto", description="Keep statistics for each position; `auto` does where the images prove aligned."
    )
    shrinkage: Weight = Field(10.0, description="How many images' worth of pooled statistics each position gets.")
    ridge: Positive = Field(1e-3, description="The share of the pooled variance that is added before inverting.")
    channel_weights: tuple[Positive, ...] = Field(
        (), description="For features: each error channel's weight in the sum."
    )
    blur: Annotated[Weight, Field(le=32)] = Field(0.0, description="A Gaussian blur of the map, in error cells.")
    top_share: Rate = Field(0.01, description="The local score is the mean of this top share of a tile's map.")
    diffuse_weight: Weight = Field(1.0, description="The weight of whole-image errors in the score; 0 for none.")


class ThresholdSettings(Section):
    method: Literal["conformal", "sigma", "supervised"] = Field("conformal", description="How thresholds are set.")
    false_alarm_rate: Rate = Field(0.05, description="The share of normal images that may be flagged.")
    confidence: Rate | None = Field(None, description="Hold the rate with this probability, not only on average.")
    sigmas: Positive = Field(3.0, description="For `sigma`: standard deviations above the mean.")
    beta: Positive = Field(1.0, description="For `supervised`: the beta of F-beta; above 1 favours recall.")


class ExportSettings(Section):
    outputs: tuple[ExtraOutput, ...] = Field((), description="Further outputs of the SavedModel.")


class EvaluationSettings(Section):
    min_image_auroc: Share | None = Field(None, description="Bless only a model that reaches this.")
    min_pixel_auroc: Share | None = Field(None, description="Bless only a model that reaches this.")
    min_recall: Share | None = Field(None, description="Bless only a model that reaches this.")
    max_false_alarm_rate: Share | None = Field(None, description="Bless only a model that stays within this.")
    max_auroc_drop: Share | None = Field(
        0.02, description="How far image AUROC may fall below the served model's; `null` for no comparison."
    )


class SlideSettings(Section):
    mpp: Mpp | None = Field(None, description="The slides' µm/px, in place of what they state.")
    model_mpp: Mpp | None = Field(None, description="The µm/px of a model's training tiles, if it does not know.")
    min_tissue: Share = Field(0.25, description="The share of a tile that must be tissue.")
    speck: Weight = Field(0.01, description="Flagged patches smaller than this share of a tile are dropped.")
    bandwidth: Positive = Field(0.25, description="The deviation of the kernel over flagged pixels, in tiles.")
    tile_rate: Share = Field(0.05, description="A tile with a p-value up to this is flagged as a whole; 0 for never.")
    shift: Weight = Field(1.0, description="How far the cut may rise on a slide with over 40% of its tiles flagged.")
    tile_bandwidth: Positive = Field(1.5, description="The widest kernel over flagged tiles, in tiles.")
    density: Rate = Field(0.5, description="The density of flags at which outlines are drawn.")
    margin: Weight = Field(0.0, description="How far outlines are grown, in tiles.")
    cells: Annotated[Count, Field(ge=2, le=64)] = Field(16, description="Heatmap pixels along a tile's side.")
    layers: tuple[Literal["reconstruction", "error", "flags"], ...] = Field((), description="More layers to stitch.")
    sharpness: Weight = Field(0.05, description="Tiles below this sharpness are left out as blurred.")
    hook: str | None = Field(None, description="The import path of a second-stage model for flagged regions.")
    normal_slides: str | None = Field(None, description="A folder of normal slides that calibrate the slide score.")
