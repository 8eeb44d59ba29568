"""How images are brought to a reconstructor. Fixed at training, and stored with the model."""

import base64
import math
import zlib
from collections.abc import Sequence

import numpy as np
import pydantic

from ..images.levels import Levels

TILING_PIXELS = 2_000_000
OVERLAP = 0.25
MAP_SIDE = 256


class Stain(pydantic.BaseModel):
    """The mean and deviation of tissue in each of three decorrelated optical-density channels."""

    mean: tuple[float, ...]
    deviation: tuple[float, ...]


class Light(pydantic.BaseModel):
    """The training images' lamp, and how far a new image is brought to it. Levels and gains are logarithms."""

    reference: list[list[float]]  # [3, levels]
    weights: list[float]  # of each level
    headroom: float  # how much brighter than white a white pixel is taken to be
    centre: tuple[float, ...] = (0.0, 0.0, 0.0)  # the gains that a usual image needs; `adapt` moves them
    brightness_limits: tuple[float, float] = (0.0, 0.0)  # about that centre
    colour_limits: tuple[float, float] = (0.0, 0.0)


class Roi(pydantic.BaseModel):
    """The region of interest. A model sees the colour `fill` wherever an image lies outside it."""

    size: tuple[int, int]  # the mask's height and width
    bits: str  # its rows, eight pixels to a byte, deflated and in Base64
    fill: tuple[float, ...]

    @classmethod
    def of(cls, mask: np.ndarray, fill: Sequence[float]) -> "Roi":
        bits = base64.b64encode(zlib.compress(np.packbits(mask).tobytes())).decode()
        return cls(size=mask.shape, bits=bits, fill=tuple(fill))

    @property
    def mask(self) -> np.ndarray:
        """Booleans, [height, width], true inside."""
        packed = np.frombuffer(zlib.decompress(base64.b64decode(self.bits)), np.uint8)
        return np.unpackbits(packed, count=math.prod(self.size)).reshape(self.size).astype(bool)


class Tolerance(pydantic.BaseModel):
    """The changes that are no defect: the record of `tolerance.*` at training."""

    light: float = 0.0
    colour: float = 0.0
    move: float = 0.0
    turn: float = 0.0
    blur: float = 0.0
    noise: float = 0.0
    jpeg: int = 0

    @property
    def needs_copies(self) -> bool:
        """Whether any of them cannot be undone, and is learned from changed copies of the images."""
        return any((self.move, self.turn, self.blur, self.noise, self.jpeg))


class Frame(pydantic.BaseModel):
    """The sizes, channels and scale at which a model sees images."""

    tile: int  # the side of the square that the reconstructor is made for
    stride: int  # working sizes are multiples of this, and each stride² pixels have one error cell
    flexible: bool  # whether the reconstructor takes other shapes of about that area too
    area: int  # pixels in a resized image; more than tile² if large images are tiled
    typical: tuple[int, int]  # the median training image's height and width
    channels: int = 3
    levels: Levels = Levels()
    stain: Stain | None = None
    mpp: float | None = None
    tolerance: Tolerance = Tolerance()
    light: Light | None = None
    roi: Roi | None = None

    @property
    def tiled(self) -> bool:
        """Whether images are scored in overlapping tiles."""
        return self.area > self.tile**2

    @property
    def map_size(self) -> tuple[int, int]:
        """The size of every anomaly map, so that a batch of them is one tensor."""
        area = self.area / 4 if self.tiled else 0
        scale = math.sqrt(max(area, MAP_SIDE**2) / math.prod(self.typical))
        return max(1, round(self.typical[0] * scale)), max(1, round(self.typical[1] * scale))
