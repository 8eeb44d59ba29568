"""Masks as people save them: 0 and 1, 0 and 255, numbered classes, colours, or JPEG with ringing."""

import numpy as np
from PIL import Image

from ...base import files
from ...base.errors import OffnormError, UnreadableError
from . import discovery, reading
from .picture import Picture, encode_png

FEW_LEVELS = 16  # a soft edge has more
SAME_PICTURE = 0.02  # the mean difference that JPEG makes at most, as a share of white
FAINTEST_PAINT = 64  # a mask whose values all lie below this holds class numbers


def read(path: str) -> np.ndarray:
    """Booleans, [height, width], from a file or from a folder that has one file for each defect."""
    if not files.is_folder(path):
        return binarise(reading.read(path))
    parts = (binarise(reading.read(file)) for file in files.walk(path) if discovery.is_image(file))
    union = next(parts, None)
    if union is None:
        raise UnreadableError("the folder holds no images")
    for part in parts:
        union = union | fit(part, (union.shape[0], union.shape[1]))
    return union


def is_empty(path: str) -> bool:
    """Whether a mask marks nothing. A missing or unreadable one may have marked something."""
    try:
        return not read(path).any()
    except UnreadableError:
        return False


def is_mask_of(path: str, image: str) -> bool:
    """Whether a file is a drawing of a few flat colours, and not the image saved in another way."""
    try:
        drawn, shown = (reading.read(file) for file in (path, image))
    except UnreadableError:
        return False
    first, second = (picture.pixels[..., 0] / picture.white for picture in (drawn, shown))
    counts = np.sort(np.unique(first, return_counts=True)[1])
    is_flat = len(counts) <= FEW_LEVELS or counts[-2:].sum() >= 0.8 * first.size
    return bool(is_flat and (first.shape != second.shape or np.abs(first - second).mean() > SAME_PICTURE))


def binarise(picture: Picture) -> np.ndarray:
    """Booleans, [height, width], that are true on the defect."""
    pixels = picture.pixels
    values = pixels[..., : 1 if pixels.shape[2] < 3 else 3].max(-1)
    if pixels.shape[2] in (2, 4) and np.ptp(pixels[..., -1]) > 0:
        values = pixels[..., -1]  # painted on a transparent layer
    elif picture.indices is not None and _index_zero_is_background(picture.indices, pixels[..., :3]):
        return picture.indices > 0
    # Lossy coding and soft edges leave faint values that are no part of the defect.
    soft = picture.lossy or _has_soft_edges(values)
    return values > (values.max() / 2 if soft else 0)


def _index_zero_is_background(indices: np.ndarray, colours: np.ndarray) -> bool:
    """Labelling tools give the background index 0 and any colour. Programs that shrink files reorder the palette."""
    is_grey = (colours == colours[..., :1]).all()
    black_pixels = np.count_nonzero(~colours.any(-1))
    return not is_grey and np.count_nonzero(indices == 0) > black_pixels


def _has_soft_edges(values: np.ndarray) -> bool:
    """Classes fill areas, whereas the levels of a soft edge lie in thin lines."""
    levels = np.unique(values)
    if len(levels) <= FEW_LEVELS or (values.dtype.kind == "u" and levels[-1] < FAINTEST_PAINT):
        return False
    corner = values[:-1, :-1]
    in_flat_square = (corner == values[1:, :-1]) & (corner == values[:-1, 1:]) & (corner == values[1:, 1:])
    return len(np.unique(corner[in_flat_square])) < 0.9 * len(levels)


def fit(mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The mask at an image's size, provided that both have the same shape."""
    height, width = size
    rounding = 1 / min(mask.shape) + 1 / min(size)
    if abs(np.log(mask.shape[0] * width / (mask.shape[1] * height))) > 0.01 + rounding:
        raise UnreadableError(
            f"the mask is {mask.shape[1]} x {mask.shape[0]} and its image {width} x {height}; give both one shape"
        )
    return resize(mask, size)


def resize(mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Booleans at another height and width."""
    if mask.shape == size:
        return mask
    return np.asarray(Image.fromarray(mask * np.uint8(255)).resize(size[::-1], Image.Resampling.BILINEAR)) > 127


def resize_map(values: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """A map, [height, width], as float32 at another height and width."""
    return np.asarray(Image.fromarray(values.astype(np.float32)).resize(size[::-1], Image.Resampling.BILINEAR))


def encode(mask: np.ndarray) -> bytes:
    """Booleans, [height, width], as the PNG that records hold."""
    return encode_png(mask * np.uint8(255))


def read_region(path: str, setting: str, size: tuple[int, int] | None = None) -> np.ndarray:
    """The mask that a setting such as `image.roi` names, at the `size` of its image if that is known."""
    try:
        region = read(path)
    except UnreadableError as error:
        raise OffnormError(f"{setting}: cannot use {path}: {error}. Name a mask image.") from error
    if not region.any():
        raise OffnormError(f"{setting}: {path} is all black. Paint the region to score in white.")
    try:
        return fit(region, size) if size else region
    except UnreadableError as error:
        raise OffnormError(f"{setting}: cannot use {path}: {error}.") from error


def decode(data: bytes) -> np.ndarray:
    """Undoes `encode`."""
    import imagecodecs  # the light install lacks it, and reads no records

    return np.asarray(imagecodecs.png_decode(data)) > 0
