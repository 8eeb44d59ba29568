"""The few test images that the report shows: mistakes and close calls first, then the clearest finds."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any

from PIL import Image, ImageDraw

from offnorm.data import records
from offnorm.evaluation import words
from offnorm.runtime.batch import overlays
from offnorm.runtime.images import masks, reading
from offnorm.runtime.model.prediction import Prediction
from offnorm.runtime.model.thresholds import Thresholds

SHOWN = 6
SIDE = 272
SMALL_SHARE = 0.005  # of an image: outlines that cover less are hard to see
RING = 14  # its radius in pixels
TITLES = MISSES, NEAR_MISSES, ALARMS, NEAR_ALARMS, FOUND = (
    "Worst misses",
    "Near misses: the other bad parts closest to the threshold",
    "Worst false alarms",
    "Good parts that came closest to being rejected",
    "Clearest finds",
)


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
    """An image with what the model made of it. `thresholds` are those of its product."""

    case: Case
    prediction: Prediction
    thresholds: Thresholds

    @property
    def margin(self) -> float:
        """How far its score lies above the threshold. One that is rejected whatever its score lies above all."""
        found = self.prediction
        return math.inf if found.product == "" or found.error else (found.score or 0) - self.thresholds.image

    def pictures(self) -> tuple[Image.Image, Image.Image]:
        """The image alone, and with its heatmap, its outlines and its mask."""
        assert self.prediction.anomaly_map is not None
        plain = reading.decode(self.case.image).preview(SIDE)
        truth = masks.decode(self.case.mask) if self.case.mask else None
        values = self.prediction.anomaly_map
        drawn = overlays.draw(plain, values, self.thresholds.pixel, truth)
        if 0 < self.outlined_share < SMALL_SHARE:
            row, column = divmod(int(values.argmax()), values.shape[1])
            x, y = (column + 0.5) * drawn.width / values.shape[1], (row + 0.5) * drawn.height / values.shape[0]
            ImageDraw.Draw(drawn).ellipse((x - RING, y - RING, x + RING, y + RING), outline=overlays.FOUND)
        return plain, drawn

    @property
    def outlined_share(self) -> float:
        assert self.prediction.anomaly_map is not None
        return float((self.prediction.anomaly_map > self.thresholds.pixel).mean())

    def explanation(self) -> str:
        """Why it was flagged if its map does not show that, and otherwise how unusual it is."""
        found = self.prediction
        if found.error:
            return f"rejected because {found.error}"
        why = words.why_flagged(found.product, self.outlined_share) if found.is_anomaly else ""
        return why or words.compared(found.score or 0, self.thresholds)


class Gallery:
    """Keeps the most telling images for each title."""

    def __init__(self) -> None:
        self._kept: dict[str, list[Exhibit]] = {title: [] for title in TITLES}

    def offer(self, exhibit: Exhibit) -> None:
        is_flagged = exhibit.prediction.is_anomaly
        if exhibit.case.anomalous:
            titles = [NEAR_MISSES, FOUND if is_flagged else MISSES]
        else:
            titles = [ALARMS if is_flagged else NEAR_ALARMS]
        for title in titles:
            exhibits = sorted([*self._kept[title], exhibit], key=functools.partial(_rank, title))
            # Twice as many, since an earlier section may show some of them.
            self._kept[title] = (_each_kind_in_turn(exhibits) if title == FOUND else exhibits)[: 2 * SHOWN]

    def sections(self) -> dict[str, list[Exhibit]]:
        """Up to SHOWN exhibits under each title that has any. None is shown twice."""
        sections, shown = {}, set[int]()
        for title, kept in self._kept.items():
            if exhibits := [exhibit for exhibit in kept if id(exhibit) not in shown][:SHOWN]:
                sections[title] = exhibits
                shown.update(map(id, exhibits))
        return sections


def _rank(title: str, exhibit: Exhibit) -> float:
    return {MISSES: exhibit.margin, NEAR_MISSES: abs(exhibit.margin)}.get(title, -exhibit.margin)


def _each_kind_in_turn(exhibits: list[Exhibit]) -> list[Exhibit]:
    """The best of each kind before the second best of any."""
    kinds = [exhibit.case.kind for exhibit in exhibits]
    rank_in_kind = [kinds[:place].count(kind) for place, kind in enumerate(kinds)]
    return [exhibits[place] for place in sorted(range(len(exhibits)), key=rank_in_kind.__getitem__)]
