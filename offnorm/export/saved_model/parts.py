"""A model's parts: what Exporter joins, and what a model gives back to be changed and exported again."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from offnorm.base import files
from offnorm.base.errors import OffnormError
from offnorm.calibration import judged, observed
from offnorm.calibration.judged import Judged
from offnorm.calibration.products import Recogniser
from offnorm.engine import graphs
from offnorm.reconstructors.stored import Description, Trained
from offnorm.runtime.model import card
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
    def open(cls, location: str, to: str, graph: Any = None) -> "Parts":
        """Those of the model in `location`, whose `graph` may be loaded already.

        `to` names the purpose, as in "adapt", for the message if it has none.
        """
        folder = card.find(location)
        stored, model_card = files.join(folder, card.PARTS), card.Card.load(folder)
        if not Description.is_in(stored):
            raise OffnormError(
                f"{location} is from offnorm {model_card.offnorm_version}, whose models do not keep what they need to "
                f"{to}. Train it again with this release."
            )
        return cls(
            Trained(stored, graph or graphs.load(folder)),
            Distribution.load(stored),
            model_card.thresholds,
            model_card.outputs,
            Recogniser.load(stored),
            model_card.properties,
            card.Seen.by(folder),
            observed.load_record(stored),
            judged.load(stored),
        )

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
