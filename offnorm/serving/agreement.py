"""How closely a converted copy follows the SavedModel."""

from collections.abc import Iterator, Sequence
from typing import ClassVar, Literal

import numpy as np

from offnorm.base import progress
from offnorm.base.errors import OffnormError
from offnorm.base.stored import Stored
from offnorm.runtime import reading
from offnorm.runtime.picture import Picture
from offnorm.serving.model import Model, Prediction

MOST_IMAGES = 200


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


def spread(images: Sequence[str | bytes]) -> list[str | bytes]:
    """At most `MOST_IMAGES`, from all along the list, since a sorted one starts with a single kind."""
    return [images[at] for at in np.linspace(0, len(images) - 1, min(len(images), MOST_IMAGES)).round().astype(int)]


def references(model: Model, images: Sequence[str | bytes]) -> Iterator[tuple[Prediction, Picture]]:
    """The SavedModel's result and the pixels, for each of these paths or files' bytes that can be scored."""
    usable = 0
    for done, (image, found) in enumerate(zip(images, model.stream(images), strict=True), 1):
        if found.error:
            progress.warn(f"Skipped {found.path or 'an image'}: {found.error}.")
        else:
            usable += 1
            yield found, reading.read(image) if isinstance(image, str) else reading.decode(image)
        progress.advance("comparing", done, len(images))
    if not usable:
        raise OffnormError("--check names no readable image. Name some, so that the two models can be compared.")
