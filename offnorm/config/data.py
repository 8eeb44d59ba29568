"""Settings for reading, splitting and checking data."""

import re
from typing import Annotated, Any, Literal, NamedTuple

import pydantic
from pydantic import BeforeValidator, Field

from offnorm.base import text
from offnorm.config.base import Count, Positive, Rate, Section, Share
from offnorm.config.slides import TilingSettings
from offnorm.runtime.datasets.answers import key


def _names(value: Any) -> Any:
    """Takes one name, or `a, b`, as well as a list."""
    items = value.split(",") if isinstance(value, str) else value if isinstance(value, list | tuple) else [value]
    if any(isinstance(item, dict | list) for item in items):
        raise ValueError("needs a name, or a list such as [a, b]; put quotes around a name with a colon")
    return [name for item in items if item is not None and (name := text.printable(str(item)).strip())]


Names = Annotated[tuple[str, ...], BeforeValidator(_names)]


class RecordSettings(Section):
    """Where users' own TFRecords keep the image, its label, its mask and its group."""

    image_key: str = Field("image/encoded", description="In TFRecords, the image's feature.")
    raw_shape: tuple[Count, Count, Count] | None = Field(
        None, description="Height, width and channels of raw pixels, unless square."
    )
    raw_dtype: Literal["uint8", "uint16", "float32"] = Field("uint8", description="Their type.")
    label_key: str = Field("label", description="The label's feature.")
    mask_key: str = Field("mask/encoded", description="The encoded mask's feature.")
    group_key: str = Field("group", description="The group's feature.")


class DataSettings(Section):
    """How the data is listed and read."""

    good: Names = Field(
        (), description="The folders or labels that mean good, if offnorm cannot tell; others beside them are bad."
    )
    bad: Names = Field((), description="The folders, labels or words in files' names that mean bad.")
    group_pattern: str | None = Field(
        None,
        description="A regular expression that finds the part, lot or patient in a file's name.",
    )
    product_pattern: str | None = Field(None, description="Likewise for the product; each gets its own threshold.")
    max_unreadable: Share = Field(0.1, description="Training stops if more than this share of files is unreadable.")
    measured: Literal["auto"] | bool = Field(
        "auto", description="Whether deep grey images hold measurements, such as heights."
    )
    kind: Literal["auto", "images", "slides"] = Field("auto", description="What the files are.")
    encoding: str | None = Field(None, description="A manifest's encoding, if not UTF-8, UTF-16 or `cp1252`.")
    records: RecordSettings = RecordSettings()
    slides: TilingSettings = TilingSettings()

    @pydantic.field_validator("group_pattern", "product_pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"is not a regular expression: {error}") from error
        return pattern

    @pydantic.model_validator(mode="after")
    def _good_is_not_bad(self) -> "DataSettings":
        if both := [name for name in self.good if key(name) in map(key, self.bad)]:
            raise ValueError(f"{text.some(both)} is under both data.good and data.bad; leave it out of one")
        return self

    @pydantic.field_validator("encoding")
    @classmethod
    def _is_an_encoding(cls, name: str | None) -> str | None:
        try:
            "a".encode(name or "utf-8")
        except (LookupError, ValueError) as error:
            raise ValueError("is not a known encoding; write one such as cp1251 or shift_jis") from error
        return name


class Shares(NamedTuple):
    """Of the normal images, for the two splits that calibrate."""

    error_distribution: float
    threshold: float


USUAL_SHARES = Shares(0.15, 0.2)
CROSS_FITTED_SHARES = Shares(0.004, 0.004)  # next to nothing, since the training images then calibrate too


class SplitSettings(Section):
    """The shares and caps of the splits."""

    error_distribution: Rate | Literal["auto"] = Field(
        "auto",
        description="The share of good images that shows what normal errors are. `auto` is 0.4% for a codebook with "
        "`folds`, whose training images serve too, and otherwise 15%.",
    )
    threshold: Rate | Literal["auto"] = Field(
        "auto", description="The largest share that sets the thresholds. `auto` is likewise 0.4% or 20%."
    )
    holdout: Annotated[Share, Field(le=0.5)] = Field(
        0.1, description="The share kept for evaluation when the data has no normal test images."
    )
    labelled: Rate = Field(0.5, description="The share of test images that a supervised threshold takes from `eval`.")
    max_reconstruction: Count = Field(20_000, description="The most images to train on.")
    max_error_distribution: Count = Field(1000, description="The most that show normal errors.")
    max_threshold: Count = Field(1000, description="The most that calibrate, unless the false-alarm rate needs more.")
    max_eval: Count = Field(5000, description="The most to evaluate.")

    def shares(self, cross_fitted: bool) -> Shares:
        """With numbers in place of `auto`."""
        usual = CROSS_FITTED_SHARES if cross_fitted else USUAL_SHARES
        return Shares(
            usual.error_distribution if self.error_distribution == "auto" else self.error_distribution,
            usual.threshold if self.threshold == "auto" else self.threshold,
        )


class CheckSettings(Section):
    """The checks on the images' properties before training."""

    on_anomaly: Literal["warn", "stop"] = Field(
        "warn", description="Whether a failed data check should `warn` or `stop`."
    )
    tolerance: Positive = Field(3.0, description="How far outside the central 80% an image may lie, in its widths.")
    schema_file: str | None = Field(None, description="A TFDV schema of your own.")
