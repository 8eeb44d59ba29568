"""From what a person says to a verdict that no longer depends on the file that was shown."""

import contextlib
import math
from collections.abc import Sequence

import numpy as np

from offnorm.base import access, digests, files, limits
from offnorm.base.errors import OffnormError, UnreadableError
from offnorm.reviewing import store
from offnorm.reviewing.scores import ScoredImage
from offnorm.reviewing.slides import Region
from offnorm.runtime.images import discovery, masks, reading
from offnorm.runtime.model.frame import Frame

COPIES = "images"


def clipped(box: store.Box, size: tuple[int, int]) -> store.Box:
    """The part of the box that lies on an image of that height and width."""
    left, top = max(0, box[0]), max(0, box[1])
    right, bottom = min(size[1], box[0] + box[2]), min(size[0], box[1] + box[3])
    if right <= left or bottom <= top:
        raise OffnormError("The box lies beside the picture. Draw it again.")
    return left, top, right - left, bottom - top


def keep_image(image: ScoredImage, boxes: Sequence[store.Box], folder: str) -> store.Details:
    """Copies the image into the review folder, since a camera's files come and go, and paints the boxes as a mask."""
    details = store.Details(product=image.product or "", stamp=image.stamp, copies=[_copy_of(image)])
    details.boxes = list(dict.fromkeys(clipped(box, image.size) for box in boxes))
    if not files.exists(copy := files.join(folder, _copy_of(image))):
        files.write(copy, bytes_of(image, folder), access.PRIVATE)
    if details.boxes:
        mask = np.zeros(image.size, bool)
        for x, y, width, height in details.boxes:
            mask[y : y + height, x : x + width] = True
        details.mask = f"{COPIES}/{image.key}-mask-{digests.key_of(repr(sorted(details.boxes)))}.png"
        files.write(files.join(folder, details.mask), masks.encode(mask), access.PRIVATE)
    return details


def _copy_of(image: ScoredImage) -> str:
    suffix = discovery.suffix(image.path)
    return f"{COPIES}/{image.key}{suffix if suffix in discovery.IMAGE_SUFFIXES else ''}"


def bytes_of(image: ScoredImage, folder: str) -> bytes:
    """A file with the pixels that were scored: the review's copy, or else the image's own."""
    if files.exists(copy := files.join(folder, _copy_of(image))):
        return files.read(copy)
    # A camera may write at any moment, and a file's size and time need not show it.
    with contextlib.suppress(UnreadableError):
        data = limits.read_bounded(image.path, limits.IMAGE_BYTES)
        if reading.decode(data).digest() == image.key:
            return data
    raise OffnormError(
        f"{image.path} has been changed or removed since it was scored. Skip it, or start offnorm review again."
    )


def keep_region(region: Region, frame: Frame, folder: str) -> store.Details:
    """Cuts out the tiles from which a model learns."""
    try:
        tiles = region.slide.tiles_of(region, round(math.sqrt(math.prod(frame.typical))))
    except UnreadableError as error:
        raise OffnormError(f"Cannot use {region.slide.path}: {error}. Skip this region.") from error
    if not tiles and not region.is_outlined:
        raise OffnormError("No scored tissue lies in that box. Draw it on the tissue.")
    details = store.Details(outline=region.outline)
    for tile in map(reading.from_array, tiles):
        details.copies.append(f"{COPIES}/{tile.digest()}.png")
        files.write(files.join(folder, details.copies[-1]), tile.encoded(), access.PRIVATE)
    return details
