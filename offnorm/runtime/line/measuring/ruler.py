"""Regions in millimetres, and the limit below which a mark passes."""

import dataclasses
import math

from ... import extras
from ...images.picture import Picture
from ...model.onnx_model import OnnxModel
from ...model.prediction import Prediction, Prepared
from ...model.regions import Region
from . import marks
from .patch import Patch

MOST_MARKS = 4  # that are looked for in one image; further regions get their outline's size
SURFACE = "unusual surface"  # every other reason says that something is missing, or out of place
NOT_THE_MARKS_ALONE = "its marks are below the size limit, but it is unusual apart from them too"


@dataclasses.dataclass(frozen=True)
class SizedRegion(Region):
    """With the size of the mark in it or, where no mark can be told from its surroundings, of the outline."""

    length_mm: float = 0.0  # between its two furthest points
    area_mm2: float = 0.0


@dataclasses.dataclass(frozen=True)
class Ruler:
    """Both lengths are in millimetres. `setting` is the user's name for the first."""

    pixel_mm: float
    min_length_mm: float = 0.0
    setting: str = "--pixel-mm"

    def __post_init__(self) -> None:
        # Waking its threads takes longer than the work on so few pixels.
        extras.load("cv2", self.setting).setNumThreads(1)

    def applied(self, model: OnnxModel, found: Prediction, picture: Picture) -> Prediction:
        """A part with short marks passes only if the model passes it once just those are painted out."""
        if found.anomaly_map is None or not found.regions:
            return found
        may_be_marks = [region.reason in (None, SURFACE) for region in found.regions]
        cell = model.card.frame.cell_in(picture.size)
        seen: list[marks.Mark | None] = [None] * len(found.regions)
        for place, region in enumerate(found.regions[:MOST_MARKS]):
            if may_be_marks[place]:
                seen[place] = marks.find(Patch.around(region, picture, found.anomaly_map, cell))
        regions = list(map(self._sized, found.regions, seen))
        found = dataclasses.replace(found, regions=regions)
        is_by_score = found.is_anomaly and not found.error and found.product != ""
        are_short = all(region.length_mm < self.min_length_mm for region in regions)
        if not (is_by_score and are_short and all(may_be_marks) and any(seen)):
            return found
        mended = marks.painted_out(picture, [mark for mark in seen if mark])
        if model.score(Prepared(Prediction(size=picture.size), mended)).is_anomaly:
            return _noted(found, NOT_THE_MARKS_ALONE)
        return _noted(model.judge.pardoned(found), f"its marks are shorter than {self.min_length_mm:g} mm")

    def _sized(self, region: Region, mark: marks.Mark | None) -> SizedRegion:
        length, area = (mark.length, mark.area) if mark else (_outline_length(region), region.area)
        length_mm, area_mm2 = _rounded(length * self.pixel_mm), _rounded(area * self.pixel_mm**2)
        return SizedRegion(**dataclasses.asdict(region), length_mm=length_mm, area_mm2=area_mm2)


def _outline_length(region: Region) -> float:
    """One that leaves much of its box empty lies across it."""
    fills_its_box = region.area > 0.6 * region.width * region.height
    return max(region.width, region.height) if fills_its_box else math.hypot(region.width, region.height)


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")


def _noted(found: Prediction, note: str) -> Prediction:
    return dataclasses.replace(found, note="; ".join(filter(None, [found.note, note])))
