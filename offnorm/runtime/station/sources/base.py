"""What every source of frames does."""

import abc
import dataclasses
import math

import numpy as np

from ...line.keeping import Pixels
from ..parts import Trigger


class CameraError(Exception):
    """There are no frames for now. The message says why, in words for the operator."""


@dataclasses.dataclass(frozen=True)
class Frame:
    """Arrays are RGB or grey."""

    image: Pixels = b""
    name: str = ""
    taken_by: float = -math.inf  # for a live camera: the latest moment at which it may have been taken
    bits: int = 8  # that an array uses
    problem: str = ""  # why this one frame has no image
    is_repeated: bool = False  # whether it is the same as the camera's frame before

    def in_eight_bits(self) -> Pixels:
        """For a model that was trained on such images."""
        if isinstance(self.image, bytes) or self.bits == 8:
            return self.image
        return (self.image >> (self.bits - 8)).astype(np.uint8)


class Source(abc.ABC):
    """One thread calls it. Any call may raise CameraError, or its driver's errors."""

    is_live = True  # whether it shows the present, and so is opened again when it fails
    in_view = math.inf  # the seconds after its trigger for which a part is before the camera

    def open(self) -> None:  # noqa: B027
        """Connects a live source."""

    @abc.abstractmethod
    def take(self, trigger: Trigger) -> Frame:
        """The frame for this trigger. A live one was taken after it."""

    @abc.abstractmethod
    def check(self) -> None:
        """Raises an error if there would be no frame now."""

    def close(self) -> None:  # noqa: B027
        """It may be closed already."""
