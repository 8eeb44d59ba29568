"""What scoring images has shown, as thresholds need it, and the part of it that a model keeps."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import safetensors.numpy

from offnorm.base import files, robust

PIXEL_STEP = 13  # one value of a map in so many is kept
RECORD_FILE = "calibration.safetensors"
RECORDED_IMAGES = 1000
Record = dict[str, np.ndarray]  # each [images, ...]


@dataclasses.dataclass(frozen=True)
class NormalImage:
    """One good image's result."""

    score: float
    peak: float  # of its map
    pixels: np.ndarray  # a sample of its map
    name: str  # the same for an image and its changed copy
    block: str  # the same for all images of a group
    product: str = ""
    cross_fitted: bool = False
    is_copy: bool = False
    descriptors: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass
class Observed:
    """A set of scored images."""

    images: list[NormalImage] = dataclasses.field(default_factory=list)
    anomalous: list[float] = dataclasses.field(default_factory=list)
    sound_pixels: list[np.ndarray] = dataclasses.field(default_factory=list)  # of anomalous images, outside the mask
    defect_pixels: list[np.ndarray] = dataclasses.field(default_factory=list)
    grouped: bool = False  # whether the images' blocks are the user's groups
    left_out: int = 0

    @property
    def normal(self) -> list[float]:
        """The good images' scores."""
        return [image.score for image in self.images]

    @property
    def normal_pixels(self) -> np.ndarray:
        return np.concatenate([image.pixels for image in self.images] + self.sound_pixels)

    def add(
        self,
        score: float,
        anomaly_map: np.ndarray,
        anomalous: bool = False,
        mask: np.ndarray | None = None,
        **facts: Any,
    ) -> None:
        """`facts` are further fields of `NormalImage`. Without a name or a block, the image stands alone."""
        if not anomalous:
            name = facts.pop("name", None) or f"image-{len(self.images)}"
            block, pixels = facts.pop("block", None) or name, anomaly_map.ravel()[::PIXEL_STEP].copy()
            self.images.append(NormalImage(float(score), float(anomaly_map.max()), pixels, name, block, **facts))
            return
        self.anomalous.append(float(score))
        if mask is not None:
            self.sound_pixels.append(anomaly_map[~mask][::PIXEL_STEP].copy())
            self.defect_pixels.append(anomaly_map[mask])

    def by_product(self) -> dict[str, "Observed"]:
        names = sorted({image.product for image in self.images})
        return {
            name: Observed([image for image in self.images if image.product == name], grouped=self.grouped)
            for name in names
        }

    def without_blatant(self) -> "Observed":
        """Without images that score far above the rest of their product, and without their copies."""
        blatant: set[str] = set()
        for product in self.by_product().values():
            originals = [image for image in product.images if not image.is_copy]
            is_blatant = robust.blatant(np.array([image.score for image in originals]))
            blatant.update(originals[at].name for at in np.flatnonzero(is_blatant))
        kept = [image for image in self.images if image.name not in blatant]
        return dataclasses.replace(self, images=kept, left_out=self.left_out + len(blatant))


def block_numbers(images: Iterable[NormalImage]) -> np.ndarray:
    return np.unique([image.block for image in images], return_inverse=True)[1]


def record_of(images: Sequence[NormalImage], products: Sequence[str]) -> Record | None:
    """The calibration images' descriptors with their scores, from which a model that learns recalibrates itself."""
    images = images[:RECORDED_IMAGES]
    if not images[0].descriptors:
        return None
    described = {
        name: np.array([one.descriptors[name] for one in images], np.float16) for name in images[0].descriptors
    }
    return described | {
        "score": np.array([image.score for image in images], np.float32),
        "block": block_numbers(images),
        "product": np.array([products.index(image.product) if image.product in products else -1 for image in images]),
        "is_copy": np.array([image.is_copy for image in images]),
    }


def save_record(record: Record | None, folder: str) -> None:
    if record:
        files.write(files.join(folder, RECORD_FILE), safetensors.numpy.save(record))


def load_record(folder: str) -> Record | None:
    path = files.join(folder, RECORD_FILE)
    return safetensors.numpy.load(files.read(path)) if files.exists(path) else None
