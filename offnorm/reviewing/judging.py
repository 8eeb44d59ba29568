"""From what a person says to a verdict that no longer depends on the file that was shown."""

import contextlib
import itertools
import math
from collections.abc import Sequence

import numpy as np

from offnorm.base import access, digests, files, limits
from offnorm.base.errors import OffnormError, UnreadableError
from offnorm.reviewing.scores import ScoredImage
from offnorm.reviewing.slides import Region
from offnorm.reviewing.verdict import Box, Details, Verdict
from offnorm.runtime.datasets.verdict_folder import COPIES
from offnorm.runtime.images import discovery, masks, reading
from offnorm.runtime.model.frame import Frame

KEPT_TILES = 32  # of a region, to learn from


def clipped(box: Box, size: tuple[int, int]) -> Box:
    """The part of the box that lies on an image of that height and width."""
    left, top = max(0, box[0]), max(0, box[1])
    right, bottom = min(size[1], box[0] + box[2]), min(size[0], box[1] + box[3])
    if right <= left or bottom <= top:
        raise OffnormError("The box lies beside the picture. Draw it again.")
    return left, top, right - left, bottom - top


def keep_image(image: ScoredImage, boxes: Sequence[Box], folder: str) -> Details:
    """Copies the image into the review folder, since a camera's files come and go, and paints the boxes as a mask."""
    details = Details(product=image.product or "", stamp=image.stamp, copies=[_copy_of(image)])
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


def keep_region(region: Region, frame: Frame, folder: str) -> Details:
    """Cuts out the highest of the scored tiles that lie mostly in the region, as the model has seen them."""
    slide, side = region.slide, round(math.sqrt(math.prod(frame.typical)))
    tiles, pitch = list(itertools.islice(slide.tiles.mostly_in(region.shape), KEPT_TILES)), slide.tiles.pitch
    try:
        with slide.opened() as opened:
            cut = [reading.from_array(opened.read(x, y, pitch / side, side, side)) for x, y, _ in tiles]
    except UnreadableError as error:
        raise OffnormError(f"Cannot use {slide.path}: {error}. Restore the slide, or skip this region.") from error
    details = Details(outline=region.outline, corners=list(region.corners), result=region.result)
    for tile, picture in zip(tiles, cut, strict=True):
        details.copies.append(f"{COPIES}/{picture.digest()}.png")
        details.places.append((round(tile.x), round(tile.y), round(pitch)))
        if not files.exists(copy := files.join(folder, details.copies[-1])):
            files.write(copy, picture.encoded(), access.PRIVATE)
    return details


def has_its_tiles(verdict: Verdict, folder: str) -> bool:
    """Whether each tile of a region has its file and its place."""
    copies = [files.join(folder, copy) for copy in verdict.details.copies]
    return len(verdict.details.places) == len(copies) and all(map(files.exists, copies))
