"""The images that people have given a verdict on, as a model keeps them so that it can learn again."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import safetensors.numpy

from offnorm.base import digests, files
from offnorm.migrations.stored import Stored

ARRAYS = "judged.safetensors"
LOOK = "look/"


@dataclasses.dataclass(frozen=True)
class Judged:
    """One image and its verdict."""

    digest: str  # of its pixels
    is_bad: bool
    score: float  # the plain one, with only that forgiven which other images show to be harmless
    descriptors: dict[str, np.ndarray]
    block: str  # the same for images that must not vouch for each other
    kind: str = ""  # of a bad one's defect, if it was named
    look: np.ndarray | None = None  # of its worst spot
    heat: float = 0.0  # likewise

    @classmethod
    def of(
        cls, digest: str, is_bad: bool, score: float, descriptors: dict[str, np.ndarray], group: str = ""
    ) -> "Judged":
        """A model names none of its images, so it keeps only a digest of the group's name."""
        return cls(digest, is_bad, score, descriptors, digests.key_of(group) if group else digest)


class _Index(Stored):
    FILE: ClassVar[str] = "judged.json"

    images: list[tuple[str, bool, float, str]]  # digest, is_bad, score and block
    spots: dict[str, tuple[str, float]] = {}  # by digest: the kind and the heat


def described(images: Sequence[Judged]) -> dict[str, np.ndarray]:
    """Each descriptor that all of them have, as [images, width]."""
    names = set.intersection(*(set(image.descriptors) for image in images))
    return {name: np.stack([image.descriptors[name] for image in images]) for name in sorted(names)}


def save(images: Sequence[Judged], folder: str) -> None:
    if images:
        looks = {f"{LOOK}{image.digest}": image.look for image in images if image.look is not None}
        files.write(files.join(folder, ARRAYS), safetensors.numpy.save(described(images) | looks))
        rows = [(image.digest, image.is_bad, image.score, image.block) for image in images]
        _Index(images=rows, spots={image.digest: (image.kind, image.heat) for image in images}).save(folder)


def load(folder: str) -> list[Judged]:
    """Nothing, if the folder has none."""
    if not _Index.is_in(folder):
        return []
    index, arrays = _Index.load(folder), safetensors.numpy.load(files.read(files.join(folder, ARRAYS)))
    tables = {name: table for name, table in arrays.items() if not name.startswith(LOOK)}

    def image(row: int, digest: str, is_bad: bool, score: float, block: str) -> Judged:
        own = {name: table[row] for name, table in tables.items()}
        kind, heat = index.spots.get(digest, ("", 0.0))
        return Judged(digest, is_bad, score, own, block, kind, arrays.get(f"{LOOK}{digest}"), heat)

    return [image(row, *facts) for row, facts in enumerate(index.images)]
