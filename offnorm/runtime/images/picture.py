"""A decoded image, and the ways in which the rest of offnorm needs to see it."""

import dataclasses
import io
from collections.abc import Iterator
from typing import cast

import numpy as np
from PIL import Image

from ...base import digests, limits
from ...base.errors import UnreadableError
from . import measured

STRIP_PIXELS = 2_000_000
LARGEST = 1e30  # some programs write the largest float where they have no value
NOT_NUMBERS = "it holds a value that is not a number (NaN or infinity), as only measured images of one channel may"


@dataclasses.dataclass(frozen=True)
class Picture:
    """`pixels` is upright, [height, width, 1 to 4], and uint8, uint16 or float32. Channel 2 or 4 is alpha.

    One channel of floats may hold NaN, where a value is missing.
    """

    pixels: np.ndarray
    original: bytes | None = None  # set where the model can decode the file itself
    lossy: bool = False
    unread: str = ""  # why this is not all that the file shows
    indices: np.ndarray | None = None  # [height, width], if the colours came from a palette
    bits: int | None = None  # where a file of uint16 says that it uses fewer

    @property
    def size(self) -> tuple[int, int]:
        """Height and width."""
        return self.pixels.shape[0], self.pixels.shape[1]

    @property
    def white(self) -> float:
        """The largest value of the pixels' type, and 1 for floats."""
        return 1.0 if self.pixels.dtype.kind == "f" else float(np.iinfo(self.pixels.dtype).max)

    @property
    def has_nan(self) -> bool:
        """Whether any value is missing."""
        return self.pixels.dtype.kind == "f" and bool(np.isnan(self.pixels.min()))

    def swapped(self) -> "Picture":
        """RGB from BGR, and RGBA from BGRA."""
        channels = self.pixels.shape[2]
        return self if channels < 3 else Picture(self.pixels.take([2, 1, 0, 3][:channels], axis=2))

    def survey(self) -> measured.Survey | None:
        """None if this cannot be a measured image, which has one channel of more than eight bits."""
        if self.pixels.dtype == np.uint8:
            return None
        pixels = self.pixels if self.has_nan else self.opaque()
        return measured.Survey.of(pixels[..., 0]) if pixels.shape[2] == 1 else None

    def encoded(self) -> bytes:
        """Bytes for the model's `image_bytes` input."""
        if self.original is not None:
            return self.original
        if self.pixels.dtype.kind != "f":
            return encode_png(self.pixels)
        buffer = io.BytesIO()
        np.save(buffer, np.ascontiguousarray(self.pixels, "<f4"))
        return buffer.getvalue()

    def opaque(self) -> np.ndarray:
        """[height, width, 1 or 3]: laid over white, with one channel if it is grey. NaN becomes the median."""
        if self.has_nan:
            return np.where(np.isnan(self.pixels), _median(self.pixels), self.pixels)
        pixels = self._over_white() if self.pixels.shape[2] in (2, 4) else self.pixels
        return pixels[..., :1] if _is_grey(pixels) else pixels

    def _over_white(self) -> np.ndarray:
        colours, alphas = self.pixels[..., :-1], self.pixels[..., -1:]
        if alphas.min() == alphas.max() == self.white:
            return colours
        result = np.empty_like(colours)
        for rows in strips(*self.size):
            alpha = alphas[rows] / np.float32(self.white)
            mixed = colours[rows] * alpha + self.white * (1 - alpha)
            result[rows] = mixed if result.dtype.kind == "f" else mixed.round()
        return result

    def flat_colour(self) -> tuple[float, ...] | None:
        """The colour of a blank image, whose pixels are all alike; None for any other."""
        first = self.pixels[0, 0]
        parts = [self.pixels[::16, ::16], *(self.pixels[rows] for rows in strips(*self.size))]
        if not all((part == first).all() for part in parts):
            return None
        return tuple(Picture(self.pixels[:1, :1]).opaque()[0, 0].tolist())

    def digest(self) -> str:
        """Equal for equal pixels, whatever file they came in."""
        pixels = np.ascontiguousarray(self.opaque())
        return digests.key_of(str(pixels.shape), cast(bytes, pixels.data), length=32)

    def preview(self, longest: int) -> Image.Image:
        """Eight-bit RGB for people to look at, with no side above `longest`. Measurements fill the greys."""
        pixels, survey = self.opaque(), self.survey()
        if survey and measured.are_measured([survey]):
            step = max(1, max(self.size) // (2 * longest))
            pixels = measured.Scale.of([survey]).picture(self.pixels[::step, ::step, 0])
        elif pixels.dtype != np.uint8:
            low, high = min(float(pixels.min()), 0), float(pixels.max())
            deep, pixels = pixels, np.empty(pixels.shape, np.uint8)
            for rows in strips(*self.size):
                pixels[rows] = (deep[rows].astype(np.float32) - low) * (255 / max(high - low, 1e-12))
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        image.thumbnail((longest, longest))
        return image.convert("RGB")


def _median(pixels: np.ndarray) -> np.ndarray:
    known = pixels[~np.isnan(pixels)]
    return np.asarray(np.median(known, overwrite_input=True) if known.size else 0, np.float32)


def _is_grey(pixels: np.ndarray) -> bool:
    """Whether there are three channels, and all are alike."""
    parts = [pixels[::16, ::16], *(pixels[rows] for rows in strips(*pixels.shape[:2]))]  # the first settles most images
    return pixels.shape[2] == 3 and all(np.array_equal(part[..., 0], part[..., at]) for part in parts for at in (1, 2))


def strips(height: int, width: int) -> Iterator[slice]:
    """Runs of rows that cover an image. Working on one at a time keeps the copies of a huge image small."""
    rows = max(1, STRIP_PIXELS // width)
    return (slice(top, min(top + rows, height)) for top in range(0, height, rows))


def encode_png(pixels: np.ndarray) -> bytes:
    """uint8 or uint16 [height, width] or [height, width, 1 to 4] -> a PNG file, made for speed."""
    import imagecodecs  # the light install lacks it, and encodes nothing

    plain = pixels[..., 0] if pixels.ndim == 3 and pixels.shape[2] == 1 else pixels
    return bytes(imagecodecs.png_encode(plain.copy(), level=1))


def from_array(array: np.ndarray) -> Picture:
    """Checks numbers in [height, width] or [height, width, 1 to 4]. Types other than uint8 and uint16 become floats."""
    pixels = np.asarray(array)
    pixels = pixels[..., None] if pixels.ndim == 2 else pixels
    if pixels.ndim != 3 or not 1 <= pixels.shape[2] <= 4 or not pixels.size or pixels.dtype.kind not in "biuf":
        raise UnreadableError(f"an image is numbers in [height, width] or [height, width, 1 to 4], not {pixels.shape}")
    check_size(*pixels.shape[:2])
    if pixels.dtype.kind == "b":
        return Picture(pixels.astype(np.uint8) * np.uint8(255))
    if pixels.dtype.kind == "u" and pixels.itemsize <= 2:
        return Picture(pixels.astype(np.uint8 if pixels.itemsize == 1 else np.uint16, copy=False))
    if float(pixels.min()) > -LARGEST and float(pixels.max()) < LARGEST:
        return Picture(pixels.astype(np.float32, copy=False))
    given, pixels = pixels, np.empty(pixels.shape, np.float32)
    for rows in strips(*pixels.shape[:2]):
        pixels[rows] = np.where(np.abs(given[rows]) < np.float64(LARGEST), given[rows], np.nan)
    if pixels.shape[2] == 3 and all(np.array_equal(pixels[..., 0], pixels[..., at], equal_nan=True) for at in (1, 2)):
        pixels = pixels[..., :1]
    if pixels.shape[2] > 1:
        raise UnreadableError(NOT_NUMBERS)
    return Picture(pixels)


def too_large() -> UnreadableError:
    """The error for an image past the limit."""
    return UnreadableError(f"it has over {limits.IMAGE_PIXELS:,} pixels; shrink it, or treat it as a slide")


def check_size(height: int, width: int) -> None:
    """Refuses an image past the limit."""
    if height * width > limits.IMAGE_PIXELS:
        raise too_large()
