"""Which models are of the station's product. A model carries no name of one, so it is known by what it does."""

import contextlib
import time
from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from ...base import access, digests, files, text
from ...base.errors import OffnormError
from ...migrations.stored import Stored
from ..images import properties
from ..line import keeping
from ..model.onnx_model import OnnxModel
from .settings import Settings

FOLDER = "products"
SAMPLES = 5
SAMPLE_EVERY_S = 600
MODELS_REMEMBERED = 100
TAIL = 0.05
Looks = Mapping[str, Sequence[float]]  # a card's `properties`


class Tie(Stored):
    """What a camera has been run with, for one product."""

    FILE: ClassVar[str] = "tie.json"

    location: str
    models: list[str]  # their ids, the newest last
    looks: dict[str, list[float]]  # of the newest one's training images


class Product:
    """The first model ties a camera to its product. A few recent good frames then test each new one."""

    def __init__(self, camera: str, settings: Settings) -> None:
        self._name, self._camera, self._own = settings.product, camera, settings.cameras[camera]
        self._folder = files.join(settings.out, FOLDER, digests.key_of(settings.product), camera)
        self._tie = Tie.load(self._folder) if Tie.is_in(self._folder) else None
        self._paths = [files.join(self._folder, f"good-{number}") for number in range(SAMPLES)]
        self._lacking, self._next_sample = SAMPLES - len(self._samples()), time.monotonic() + SAMPLE_EVERY_S

    def has_worked_with(self, location: str) -> bool:
        return self._tie is not None and self._tie.location == location

    def admit(self, model: OnnxModel) -> None:
        """Raises OffnormError for another product's model."""
        card, named = model.card, list(model.thresholds.products)
        if self._name and named and self._name not in named:
            raise OffnormError(
                f"{model.folder} knows the products {text.some(named, 8)}, and not {self._name}. "
                "Correct the key product, or use another model."
            )
        known = self._tie.models if self._tie else []
        if card.id not in known and (objection := self._objection(model)):
            if self._own.accept != card.id:
                raise OffnormError(
                    f"{model.folder} seems to be another product's model: {objection}. If the line has changed over, "
                    f"set the key product to the new one's name. If it is the same product, set "
                    f"cameras.{self._camera}.accept to {card.id}. Then restart."
                )
            self._forget_samples()
        ids = [*(one for one in known if one != card.id), card.id][-MODELS_REMEMBERED:]
        self._tie = Tie(location=self._own.model, models=ids, looks=card.properties)
        with contextlib.suppress(OSError):  # a full disk shows as the record's fault, and is no fault of the model's
            self._tie.save(self._folder)

    def _objection(self, model: OnnxModel) -> str:
        looks = model.card.properties
        if self._tie is None or (looks and looks == self._tie.looks):  # as after `learn` or `recalibrate`
            return ""
        if samples := self._samples():
            rejected = sum(model.predict(path)[0].is_anomaly for path in samples)
            is_most = 2 * rejected > len(samples)
            return f"it rejects {rejected} of this station's {text.count(len(samples), 'good frame')}" * is_most
        changes = differences(self._tie.looks, looks)
        return f"its training images are {properties.listed(changes)} than the last model's" if changes else ""

    def wants_sample(self) -> bool:
        """True for the first few good frames, and then for one now and then, so that they follow the line."""
        if not self._lacking and time.monotonic() < self._next_sample:
            return False
        self._lacking, self._next_sample = max(0, self._lacking - 1), time.monotonic() + SAMPLE_EVERY_S
        return True

    def keep_sample(self, image: keeping.Pixels) -> None:
        with contextlib.suppress(OSError):
            oldest = min(self._paths, key=lambda path: files.stat(path)[1] if files.exists(path) else 0)
            files.write(oldest, keeping.as_file(image), access.PRIVATE)

    def _samples(self) -> list[str]:
        return list(filter(files.exists, self._paths))

    def _forget_samples(self) -> None:
        for path in self._samples():
            files.remove(path)
        self._lacking = SAMPLES


def differences(old: Looks, new: Looks) -> list[str]:
    """Words such as `darker`, for each property in which the usual new image lies outside the old ones' range."""
    found = []
    for name, (lower, higher) in properties.WORDS.items():
        if old.get(name) and new.get(name):
            low, middle, high = np.quantile(old[name], [TAIL, 0.5, 1 - TAIL]).tolist()
            usual, least = float(np.median(new[name])), properties.least_change(name, middle)
            found += [lower] * (usual < min(low, middle - least)) + [higher] * (usual > max(high, middle + least))
    return found
