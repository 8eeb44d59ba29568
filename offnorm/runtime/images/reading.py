"""The one image reader. It checks a file, and recodes it without loss if the exported model cannot decode it."""

import contextlib
import dataclasses
import io
import math
import re

import numpy as np
import tifffile
from PIL import Image, UnidentifiedImageError

from ...base import errors, limits, quiet
from ...base.errors import OUT_OF_MEMORY, UnreadableError
from . import deep_colour, loading, pages
from .orientation import ORIENTATION_TAG, upright
from .picture import Picture, check_size, encode_png, from_array, strips, too_large

try:
    import imagecodecs
except ImportError:  # in the light install
    imagecodecs = None

__all__ = ["MAGIC", "TIFF_MAGIC", "Picture", "decode", "encode_png", "from_array", "read"]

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
        is_damaged = not errors.is_out_of_memory(error)
        reason = f"the image is damaged or cut off ({errors.reason(error)})" if is_damaged else OUT_OF_MEMORY
        raise UnreadableError(reason) from error


def _decode_with_pillow(data: bytes) -> Picture:
    image = Image.open(io.BytesIO(data), formats=_FORMATS)
    check_size(*image.size)
    kind, is_animated = image.format, b"acTL" in data[: max(0, data.find(b"IDAT"))]
    if kind == "PNG":  # Pillow forgives a missing end and bad checksums, which TensorFlow does not
        Image.open(io.BytesIO(data)).verify()
    is_jpeg, is_deep_png = kind in ("JPEG", "MPO"), kind == "PNG" and data[24] == 16
    pixels = _cmyk_jpeg(image) if is_jpeg and image.mode == "CMYK" else loading.pixels_of(image)
    orientation = image.getexif().get(ORIENTATION_TAG, 1)  # from the XMP if the EXIF has none
    # The graph turns a JPEG by its EXIF. Any other turned image is handed over upright.
    is_plain_png = kind == "PNG" and orientation == 1 and not is_animated
    native = is_plain_png or (is_jpeg and orientation == _exif_orientation(image))
    indices = upright(np.asarray(image), orientation) if image.mode == "P" else None
    if is_deep_png:  # Pillow has dropped the low byte of colour
        image.close()
        del pixels
        pixels = from_array(imagecodecs.png_decode(data) if imagecodecs else _whole(deep_colour.decode(data))).pixels
    if kind == "BMP" and pixels.shape[2] == 4 and not pixels[..., 3].any():
        pixels = pixels[..., :3]  # many programs save an opaque picture with an alpha of 0 everywhere
    has_frames = kind == "MPO" or (kind != "TIFF" and getattr(image, "n_frames", 1) > 1)
    return Picture(
        np.ascontiguousarray(upright(pixels, orientation)),  # now, or the engine's copy would be held beside it
        original=data if native else None,
        lossy=is_jpeg or (kind == "WEBP" and b"VP8L" not in data[:64]),
        unread=pages.unread_frames(Image.open(io.BytesIO(data))) if has_frames else "",
        indices=indices,
    )


def _exif_orientation(image: Image.Image) -> int:
    exif = Image.Exif()
    try:
        exif.load(image.info.get("exif", b""))
    except Exception:  # damaged EXIF turns nothing, and the pixels are sound
        return 1
    return int(exif.get(ORIENTATION_TAG, 1))


def _cmyk_jpeg(image: Image.Image) -> np.ndarray:
    """Rounded down, as the model's own decoder does it."""
    pixels = np.empty((image.height, image.width, 3), np.uint8)
    for rows in strips(image.height, image.width):
        light = 255 - np.asarray(image.crop((0, rows.start, image.width, rows.stop)))
        pixels[rows] = light[..., :3].astype(np.uint16) * light[..., 3:] // 255
    return pixels


def _decode_tiff(data: bytes) -> Picture:
    # An OME file may name other files, which tifffile would look for in the working directory.
    with tifffile.TiffFile(io.BytesIO(data), _multifile=False) as tiff:
        page = tiff.pages.first
        check_size(page.imagelength * page.imagedepth, page.imagewidth * math.ceil(page.samplesperpixel / 4))
        channels, stated = _channel_pages(tiff), _stated_channels(tiff)
        picture = _first_picture(data, tiff, channels)
        if stated > 1 and len(channels) != 3:
            unread = pages.only_first(stated, "channels")
        else:
            unread = picture.unread or pages.unread_pages(tiff, len(channels) or 1, lambda one: _page_pixels(data, one))
        is_packed = picture.pixels.dtype == np.uint16 and page.bitspersample < 16
        return dataclasses.replace(picture, unread=unread, bits=page.bitspersample if is_packed else None)


def _first_picture(data: bytes, tiff: tifffile.TiffFile, channels: list[tifffile.TiffPage]) -> Picture:
    page, unread = tiff.pages.first, ""
    if len(channels) == 3:
        pixels = np.dstack([channel.asarray() for channel in channels])
    elif _suits_pillow(page) and _stated_channels(tiff) == 1:
        return _decode_with_pillow(data)
    elif not imagecodecs and _needs_codec(page):
        return _decode_deep_tiff(data, tiff)
    else:
        pixels, unread = _tiff_pixels(page)
    return Picture(upright(from_array(pixels).pixels, page.tags.valueof(ORIENTATION_TAG, 1)), unread=unread)


def _page_pixels(data: bytes, page: tifffile.TiffPage) -> np.ndarray:
    """[height, width, channels] of any page, to compare it with another."""
    if imagecodecs or not _needs_codec(page):
        pixels = page.asarray()
        return np.atleast_3d(np.moveaxis(pixels, 0, -1) if page.axes.startswith("S") else pixels)
    if page.is_subifd or (page.bitspersample > 8 and page.samplesperpixel > 1):
        raise UnreadableError(_NEEDS_CODECS)
    image = Image.open(io.BytesIO(data))
    image.seek(page.index)
    return np.atleast_3d(np.asarray(image))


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
            is_rgb = page.photometric == tifffile.PHOTOMETRIC.RGB and not _has_unnamed_channels(page)
            if is_rgb and page.planarconfig == tifffile.PLANARCONFIG.CONTIG:
                return Picture(_whole(deep_colour.decode(data)))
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


def _has_unnamed_channels(page: tifffile.TiffPage) -> bool:
    """Whether a page has samples that are neither colour nor alpha, such as infrared."""
    return tifffile.EXTRASAMPLE.UNSPECIFIED in page.extrasamples


def _suits_pillow(page: tifffile.TiffPage) -> bool:
    """Pillow knows more compressions and colour spaces, but only tifffile keeps every bit and channel."""
    is_bytes = page.bitspersample <= 8 and page.sampleformat == tifffile.SAMPLEFORMAT.UINT
    return is_bytes and page.imagedepth == 1 and not (_has_plain_channels(page) or _has_unnamed_channels(page))


def _tiff_pixels(page: tifffile.TiffPage) -> tuple[np.ndarray, str]:
    """One page's pixels, and the reason if they are not all of it."""
    if page.imagedepth > 1:
        raise UnreadableError(f"it is a volume of {page.imagedepth} layers; save each as a file of its own")
    pixels = page.asarray()
    if page.axes.startswith("S"):
        pixels = np.moveaxis(pixels, 0, -1)
    white = 1.0 if pixels.dtype.kind == "f" else 2**page.bitspersample - 1
    if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE:
        pixels = (white - pixels).astype(pixels.dtype)
    elif page.photometric == tifffile.PHOTOMETRIC.SEPARATED:  # cyan, magenta, yellow and black
        pixels = ((white - pixels[..., :3]) * (1 - pixels[..., 3:4] / white)).astype(pixels.dtype)
    elif _has_unnamed_channels(page) or _has_plain_channels(page):
        is_colour = page.photometric == tifffile.PHOTOMETRIC.RGB or page.samplesperpixel == 3
        read = 3 if is_colour else 1
        return pixels[..., :read], pages.unread_channels(pixels, read)
    return pixels, ""
