"""What `serve` and `watch` both do with a result: test it for drift, and keep the image if it is flagged."""

import io
import math
import threading
import time

import numpy as np
from PIL import Image

from ...base import access, progress
from ...base.errors import OffnormError
from ..model.drift import DriftWatch
from ..model.judge import CHECK
from ..model.onnx_model import OnnxModel
from ..model.prediction import Prediction
from . import frozen
from .kept import Kept
from .latest import Latest

FROZEN_KEPT_EVERY_S = 600


class Station:
    """A line's model, its drift test and its kept images. Threads may share one."""

    def __init__(self, models: Latest, kept: Kept | None = None) -> None:
        self.models, self._kept = models, kept
        self._lock, self._keeping_fails = threading.Lock(), False
        self._next_frozen = -math.inf
        self._watched_id, self._watch = models.model.card.id, DriftWatch(models.model.card)

    @property
    def drift(self) -> str:
        """The warning that holds now, or nothing."""
        with self._lock:
            drift = self._current_watch().drift
        return drift.describe() if drift else ""

    def record(
        self, model: OnnxModel, found: Prediction, image: bytes | np.ndarray, name: str, mode: int = access.PRIVATE
    ) -> None:
        """`model` found this in the image `name`: a file's bytes, or uint8 [height, width, channels].

        `mode` is the widest for a copy of it.
        """
        if not found.error and found.p_value is not None:
            self._test_for_drift(model, found.p_value, found.properties)
        if self._kept and len(image) and (found.is_anomaly or found.answer == CHECK) and self._is_news(found):
            data = image if isinstance(image, bytes) else _png(image)
            self._keep(self._kept, data, name, found, model.card.id, mode)

    def _test_for_drift(self, model: OnnxModel, p_value: float, measured: dict[str, float]) -> None:
        with self._lock:
            watch = self._current_watch()
            if model.card.id == self._watched_id:
                had_drift = watch.drift is not None
                if new := watch.add(p_value, measured):
                    progress.warn(new.describe())
                elif had_drift and watch.drift is None:
                    progress.say("The images are like the training images again.")

    def _is_news(self, found: Prediction) -> bool:
        """A frozen camera must not push the real defects out of the quota, so few of its frames are kept."""
        if found.error != frozen.REASON:
            return True
        with self._lock:
            is_due = time.monotonic() >= self._next_frozen
            if is_due:
                self._next_frozen = time.monotonic() + FROZEN_KEPT_EVERY_S
        return is_due

    def _current_watch(self) -> DriftWatch:
        card = self.models.model.card
        if card.id != self._watched_id:
            self._watched_id, self._watch = card.id, DriftWatch(card)
        return self._watch

    def _keep(self, kept: Kept, data: bytes, name: str, found: Prediction, model_id: str, mode: int) -> None:
        """A full disk must not stop the verdicts."""
        try:
            kept.add(data, name, found, model_id, mode)
        except (OSError, OffnormError) as error:
            if not self._keeping_fails:
                progress.warn(f"Cannot keep a flagged image: {error}. Scoring goes on; check --keep and --quota.")
            self._keeping_fails = True
        else:
            self._keeping_fails = False


def _png(pixels: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()
