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
PART_MAP_SIDE, LARGEST_MAP_SIDE = 128, 1024  # a map has the first across the part, if the second allows it
OVERSAMPLING = 1.5  # a part is cut out so much finer than it is inspected, since turning it blurs its pixels


class Stain(pydantic.BaseModel):
    """The mean and deviation of tissue in each of three decorrelated optical-density channels."""

    mean: tuple[float, ...]
    deviation: tuple[float, ...]


class Light(pydantic.BaseModel):
    """The training images' lamp, and how far a new image is brought to it. Levels and gains are logarithms."""

    reference: list[list[float]]  # [3, levels]
    weights: list[float]  # of each level
    headroom: float  # how much brighter than white a white pixel is taken to be
    restores_white: bool = False  # whether that holds too for a pixel that the gain makes nearly white
    centre: tuple[float, ...] = (0.0, 0.0, 0.0)  # the gains that a usual image needs; `adapt` moves them
    brightness_limits: tuple[float, float] = (0.0, 0.0)  # about that centre
    colour_limits: tuple[float, float] = (0.0, 0.0)


class Falloff(pydantic.BaseModel):
    """How the training images' light was spread over them, and how far a new image is brought to that."""

    reference: list[float]  # the logarithms of some levels of each cell of a grid
    weights: list[float]  # of each level
    most: float  # the logarithm of the largest gain from one side to the other


class Roi(pydantic.BaseModel):
    """The region of interest. A model sees the colour `fill` wherever an image lies outside it."""

    size: tuple[int, int]  # the mask's height and width
    bits: str  # its rows, eight pixels to a byte, deflated and in Base64
    fill: tuple[float, ...]

    @classmethod
    def of(cls, mask: np.ndarray, fill: Sequence[float]) -> "Roi":
        return cls(size=mask.shape, bits=packed(np.packbits(mask)), fill=tuple(fill))

    @property
    def mask(self) -> np.ndarray:
        """Booleans, [height, width], true inside."""
        return np.unpackbits(_unpacked(self.bits, np.uint8), count=math.prod(self.size)).reshape(self.size).astype(bool)


class Part(pydantic.BaseModel):
    """The part that a model finds in each image. Lengths are in the pixels of an image of the size `scene`.

    `look` and `shape` cover a square of the side `span`, with the part upright in its middle.
    """

    scene: tuple[int, int]  # the median training image's height and width
    window: tuple[int, int]  # the height and width of what is cut out
    span: float
    look: str  # the usual part as RGB in float16, deflated and in Base64
    shape: Roi  # its silhouette, on the belt's colour
    tilt: float = 0.0  # by how many radians the example's part is turned from upright
    anchor: tuple[float, float] = (0.0, 0.0)  # x and y of the middle of the user's mask, from the square's middle
    is_round: bool = False  # whether it looks the same at every angle, and so is never turned
    # The lowest and highest zoom, stretch and shear that are undone. A part beyond them stays so, and can be seen.
    strain_limits: tuple[tuple[float, ...], tuple[float, ...]]
    least_match: float = 0.0  # with `look`, for the part to be there
    least_rival: float = 1.0  # likewise for a second part

    @property
    def picture(self) -> np.ndarray:
        """`look` as float32 [side, side, 3]."""
        values = _unpacked(self.look, np.float16).astype(np.float32)
        return values.reshape(math.isqrt(len(values) // 3), -1, 3)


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
    typical: tuple[int, int]  # the median training image's height and width, or those of the part's window
    channels: int = 3
    levels: Levels = Levels()
    stain: Stain | None = None
    mpp: float | None = None
    tolerance: Tolerance = Tolerance()
    light: Light | None = None
    falloff: Falloff | None = None
    roi: Roi | None = None
    part: Part | None = None  # with one, all else here describes the part as it is cut out

    @property
    def scene(self) -> tuple[int, int]:
        """The height and width of the usual image, as the camera gives it."""
        return self.part.scene if self.part else self.typical

    @property
    def cut_scale(self) -> float:
        """The pixels of a part that is cut out along one pixel of its image. It is 1 without a part."""
        if self.part is None:
            return 1.0
        by_shorter_side = 0 if self.flexible else self.tile / min(self.typical)
        return OVERSAMPLING * max(math.sqrt(self.area / math.prod(self.typical)), by_shorter_side)

    def cell_in(self, size: tuple[int, int]) -> float:
        """The side of an error cell, in the pixels of an image of that height and width."""
        inspected = math.prod(size) * math.prod(self.typical) / math.prod(self.scene)
        return self.stride * math.sqrt(inspected / self.area)

    @property
    def tiled(self) -> bool:
        """Whether images are scored in overlapping tiles."""
        return self.area > self.tile**2

    @property
    def map_size(self) -> tuple[int, int]:
        """The size of every anomaly map, so that a batch of them is one tensor."""
        return _at_area(self.typical, max(self.area / 4 if self.tiled else 0, MAP_SIDE**2))

    @property
    def scene_map_size(self) -> tuple[int, int]:
        """The size of the maps that users get. They cover the whole image, of which a part may be little."""
        if self.part is None:
            return self.map_size
        on_the_part = self.area / 4 if self.tiled else PART_MAP_SIDE**2
        wanted = on_the_part * math.prod(self.scene) / math.prod(self.typical)
        most = min(math.prod(self.scene), max(LARGEST_MAP_SIDE**2, on_the_part))
        return _at_area(self.scene, max(MAP_SIDE**2, min(wanted, most)))


def packed(values: np.ndarray) -> str:
    """An array's bytes, as text for JSON."""
    return base64.b64encode(zlib.compress(values.tobytes())).decode()


def _unpacked(text: str, dtype: type) -> np.ndarray:
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), dtype)


def _at_area(size: tuple[int, int], area: float) -> tuple[int, int]:
    scale = math.sqrt(area / math.prod(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))
