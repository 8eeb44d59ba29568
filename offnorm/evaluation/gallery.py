"""The few test images that the report shows: the worst mistakes, and the clearest finds of each kind."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from PIL import Image

from offnorm.data import records
from offnorm.runtime import masks, overlays, reading
from offnorm.serving.model import Prediction

SHOWN = 6
SIDE = 256
MISSES, ALARMS, FOUND, NORMAL = "Worst misses", "Worst false alarms", "Found", "Normal, nearest to the threshold"


@dataclasses.dataclass(frozen=True)
class Case:
    path: str
    image: bytes
    mask: bytes
    anomalous: bool
    kind: str

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> "Case":
        path, kind = values["path"].decode(), values["kind"].decode()
        return cls(path, values[records.IMAGE], values.get(records.MASK, b""), bool(values["label"]), kind)


@dataclasses.dataclass(frozen=True)
class Exhibit:
    case: Case
    prediction: Prediction

    def pictures(self, threshold: float) -> tuple[Image.Image, Image.Image]:
        assert self.prediction.anomaly_map is not None
        plain = reading.decode(self.case.image).preview(SIDE)
        truth = masks.decode(self.case.mask) if self.case.mask else None
        return plain, overlays.draw(plain, self.prediction.anomaly_map, threshold, truth)


class Gallery:
    def __init__(self) -> None:
        self.sections: dict[str, list[Exhibit]] = {title: [] for title in (MISSES, ALARMS, FOUND, NORMAL)}

    def offer(self, case: Case, prediction: Prediction) -> None:
        flagged = bool(prediction.is_anomaly)
        title = (FOUND if flagged else MISSES) if case.anomalous else (ALARMS if flagged else NORMAL)
        ranked = sorted(
            [*self.sections[title], Exhibit(case, prediction)],
            key=lambda e: e.prediction.score or 0,
            reverse=title != MISSES,
        )
        if title == FOUND:  # the best of each kind before the second best of any
            kinds = [exhibit.case.kind for exhibit in ranked]
            ranked = [ranked[at] for at in sorted(range(len(ranked)), key=lambda at: kinds[:at].count(kinds[at]))]
        self.sections[title] = ranked[:SHOWN]
