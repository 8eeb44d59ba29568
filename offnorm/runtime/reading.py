"""The one image reader. It checks a file, and recodes it without loss if the exported model cannot decode it."""

import contextlib
import io
import math
import re

import numpy as np
import tifffile
from PIL import Image, UnidentifiedImageError

from ..base import limits, quiet
from ..base.errors import UnreadableError
from . import deep_colour
from .orientation import ORIENTATION_TAG, upright
from .picture import Picture, check_size, encode_png, from_array, strips, too_large

try:
    import imagecodecs
except ImportError:  # in the light install
    imagecodecs = None

__all__ = ["MAGIC", "ORIENTATION_TAG", "TIFF_MAGIC", "Picture", "decode", "encode_png", "from_array", "read"]

TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
MAGIC = (b"\x89PNG", b"\xff\xd8\xff", *TIFF_MAGIC)
_FORMATS = ("PNG", "JPEG", "BMP", "WEBP", "TIFF", "GIF", "PPM")
_PLAIN_COMPRESSIONS = {tifffile.COMPRESSION[name] for name in ("NONE", "ADOBE_DEFLATE", "DEFLATE", "PACKBITS")}
_NEEDS_CODECS = "this kind of file needs more codecs; run `pip install imagecodecs`"


def read(path: str) -> Picture:
    """The image in a local or remote file. Raises UnreadableError with the reason if it cannot be used."""
    return decode(limits.read_bounded(path, limits.IMAGE_BYTES))


def decode(data: bytes) -> Picture:
    """Like `read`, for a file's bytes."""
    try:
        if data.startswith(b"\x93NUMPY"):
            return from_array(np.load(io.BytesIO(data), allow_pickle=False))
        with quiet.no_warnings:  # Pillow warns of large images and of odd metadata
            return _decode_tiff(data) if data.startswith(TIFF_MAGIC) else _decode_with_pillow(data)
    except UnreadableError:
        raise
    except UnidentifiedImageError as error:
        raise UnreadableError("it is not a PNG, JPEG, TIFF, BMP or WebP image, or its header is damaged") from error
    except Image.DecompressionBombError as error:
        raise too_large() from error
    except Exception as error:  # the codecs raise a dozen unrelated types on damaged data
        raise UnreadableError(f"the image is damaged or cut off ({error})") from error


def _first_of(count: int, parts: str) -> str:
    return f"only the first of its {count} {parts} was read" if count > 1 else ""


def _decode_with_pillow(data: bytes) -> Picture:
    image = Image.open(io.BytesIO(data), formats=_FORMATS)
    check_size(*image.size)
    kind, pages = image.format, getattr(image, "n_frames", 1)
    if kind == "PNG":  # Pillow forgives a missing end and bad checksums, which TensorFlow does not
        Image.open(io.BytesIO(data)).verify()
    image.load()
    orientation = image.getexif().get(ORIENTATION_TAG, 1)  # from the XMP if the EXIF has none
    is_jpeg = kind in ("JPEG", "MPO")
    # Every release's graph turns a JPEG by its EXIF. Any other turned image is handed over upright.
    native = (kind == "PNG" and orientation == 1) or (is_jpeg and orientation == _exif_orientation(image))
    indices = upright(np.asarray(image), orientation) if image.mode == "P" else None
    if kind == "PNG" and data[24] == 16:  # Pillow would drop the low byte of colour
        image.close()
        pixels = from_array(imagecodecs.png_decode(data) if imagecodecs else _whole(deep_colour.decode(data))).pixels
    elif is_jpeg and image.mode == "CMYK":  # rounded down, as the model's own decoder does it
        light = 255 - np.asarray(image)
        pixels = (light[..., :3].astype(np.uint16) * light[..., 3:] // 255).astype(np.uint8)
    else:
        pixels = _pillow_pixels(image)
    if kind == "BMP" and pixels.shape[2] == 4 and not pixels[..., 3].any():
        pixels = pixels[..., :3]  # many programs save an opaque picture with an alpha of 0 everywhere
    return Picture(
        upright(pixels, orientation),
        original=data if native else None,
        lossy=is_jpeg or (kind == "WEBP" and b"VP8L" not in data[:64]),
        note="" if is_jpeg else _first_of(pages, "pages"),
        indices=indices,
    )


def _exif_orientation(image: Image.Image) -> int:
    exif = Image.Exif()
    try:
        exif.load(image.info.get("exif", b""))
    except Exception:  # damaged EXIF turns nothing, and the pixels are sound
        return 1
    return int(exif.get(ORIENTATION_TAG, 1))


def _pillow_pixels(image: Image.Image) -> np.ndarray:
    """[height, width, 1 to 4]"""
    if image.mode[0] in "IF":
        return from_array(np.asarray(image)).pixels
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    mode += "A" if image.has_transparency_data else ""
    pixels = np.empty((image.height, image.width, len(mode)), np.uint8)
    for rows in strips(image.height, image.width):
        strip = image if rows.stop - rows.start == image.height else image.crop((0, rows.start, image.width, rows.stop))
        pixels[rows] = np.atleast_3d(np.asarray(strip if strip.mode == mode else strip.convert(mode)))
    return pixels


def _decode_tiff(data: bytes) -> Picture:
    # An OME file may name other files, which tifffile would look for in the working directory.
    with tifffile.TiffFile(io.BytesIO(data), _multifile=False) as tiff:
        page = tiff.pages.first
        check_size(page.imagelength * page.imagedepth, page.imagewidth * math.ceil(page.samplesperpixel / 4))
        channels = _channel_pages(tiff)
        if len(channels) == 3:
            pixels = np.dstack([channel.asarray() for channel in channels])
            note = _first_of(len(tiff.pages) // 3, "images")
        elif _suits_pillow(page) and _stated_channels(tiff) == 1:
            return _decode_with_pillow(data)
        elif not imagecodecs and _needs_codec(page):
            return _decode_deep_tiff(data, tiff)
        else:
            pixels, note = _tiff_pixels(page)
            note = note or _first_of(_stated_channels(tiff), "channels") or _first_of(len(tiff.pages), "pages")
        return Picture(upright(from_array(pixels).pixels, page.tags.valueof(ORIENTATION_TAG, 1)), note=note)


def _needs_codec(page: tifffile.TiffPage) -> bool:
    """Whether tifffile needs imagecodecs for the page."""
    has_own = page.compression in _PLAIN_COMPRESSIONS and page.predictor in (1, 2)
    return not has_own or page.bitspersample % 8 != 0


def _decode_deep_tiff(data: bytes, tiff: tifffile.TiffFile) -> Picture:
    """Through Pillow, for the usual layouts of more than eight bits."""
    page = tiff.pages.first
    is_whole_number = page.sampleformat == tifffile.SAMPLEFORMAT.UINT
    if _stated_channels(tiff) == 1 and (is_whole_number or page.bitspersample == 32):
        with contextlib.suppress(UnidentifiedImageError):
            if page.photometric == tifffile.PHOTOMETRIC.MINISBLACK and page.samplesperpixel == 1:
                return _decode_with_pillow(data)
            if page.photometric == tifffile.PHOTOMETRIC.RGB and page.planarconfig == tifffile.PLANARCONFIG.CONTIG:
                return Picture(_whole(deep_colour.decode(data)), note=_first_of(len(tiff.pages), "pages"))
    raise UnreadableError(_NEEDS_CODECS)


def _whole(pixels: np.ndarray | None) -> np.ndarray:
    if pixels is None:
        raise UnreadableError(_NEEDS_CODECS)
    return pixels


def _channel_pages(tiff: tifffile.TiffFile) -> list[tifffile.TiffPage]:
    """The pages of the first image's channels, where OME or ImageJ metadata gives each channel a page."""
    if tiff.pages.first.samplesperpixel > 1 or not (tiff.is_ome or tiff.is_imagej or tiff.is_shaped):
        return []
    series = tiff.series[0]
    if "C" not in series.axes[:-2]:
        return []
    axis = series.axes.index("C")
    step = math.prod(series.shape[axis + 1 : -2])
    pages = [series[channel * step] for channel in range(series.shape[axis])]
    if None in pages:
        raise UnreadableError("some of its channels are in other files; save it as one RGB image")
    return pages


def _stated_channels(tiff: tifffile.TiffFile) -> int:
    """How many channels have a page each, be it in this file or in others."""
    in_ome = re.search(r'SizeC="(\d+)"', tiff.ome_metadata or "")
    if in_ome and tiff.pages.first.samplesperpixel == 1:
        return int(in_ome[1])
    return max(1, len(_channel_pages(tiff)))


def _has_plain_channels(page: tifffile.TiffPage) -> bool:
    """Whether a page is marked as grey, and yet has further samples that are not alpha."""
    return (
        page.photometric == tifffile.PHOTOMETRIC.MINISBLACK and page.samplesperpixel > 1 and not any(page.extrasamples)
    )


def _suits_pillow(page: tifffile.TiffPage) -> bool:
    """Pillow knows more compressions and colour spaces, but only tifffile keeps every bit and channel."""
    is_bytes = page.bitspersample <= 8 and page.sampleformat == tifffile.SAMPLEFORMAT.UINT
    return is_bytes and not _has_plain_channels(page)


def _tiff_pixels(page: tifffile.TiffPage) -> tuple[np.ndarray, str]:
    """One page's pixels, and a note if they are not all of it."""
    pixels = page.asarray()
    if page.axes.startswith("S"):
        pixels = np.moveaxis(pixels, 0, -1)
    white = 1.0 if pixels.dtype.kind == "f" else 2**page.bitspersample - 1
    if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE:
        pixels = (white - pixels).astype(pixels.dtype)
    elif page.photometric == tifffile.PHOTOMETRIC.SEPARATED:  # cyan, magenta, yellow and black
        pixels = ((white - pixels[..., :3]) * (1 - pixels[..., 3:4] / white)).astype(pixels.dtype)
    elif _has_plain_channels(page) and page.samplesperpixel != 3:
        return pixels[..., 0], _first_of(page.samplesperpixel, "channels")
    elif page.extrasamples == (tifffile.EXTRASAMPLE.UNSPECIFIED,):
        pixels = pixels[..., :-1]
    return pixels, ""
