"""Made-up images with the export's results, by which a device proves that it computes as the export did.

They are patterns of random colours, so an export shows none of the user's pictures.
"""

import base64
import math
import zlib
from typing import ClassVar

import numpy as np
import pydantic

from ...migrations.stored import Stored
from ..images.picture import Picture
from . import inputs
from .frame import Frame

COUNT = 2
PATTERN = (23, 29, 3)  # cells, which are repeated until they fill the image
CELL = 5  # in pixels of the resized image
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
        shrinking = math.ceil(math.sqrt(math.prod(frame.typical) / inputs.MOST_FIXED_PIXELS))
        size = size or (max(1, frame.typical[0] // shrinking), max(1, frame.typical[1] // shrinking))
        cell = math.ceil(CELL * math.sqrt(math.prod(size) / frame.area))
        cells = _on_the_scale(np.frombuffer(base64.b64decode(self.pattern), np.uint8).reshape(PATTERN), frame)
        for axis, side in enumerate(size):
            cells = cells.take(np.arange(side) // cell, axis, mode="wrap")
        return Picture(cells)

    def miss(self, score: float, anomaly_map: np.ndarray, is_int8: bool) -> float | None:
        """How far these results are off, if that is more than float32's rounding explains."""
        by_map = float(np.median(np.abs(_sampled(anomaly_map) - self.map_samples)))
        by_score, map_level = abs(score - self.score), float(np.median(np.abs(self.map_samples)))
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
