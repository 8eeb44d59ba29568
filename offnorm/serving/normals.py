"""The good images that a user brings to a trained model, to recalibrate or adapt it."""

import dataclasses
from collections.abc import Collection, Sequence

from offnorm.base import progress, text
from offnorm.base.errors import OffnormError, UnreadableError
from offnorm.base.machine import side_by_side
from offnorm.data.splitting import MIN_IMAGES, stable_order
from offnorm.runtime import properties, reading
from offnorm.runtime.entries import Entry

DRIFT_IMAGES = 256  # whose properties a model keeps


@dataclasses.dataclass(frozen=True)
class NewImage:
    """A readable image that the model was not made from."""

    entry: Entry
    digest: str
    properties: dict[str, float]

    def encoded(self) -> bytes:
        return reading.read(self.entry.path).encoded()


def read(entries: Sequence[Entry], seen: Collection[str], work: str) -> list[NewImage]:
    """The different ones that are not among the digests `seen`, shuffled. `work` is as in "Recalibration"."""
    known, found = set(seen), list(side_by_side(_read, entries))
    images = [image for image in found if isinstance(image, NewImage)]
    if skipped := [problem for problem in found if isinstance(problem, str)]:
        progress.warn(f"Skipped {text.some(skipped, 10)}.")
    repeated = [text.printable(image.entry.name) for image in images if image.digest in known]
    fresh = {image.digest: image for image in images if image.digest not in known}
    if len(fresh) < MIN_IMAGES:
        reason = f" The model was trained on {len(repeated):,} others, which do not count." if repeated else ""
        raise OffnormError(
            f"{work} needs {MIN_IMAGES} different normal images, and found {len(fresh)}.{reason} Add more."
        )
    if repeated:
        progress.warn(
            f"Left out {text.count(len(repeated), 'image')} that the model was trained on, since such images score "
            f"too low: {text.some(repeated)}."
        )
    return sorted(fresh.values(), key=lambda image: stable_order(image.digest, 0))


def drift_reference(images: Sequence[NewImage]) -> dict[str, list[float]]:
    """Their properties, as a card holds them."""
    return {name: [image.properties[name] for image in images[:DRIFT_IMAGES]] for name in images[0].properties}


def _read(entry: Entry) -> NewImage | str:
    """The image, or why there is none."""
    try:
        picture = reading.read(entry.path)
    except UnreadableError as error:
        return f"{entry.path} ({error})"
    return NewImage(entry, picture.digest(), properties.measure(picture) | properties.position(picture))
