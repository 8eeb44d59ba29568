"""What `serve`, `watch` and `station` all do with a frame. They differ in its source, and in where the result goes."""

import dataclasses
import threading
import time

from ...base import access, progress
from ..images.picture import Picture
from ..model.drift import DriftWatch
from ..model.onnx_model import OnnxModel
from ..model.prediction import Prediction, prepare
from . import frozen
from .keeping import Keeper, Pixels
from .kept import Kept
from .latest import Latest
from .measuring.ruler import Ruler


@dataclasses.dataclass(frozen=True)
class Inspection:
    """What one model found in one image. An image that could not be read has no picture."""

    model: OnnxModel
    image: Pixels
    found: Prediction
    picture: Picture | None = None
    model_seconds: float = 0.0  # for reading and scoring it

    @property
    def threshold(self) -> float:
        """The one that the score was held against."""
        return self.model.thresholds.of(self.found.product).image

    def rejected(self, reason: str) -> "Inspection":
        """Whatever its score."""
        return dataclasses.replace(self, found=self.model.judge.rejected(Prediction(error=reason)))


class Inspector:
    """A model with its ruler, its drift test and its kept images. Threads may share one."""

    def __init__(self, models: Latest, kept: Kept | None = None, ruler: Ruler | None = None) -> None:
        self.models, self._keeper, self._ruler = models, Keeper(kept) if kept else None, ruler
        self._lock, self._cameras = threading.Lock(), frozen.Cameras()
        self._watched_id, self._watch = models.model.card.id, DriftWatch(models.model.card)

    def inspect(self, image: Pixels, name: str = "", camera: str = "", model: OnnxModel | None = None) -> Inspection:
        """`examine`, and then `record`."""
        inspection = self.examine(image, camera, model)
        self.record(inspection, name)
        return inspection

    def examine(self, image: Pixels, camera: str = "", model: OnnxModel | None = None) -> Inspection:
        """With the newest model, unless one is given. A frame that repeats the last of its `camera` is rejected."""
        model = model or self.models.model
        began = time.perf_counter()
        prepared = prepare(image, model.card)
        found, picture = model.score(prepared), prepared.picture
        inspection = Inspection(model, image, found, picture, time.perf_counter() - began)
        if picture and camera and self._cameras.repeats(camera, picture.digest()):
            return inspection.rejected(frozen.REASON)
        if picture and self._ruler:
            return dataclasses.replace(inspection, found=self._ruler.applied(model, found, picture))
        return inspection

    def record(self, inspection: Inspection, name: str, mode: int = access.PRIVATE) -> None:
        """Tests for drift, and keeps a flagged image as `name`, with at most the permissions `mode`."""
        found, model_id = inspection.found, inspection.model.card.id
        if not found.error and found.p_value is not None:
            self._test_for_drift(model_id, found.p_value, found.properties)
        if self._keeper:
            self._keeper.keep(found, inspection.image, name, model_id, mode)

    @property
    def drift(self) -> str:
        """The warning that holds now, or nothing."""
        with self._lock:
            drift = self._current_watch().drift
        return drift.describe() if drift else ""

    def _test_for_drift(self, model_id: str, p_value: float, measured: dict[str, float]) -> None:
        with self._lock:
            watch = self._current_watch()
            if model_id != self._watched_id:
                return
            had_drift = watch.drift is not None
            if new := watch.add(p_value, measured):
                progress.warn(new.describe())
            elif had_drift and watch.drift is None:
                progress.say("The images are like the training images again.")

    def _current_watch(self) -> DriftWatch:
        card = self.models.model.card
        if card.id != self._watched_id:
            self._watched_id, self._watch = card.id, DriftWatch(card)
        return self._watch
