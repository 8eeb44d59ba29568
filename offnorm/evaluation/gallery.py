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
    """A test image and its truth. `image` and `mask` are files' bytes, and `mask` may be empty."""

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
    """A test image with what the model made of it."""

    case: Case
    prediction: Prediction

    def pictures(self, threshold: float) -> tuple[Image.Image, Image.Image]:
        """The image alone, and with its heatmap, its outlines at the pixel threshold and its mask."""
        assert self.prediction.anomaly_map is not None
        plain = reading.decode(self.case.image).preview(SIDE)
        truth = masks.decode(self.case.mask) if self.case.mask else None
        return plain, overlays.draw(plain, self.prediction.anomaly_map, threshold, truth)


class Gallery:
    """Up to SHOWN exhibits under each title."""

    def __init__(self) -> None:
        self.sections: dict[str, list[Exhibit]] = {title: [] for title in (MISSES, ALARMS, FOUND, NORMAL)}

    def offer(self, case: Case, prediction: Prediction) -> None:
        """Keep the image if it is among the most telling of its section."""
        if case.anomalous:
            title = FOUND if prediction.is_anomaly else MISSES
        else:
            title = ALARMS if prediction.is_anomaly else NORMAL
        exhibits = [*self.sections[title], Exhibit(case, prediction)]
        exhibits.sort(key=lambda exhibit: exhibit.prediction.score or 0, reverse=title != MISSES)
        self.sections[title] = (_each_kind_in_turn(exhibits) if title == FOUND else exhibits)[:SHOWN]


def _each_kind_in_turn(exhibits: list[Exhibit]) -> list[Exhibit]:
    """The best of each kind before the second best of any."""
    kinds = [exhibit.case.kind for exhibit in exhibits]
    rank_in_kind = [kinds[:place].count(kind) for place, kind in enumerate(kinds)]
    return [exhibits[place] for place in sorted(range(len(exhibits)), key=rank_in_kind.__getitem__)]
