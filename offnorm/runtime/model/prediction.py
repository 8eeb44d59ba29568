"""One image's result, and what is known of an image before it is scored."""

import dataclasses
import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...base.errors import OUT_OF_MEMORY, UnreadableError
from ..images import properties, reading
from ..images.picture import NOT_NUMBERS, Picture, strips
from . import places
from .card import Card
from .intake import Intake
from .regions import Region

Source = str | os.PathLike[str] | bytes | np.ndarray
Arrays = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Prediction:
    """One image's result. With an `error`, it was not inspected as it should be, and `is_anomaly` is true.

    It then has a score and a map only if it could be read and scored, as a grey image for a model of colour ones can.
    """

    path: str | None = None
    score: float | None = None
    p_value: float | None = None
    is_anomaly: bool = True  # until a score shows otherwise
    anomaly_map: np.ndarray | None = None  # covers the whole image, whatever its own size
    regions: Sequence[Region] = ()
    size: tuple[int, int] | None = None  # the image's height and width
    extras: Arrays = dataclasses.field(default_factory=dict)  # what `export.outputs` added
    properties: dict[str, float] = dataclasses.field(default_factory=dict)
    note: str = ""
    error: str | None = None
    product: str | None = None  # for a model of several: the name, or "" if the image shows none that it knows
    descriptors: Arrays = dataclasses.field(default_factory=dict)  # a codebook's, for finding and learning from likes
    answer: str | None = None  # with a `check_rate`: "good", "check" or "bad"
    place: places.Place | None = None  # for a model that follows a part, if it has found one

    def placed(self, outputs: Arrays) -> "Prediction":
        """With what one image's `outputs` say of a part, which is taken out of them."""
        place, problem = places.take(outputs)
        return dataclasses.replace(self, place=place, error="; ".join(filter(None, [problem, self.error])) or None)


class Prepared(NamedTuple):
    """An image that is ready to be scored. An unreadable one has no picture, and an error in `found`."""

    found: Prediction
    picture: Picture | None = None
    is_array: bool = False


def prepare(source: Source, card: Card, bgr: bool = False) -> Prepared:
    """Reads and measures an image. `bgr` says that an array's channels are in OpenCV's order."""
    path = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    is_array = path is None and not isinstance(source, bytes | bytearray)
    try:
        if path is not None:
            picture = reading.read(path)
        elif isinstance(source, bytes | bytearray):
            picture = reading.decode(bytes(source))
        else:
            picture = reading.from_array(np.asarray(source))
            picture = picture.swapped() if bgr else picture
        return _measured(picture, card, path, is_array)
    except UnreadableError as error:
        return Prepared(Prediction(path, error=str(error)))
    except MemoryError:
        return Prepared(Prediction(path, error=OUT_OF_MEMORY))


def _measured(picture: Picture, card: Card, path: str | None, is_array: bool) -> Prepared:
    levels, intake = card.frame.levels, Intake(card.frame, card.properties)
    if picture.has_nan and not levels.scale:
        return Prepared(Prediction(path, size=picture.size, error=NOT_NUMBERS))
    if picture.bits and not levels.is_deep:
        stretched = np.empty_like(picture.pixels)
        for rows in strips(*picture.size):
            stretched[rows] = np.round(picture.pixels[rows] * np.float32(65535 / (2**picture.bits - 1)))
        picture = Picture(stretched, unread=picture.unread)
    opaque = Picture(picture.opaque())
    found = Prediction(
        path,
        size=picture.size,
        properties=properties.measure(opaque) | properties.position(opaque),
        note="; ".join(intake.notes(picture)),
        error=picture.unread or intake.problem(picture) or None,
    )
    return Prepared(found, picture, is_array)
