"""Reading `part.example` and `part.mask`. It needs no TensorFlow, so that `train` can check them at once."""

import numpy as np

from offnorm.base.errors import OffnormError, UnreadableError
from offnorm.config.part import PartSettings
from offnorm.runtime.images import masks, reading
from offnorm.runtime.images.picture import Picture

LEAST_SIDE = 8  # in pixels


def read(settings: PartSettings) -> tuple[Picture, np.ndarray]:
    """The example, and booleans of its size that are true on the part."""
    assert settings.example and settings.mask
    try:
        example = reading.read(settings.example)
    except UnreadableError as error:
        raise OffnormError(f"part.example: cannot use {settings.example}: {error}. Name an image.") from error
    if isinstance(settings.mask, str):
        mask = masks.read_region(settings.mask, "part.mask", example.size)
    else:
        mask = _box(*settings.mask, example.size)
    if min(mask.any(0).sum(), mask.any(1).sum()) < LEAST_SIDE:
        raise OffnormError(f"part.mask marks less than {LEAST_SIDE} px across. Mark the whole part.")
    rim = np.concatenate([mask[0], mask[-1], mask[:, 0], mask[:, -1]])
    if rim.all() and not mask.all():
        raise OffnormError(
            f"part.mask: {settings.mask} is white all around its edge, so it seems to mark the background. "
            "Paint the part white and the rest black."
        )
    return example, mask


def _box(x: int, y: int, width: int, height: int, size: tuple[int, int]) -> np.ndarray:
    if x + width > size[1] or y + height > size[0]:
        raise OffnormError(
            f"part.mask: the box {x},{y},{width},{height} does not fit in part.example, which is {size[1]} x {size[0]} "
            "px. Give its left, top, width and height."
        )
    mask = np.zeros(size, bool)
    mask[y : y + height, x : x + width] = True
    return mask
