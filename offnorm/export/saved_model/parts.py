"""A model's parts: what Exporter joins, and what a model gives back to be changed and exported again."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from offnorm.base import files
from offnorm.calibration import judged, observed
from offnorm.calibration.judged import Judged
from offnorm.calibration.products import Recogniser
from offnorm.export.saved_model.model import Model
from offnorm.reconstructors.stored import Trained
from offnorm.runtime.model import card, judge
from offnorm.runtime.model.thresholds import Thresholds
from offnorm.scoring.distribution import Distribution


@dataclasses.dataclass
class Parts:
    """All that a SavedModel is made from."""

    trained: Trained
    distribution: Distribution
    thresholds: Thresholds
    outputs: Sequence[str] = ()
    recogniser: Recogniser | None = None
    properties: dict[str, list[float]] = dataclasses.field(default_factory=dict)  # as on the card
    seen: list[str] = dataclasses.field(default_factory=list)  # the digests of the images that it was made from
    record: observed.Record | None = None  # of the calibration images
    judged: list[Judged] = dataclasses.field(default_factory=list)

    @classmethod
    def of(cls, model: Model) -> "Parts":
        """They share the model's variables."""
        stored = files.join(model.folder, card.PARTS)
        return cls(
            Trained(stored, model.graph),
            Distribution.load(stored),
            model.card.thresholds,
            model.card.outputs,
            Recogniser.load(stored),
            model.card.properties,
            card.Seen.by(model.folder),
            observed.load_record(stored),
            judged.load(stored),
        )

    def product_of(self, summary: np.ndarray) -> str | None:
        """As in a `Prediction`, for an image with this descriptor."""
        return judge.product_named(self.thresholds, self.recogniser(summary) if self.recogniser else None)

    def nearest_product(self, summary: np.ndarray) -> str:
        """However unlike it the image is. Empty for a model of one product."""
        return list(self.thresholds.products)[self.recogniser.nearest(summary)] if self.recogniser else ""

    def unlearnable(self) -> "Parts":
        """Without the descriptors that only learning needs. The model gives the same scores."""
        return dataclasses.replace(self, record=None, judged=[])

    def save(self, model: str) -> None:
        """Writes into the SavedModel's folder what neither its graph nor its card gives back."""
        stored = files.join(model, card.PARTS)
        self.trained.description.model_copy(update={"suspects": []}).save(stored)  # a model names none of its images
        self.distribution.save(stored)
        card.Seen(digests=self.seen).save(model)
        if self.recogniser:
            self.recogniser.save(stored)
        observed.save_record(self.record, stored)
        judged.save(self.judged, stored)
