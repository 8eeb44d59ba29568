"""Settings for everything after the reconstructor: scores, thresholds, export and release."""

from typing import Annotated, Literal

from pydantic import Field

from offnorm.config.base import Positive, Rate, Section, Share, Weight
from offnorm.config.slides import SlideSettings as SlideSettings  # its public path

ExtraOutput = Literal["reconstruction", "latent", "error", "pixel_flags", "samples"]


class DistributionSettings(Section):
    per_position: Literal["auto"] | bool = Field(
        False, description="Keep statistics for each position; `auto` does for aligned images."
    )
    channel_weights: tuple[Positive, ...] = Field(
        (), description="For features: each error channel's weight in the sum."
    )
    blur: Annotated[Weight, Field(le=32)] = Field(0.0, description="A Gaussian blur of the map, in error cells.")
    top_share: Rate = Field(0.006, description="The local score is the mean of this top share of a tile's map.")
    background: Share = Field(0.8, description="The share of an image's median distance that is taken off its map.")
    surround: Share = Field(0.6, description="For the score, this share of that median gives way to the mean nearby.")
    combine: Literal["mean", "soft_maximum"] = Field(
        "soft_maximum", description="Join local and whole-image scores by `mean` or `soft_maximum`."
    )
    diffuse_weight: Weight | Literal["auto"] = Field(
        "auto",
        description="The weight of whole-image errors; 0 for none. `auto` follows from the normal poses or, for a GAN, "
        "from whether the parts are aligned.",
    )
    layout_weight: Weight = Field(0.5, description="The weight of the layout's error; 0 for none.")


class ThresholdSettings(Section):
    method: Literal["conformal", "sigma", "supervised"] = Field("conformal", description="How thresholds are set.")
    false_alarm_rate: Rate = Field(
        0.05, description="The share of good parts that may be rejected. A higher one finds more defects."
    )
    confidence: Rate | None = Field(None, description="Hold the rate with this probability, not only on average.")
    sigmas: Positive = Field(3.0, description="For `sigma`: standard deviations above the mean.")
    beta: Positive = Field(1.0, description="For `supervised`: the beta of F-beta; above 1 favours recall.")
    paint_defects: bool = Field(True, description="Measure the smallest painted defect that the threshold finds.")


class ExportSettings(Section):
    outputs: tuple[ExtraOutput, ...] = Field((), description="Further outputs of the SavedModel.")
    learnable: bool = Field(True, description="Keep what `learn` needs.")


class EvaluationSettings(Section):
    min_image_auroc: Share | None = Field(None, description="Release only a model with this image AUROC.")
    min_pixel_auroc: Share | None = Field(None, description="Release only a model with this pixel AUROC.")
    min_recall: Share | None = Field(
        None, description="Release only a model that finds this share of the bad test images."
    )
    max_false_alarm_rate: Share | None = Field(None, description="Release only a model that stays within this.")
    max_auroc_drop: Share | None = Field(
        0.02, description="How far image AUROC may fall below the served model's; `null` for no comparison."
    )
