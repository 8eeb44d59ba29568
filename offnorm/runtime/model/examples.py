"""Made-up images with the export's results, by which a device proves that it computes as the export did.

They are patterns of random colours, so an export shows none of the user's pictures, beyond a part's usual look.
"""

import base64
import math
import zlib
from typing import ClassVar

import numpy as np
import pydantic
from PIL import Image

from ...migrations.stored import Stored
from ..images.picture import Picture
from . import inputs
from .frame import Frame, Part

COUNT = 2
PATTERN = (23, 29, 3)  # cells, which are repeated until they fill the image
CELL = 5  # in pixels of the resized image
PART_TURN, PATTERN_OVER_A_PART = 7, 0.1  # in degrees, and its opacity
MAP_SAMPLES = 12  # along each side
# Rounding moves a float32 score by about 1e-5, or by more where it changes which of two neighbours is the nearer.
TOLERANCE, RELATIVE_TOLERANCE = 0.05, 1e-3
# For the median over the map, which such a change does not move. So it can be tight enough to show any lower precision.
MAP_TOLERANCE, RELATIVE_MAP_TOLERANCE = 5e-4, 2e-5
INT8_TOLERANCE, RELATIVE_INT8_TOLERANCE = 0.5, 0.02  # there the last bit of a float decides between two of 256 levels


class Example(pydantic.BaseModel):
    pattern: str  # bytes in the shape `PATTERN`, in Base64
    score: float = 0.0
    map_samples: list[float] = []

    @classmethod
    def made_up(cls, seed: int) -> "Example":
        cells = np.random.default_rng(seed).integers(64, 192, PATTERN, np.uint8)
        return cls(pattern=base64.b64encode(cells.tobytes()).decode())

    def with_results(self, score: float, anomaly_map: np.ndarray) -> "Example":
        return Example(pattern=self.pattern, score=score, map_samples=_sampled(anomaly_map).tolist())

    def picture(self, frame: Frame, size: tuple[int, int] | None = None) -> Picture:
        """Of the training images' type. The default is their size, unless that is huge."""
        shrinking = math.ceil(math.sqrt(math.prod(frame.scene) / inputs.MOST_FIXED_PIXELS))
        size = size or (max(1, frame.scene[0] // shrinking), max(1, frame.scene[1] // shrinking))
        cell = math.ceil(CELL * math.sqrt(math.prod(size) / frame.area))
        cells = np.frombuffer(base64.b64decode(self.pattern), np.uint8).reshape(PATTERN)
        for axis, side in enumerate(size):
            cells = cells.take(np.arange(side) // cell, axis, mode="wrap")
        return Picture(_on_the_scale(_with_the_part(cells, frame.part) if frame.part else cells, frame))

    def miss(self, score: float, anomaly_map: np.ndarray, is_int8: bool) -> float | None:
        """How far these results are off, if that is more than float32's rounding explains."""
        expected = np.array(self.map_samples)
        is_telling = (expected != 0) | ~expected.any()  # the belt around a part may be 0 on any device
        by_map = float(np.median(np.abs(_sampled(anomaly_map) - expected)[is_telling]))
        by_score, map_level = abs(score - self.score), float(np.median(np.abs(expected[is_telling])))
        allowed = [(TOLERANCE, RELATIVE_TOLERANCE), (MAP_TOLERANCE, RELATIVE_MAP_TOLERANCE)]
        if is_int8:
            allowed = [(INT8_TOLERANCE, RELATIVE_INT8_TOLERANCE)] * 2
        checks = zip((by_score, by_map), (abs(self.score), map_level), allowed, strict=True)
        is_close = all(off <= plain + relative * level for off, level, (plain, relative) in checks)
        return None if is_close else float(np.max([by_score, by_map]))


class Examples(Stored):
    FILE: ClassVar[str] = "examples.json"

    model_id: str
    is_int8: bool
    checksums: dict[str, int]  # of the ONNX files, by name
    examples: list[Example] = pydantic.Field(min_length=1)


def checksum(data: bytes) -> int:
    return zlib.crc32(data)


def _sampled(anomaly_map: np.ndarray) -> np.ndarray:
    """The highest value of each of some blocks, so that what lies outside a region of interest hardly counts."""
    for axis, side in enumerate(anomaly_map.shape):
        anomaly_map = np.maximum.reduceat(anomaly_map, np.arange(MAP_SAMPLES) * side // MAP_SAMPLES, axis)
    return anomaly_map.ravel()


def _with_the_part(pattern: np.ndarray, part: Part) -> np.ndarray:
    """Its usual look in the middle, a little turned, under a faint pattern. So the device has to find it too."""
    height, width, _ = pattern.shape
    side = max(1, round(part.span * height / part.scene[0]))
    belt = tuple(round(255 * min(max(level, 0), 1)) for level in part.shape.fill)
    look = Image.fromarray(np.round(255 * part.picture.clip(0, 1)).astype(np.uint8)).resize((side, side))
    scene = Image.new("RGB", (width, height), belt)
    scene.paste(look.rotate(PART_TURN, fillcolor=belt), ((width - side) // 2, (height - side) // 2))
    return np.asarray(Image.blend(scene, Image.fromarray(pattern), PATTERN_OVER_A_PART))


def _on_the_scale(cells: np.ndarray, frame: Frame) -> np.ndarray:
    levels, dtype = frame.levels, inputs.fixed_types(frame)[0]
    if dtype == "uint8":
        return cells
    low, high = (
        (levels.scale.values[0], levels.scale.values[-1])
        if levels.scale
        else levels.float_range or (0, levels.white_16)
    )
    return (low + cells[..., : inputs.fixed_shape(frame)[1]] / 255 * (high - low)).astype(dtype)
