"""The one image reader. It checks a file, and recodes it without loss if the exported model cannot decode it."""

import dataclasses
import hashlib
import io
import warnings

import imagecodecs
import numpy as np
import tifffile
from PIL import Image, ImageOps, UnidentifiedImageError

from ..base import limits
from ..base.errors import UnreadableError

ORIENTATION_TAG = 274
TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
MAGIC = (b"\x89PNG", b"\xff\xd8\xff", *TIFF_MAGIC)
_FORMATS = ("PNG", "JPEG", "BMP", "WEBP", "TIFF", "GIF", "PPM")


@dataclasses.dataclass(frozen=True)
class Picture:
    """`pixels` is upright, [height, width, 1 to 4], and uint8, uint16 or float32. Channel 2 or 4 is alpha."""

    pixels: np.ndarray
    original: bytes | None = None  # set where the model can decode the file itself
    lossy: bool = False
    note: str = ""

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.shape[0], self.pixels.shape[1]

    @property
    def white(self) -> float:
        return 1.0 if self.pixels.dtype.kind == "f" else float(np.iinfo(self.pixels.dtype).max)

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
        """Laid over white, with one channel if it is grey."""
        pixels = self.pixels
        if pixels.shape[2] in (2, 4):
            alpha = pixels[..., -1:] / np.float32(self.white)
            mixed = pixels[..., :-1] * alpha + self.white * (1 - alpha)
            pixels = (mixed if pixels.dtype.kind == "f" else mixed.round()).astype(pixels.dtype)
        if pixels.shape[2] == 3 and all(
            (part[..., 1:] == part[..., :1]).all() for part in (pixels[::16, ::16], pixels)
        ):
            return pixels[..., :1]
        return pixels

    def digest(self) -> str:
        """Equal for equal pixels, whatever file they came in."""
        pixels = np.ascontiguousarray(self.opaque())
        digest = hashlib.sha256(str(pixels.shape).encode())
        digest.update(pixels.data)
        return digest.hexdigest()[:32]

    def preview(self, longest: int) -> Image.Image:
        """Eight-bit RGB for people to look at."""
        pixels = self.opaque()
        if pixels.dtype != np.uint8:
            low, high = min(float(pixels.min()), 0), float(pixels.max())
            pixels = ((pixels.astype(np.float32) - low) * (255 / max(high - low, 1e-12))).astype(np.uint8)
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).convert("RGB")
        image.thumbnail((longest, longest))
        return image


def encode_png(pixels: np.ndarray) -> bytes:
    plain = pixels[..., 0] if pixels.ndim == 3 and pixels.shape[2] == 1 else pixels
    return bytes(imagecodecs.png_encode(plain.copy(), level=1))


def read(path: str) -> Picture:
    return decode(limits.read_bounded(path, limits.IMAGE_BYTES))


def decode(data: bytes) -> Picture:
    try:
        if data.startswith(b"\x93NUMPY"):
            return from_array(np.load(io.BytesIO(data), allow_pickle=False))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Pillow warns of large images and of odd metadata
            return _decode_tiff(data) if data.startswith(TIFF_MAGIC) else _decode_with_pillow(data)
    except UnreadableError:
        raise
    except UnidentifiedImageError as error:
        raise UnreadableError("it is not a PNG, JPEG, TIFF, BMP or WebP image, or its header is damaged") from error
    except Image.DecompressionBombError as error:
        raise _too_large() from error
    except Exception as error:  # the codecs raise a dozen unrelated types on damaged data
        raise UnreadableError(f"the image is damaged or cut off ({error})") from error


def from_array(array: np.ndarray) -> Picture:
    pixels = np.asarray(array)
    pixels = pixels[..., None] if pixels.ndim == 2 else pixels
    if pixels.ndim != 3 or not 1 <= pixels.shape[2] <= 4 or not pixels.size or pixels.dtype.kind not in "biuf":
        raise UnreadableError(f"an image is numbers in [height, width] or [height, width, 1 to 4], not {pixels.shape}")
    _check_size(*pixels.shape[:2])
    if pixels.dtype.kind == "b":
        return Picture(pixels.astype(np.uint8) * np.uint8(255))
    if pixels.dtype.kind == "u" and pixels.itemsize <= 2:
        return Picture(pixels.astype(np.uint8 if pixels.itemsize == 1 else np.uint16, copy=False))
    pixels = pixels.astype(np.float32)
    if not np.isfinite(pixels).all():
        raise UnreadableError("the image holds NaN or infinite values")
    return Picture(pixels)


def _too_large() -> UnreadableError:
    return UnreadableError(f"it has over {limits.IMAGE_PIXELS:,} pixels; shrink it, or treat it as a slide")


def _check_size(height: int, width: int) -> None:
    if height * width > limits.IMAGE_PIXELS:
        raise _too_large()


def _pages_note(pages: int) -> str:
    return f"only the first of its {pages} pages was read" if pages > 1 else ""


def _decode_with_pillow(data: bytes) -> Picture:
    image = Image.open(io.BytesIO(data), formats=_FORMATS)
    _check_size(*image.size)
    kind, pages = image.format, getattr(image, "n_frames", 1)
    if kind == "PNG":  # Pillow forgives a missing end and bad checksums, which TensorFlow does not
        Image.open(io.BytesIO(data)).verify()
    image.load()
    orientation = image.getexif().get(ORIENTATION_TAG, 1)
    if kind == "PNG" and data[24] == 16:  # Pillow would drop the low byte of colour
        pixels = _upright(from_array(imagecodecs.png_decode(data)).pixels, orientation)
    else:
        pixels = _pillow_pixels(ImageOps.exif_transpose(image) if orientation != 1 else image)
    jpeg = kind in ("JPEG", "MPO")
    native = jpeg or (kind == "PNG" and orientation == 1)
    lossy = jpeg or (kind == "WEBP" and b"VP8L" not in data[:64])
    return Picture(pixels, data if native else None, lossy, "" if jpeg else _pages_note(pages))


def _pillow_pixels(image: Image.Image) -> np.ndarray:
    if image.mode[0] not in "IF":
        mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
        mode += "A" if image.has_transparency_data else ""
        image = image if image.mode == mode else image.convert(mode)
    return from_array(np.asarray(image)).pixels


def _decode_tiff(data: bytes) -> Picture:
    with tifffile.TiffFile(io.BytesIO(data)) as tiff:
        page = tiff.pages.first
        _check_size(page.imagelength * page.imagedepth, page.imagewidth * -(-page.samplesperpixel // 4))
        if page.bitspersample <= 8 and page.sampleformat == tifffile.SAMPLEFORMAT.UINT:
            return _decode_with_pillow(data)
        pixels = page.asarray()
        if page.axes.startswith("S"):
            pixels = np.moveaxis(pixels, 0, -1)
        white = 1.0 if pixels.dtype.kind == "f" else 2**page.bitspersample - 1
        if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE:
            pixels = (white - pixels).astype(pixels.dtype)
        elif page.photometric == tifffile.PHOTOMETRIC.SEPARATED:
            pixels = ((white - pixels[..., :3]) * (1 - pixels[..., 3:4] / white)).astype(pixels.dtype)
        elif page.extrasamples == (tifffile.EXTRASAMPLE.UNSPECIFIED,):
            pixels = pixels[..., :-1]
        upright = _upright(from_array(pixels).pixels, page.tags.valueof(ORIENTATION_TAG, 1))
        return Picture(upright, note=_pages_note(len(tiff.pages)))


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
