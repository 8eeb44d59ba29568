"""How closely a converted copy follows the SavedModel."""

from collections.abc import Iterator, Sequence
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from offnorm.base import progress, text
from offnorm.base.errors import OffnormError
from offnorm.export.saved_model.model import Model
from offnorm.migrations.stored import Stored
from offnorm.runtime.images.picture import Picture
from offnorm.runtime.model import prediction
from offnorm.runtime.model.card import Card
from offnorm.runtime.model.thresholds import Thresholds

MOST_IMAGES = 200
CLEARLY = 1.0  # in deviations above the threshold; nearer to it, rounding may tip a verdict either way
Image = str | bytes  # a path, or a file's bytes


class Reference(NamedTuple):
    """What the SavedModel makes of an image."""

    image: Image
    score: float
    peak: float  # of its map
    is_anomaly: bool
    product: str | None


class Agreement(Stored):
    """The record of an export, and of the images on which it was compared with the SavedModel."""

    FILE: ClassVar[str] = "agreement.json"

    model_id: str  # the SavedModel's
    quantised: bool
    input_shape: list[int]  # -1 stands for any size
    megabytes: float
    images: int
    largest_score_difference: float
    mean_score_difference: float
    same_verdicts: int
    format: Literal["litert", "onnx"] = "litert"

    def describe(self) -> str:
        return (
            f"On {self.images} images, {self.same_verdicts} verdicts are the SavedModel's, and scores differ by "
            f"{self.mean_score_difference:.2g} on average and {self.largest_score_difference:.2g} at most."
        )


def spread(images: Sequence[Image]) -> list[Image]:
    """At most `MOST_IMAGES`, from all along the list, since a sorted one starts with a single kind."""
    return [images[at] for at in np.linspace(0, len(images) - 1, min(len(images), MOST_IMAGES)).round().astype(int)]


def references(model: Model, images: Sequence[Image]) -> list[Reference]:
    """For each of the images that the SavedModel can score."""
    usable = []
    for done, (image, found) in enumerate(zip(images, model.stream(images), strict=True), 1):
        if found.error or found.score is None or found.anomaly_map is None:
            progress.warn(f"Skipped {found.path or 'an image'}: {found.error}.")
        else:
            peak = float(found.anomaly_map.max())
            usable.append(Reference(image, found.score, peak, bool(found.is_anomaly), found.product))
        progress.advance("scoring", done, len(images))
    if not usable:
        raise OffnormError("--check names no readable image. Name some, so that the two models can be compared.")
    return usable


def require_no_misses(compared: Sequence[Reference], flags: Sequence[bool], by: Thresholds, remedy: str) -> None:
    """Refuses a copy whose `flags` pass an image that the SavedModel, whose thresholds are `by`, clearly rejects."""
    missed = [
        text.printable(one.image) if isinstance(one.image, str) else "an image"
        for one, flag in zip(compared, flags, strict=True)
        if not flag and one.score > by.of(one.product).image + CLEARLY
    ]
    if missed:
        raise OffnormError(f"The copy passes {text.some(missed)}, which the SavedModel clearly rejects. {remedy}")


def pictures(compared: Sequence[Reference], card: Card) -> Iterator[Picture]:
    """Their pixels, one image at a time."""
    for done, one in enumerate(compared, 1):
        picture = prediction.prepare(one.image, card).picture
        assert picture is not None  # it has been scored
        yield picture
        progress.advance("comparing", done, len(compared))
