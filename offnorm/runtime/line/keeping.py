"""Which images are kept, and that a failure to keep one stops nothing."""

import io
import math
import threading
import time

import numpy as np
import tifffile
from PIL import Image

from ...base import access, progress
from ...base.errors import OffnormError
from ..model.judge import CHECK
from ..model.prediction import Prediction
from . import frozen
from .kept import Kept

FROZEN_KEPT_EVERY_S = 600
Pixels = bytes | np.ndarray  # a file's bytes, or uint8 or uint16 [height, width, channels]


class Keeper:
    """`problem` says why the last image could not be kept. `settings` are those to check then. Threads may share it."""

    def __init__(self, kept: Kept, settings: str = "--keep and --quota") -> None:
        self._kept, self._settings, self.problem = kept, settings, ""
        self._lock, self._next_frozen = threading.Lock(), -math.inf

    def keep(self, found: Prediction, image: Pixels, name: str, model_id: str, mode: int = access.PRIVATE) -> str:
        """Returns the image's path within the folder, if it is flagged and was kept. `mode` is the widest for it."""
        if not (len(image) and (found.is_anomaly or found.answer == CHECK) and self._is_news(found)):
            return ""
        try:
            path = self._kept.add(as_file(image), name, found, model_id, mode)
        except (OSError, OffnormError) as error:
            if not self.problem:
                progress.warn(f"Cannot keep a flagged image: {error}. Scoring goes on; check {self._settings}.")
            self.problem = str(error)
            return ""
        self.problem = ""
        return path

    def _is_news(self, found: Prediction) -> bool:
        """A frozen camera must not push the real defects out of the quota, so few of its frames are kept."""
        if found.error != frozen.REASON:
            return True
        with self._lock:
            is_due = time.monotonic() >= self._next_frozen
            if is_due:
                self._next_frozen = time.monotonic() + FROZEN_KEPT_EVERY_S
        return is_due


def as_file(image: Pixels) -> bytes:
    """Without loss."""
    if isinstance(image, bytes):
        return image
    buffer, is_grey = io.BytesIO(), image.shape[2] == 1
    if is_grey or image.dtype == np.uint8:
        Image.fromarray(image[..., 0] if is_grey else image).save(buffer, "PNG", compress_level=1)
    else:  # Pillow has no colour of 16 bits
        tifffile.imwrite(buffer, image, photometric="rgb")
    return buffer.getvalue()
