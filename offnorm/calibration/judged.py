"""The images that people have given a verdict on, as a model keeps them so that it can learn again."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import safetensors.numpy

from offnorm.base import digests, files
from offnorm.migrations.stored import Stored

ARRAYS = "judged.safetensors"


@dataclasses.dataclass(frozen=True)
class Judged:
    """One image and its verdict."""

    digest: str  # of its pixels
    is_bad: bool
    score: float  # the plain one, without any lesson
    descriptors: dict[str, np.ndarray]
    block: str  # the same for images that must not vouch for each other

    @classmethod
    def of(
        cls, digest: str, is_bad: bool, score: float, descriptors: dict[str, np.ndarray], group: str = ""
    ) -> "Judged":
        """A model names none of its images, so it keeps only a digest of the group's name."""
        return cls(digest, is_bad, score, descriptors, digests.key_of(group) if group else digest)


class _Index(Stored):
    FILE: ClassVar[str] = "judged.json"

    images: list[tuple[str, bool, float, str]]  # digest, is_bad, score and block


def described(images: Sequence[Judged]) -> dict[str, np.ndarray]:
    """Each descriptor that all of them have, as [images, width]."""
    names = set.intersection(*(set(image.descriptors) for image in images))
    return {name: np.stack([image.descriptors[name] for image in images]) for name in sorted(names)}


def save(images: Sequence[Judged], folder: str) -> None:
    if images:
        files.write(files.join(folder, ARRAYS), safetensors.numpy.save(described(images)))
        _Index(images=[(image.digest, image.is_bad, image.score, image.block) for image in images]).save(folder)


def load(folder: str) -> list[Judged]:
    """Nothing, if the folder has none."""
    if not _Index.is_in(folder):
        return []
    arrays = safetensors.numpy.load(files.read(files.join(folder, ARRAYS)))
    return [
        Judged(digest, is_bad, score, {name: table[row] for name, table in arrays.items()}, block)
        for row, (digest, is_bad, score, block) in enumerate(_Index.load(folder).images)
    ]
