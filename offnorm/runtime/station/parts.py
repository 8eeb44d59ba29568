"""A part's way through the station: its trigger, what each camera saw, and its one result."""

import dataclasses
import enum
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..line.inspector import Inspection
from ..line.keeping import Pixels
from ..model.judge import CHECK
from ..model.prediction import Prediction

MOST_REGIONS = 8  # of a view, in the record


class Verdict(enum.IntEnum):
    """With the numbers that the PLC reads."""

    NONE, GOOD, BAD, CHECK, UNINSPECTED = range(5)

    @property
    def words(self) -> str:
        return ("none yet", "good", "bad", "check", "could not inspect")[self]


_MILDEST_FIRST = (Verdict.GOOD, Verdict.CHECK, Verdict.BAD, Verdict.UNINSPECTED)


@dataclasses.dataclass
class Trigger:
    """`place` counts the triggers since the start. The moments are those of `time.monotonic`."""

    place: int
    at: float
    deadline: float
    next_at: float = math.inf  # when the next part came
    unheard_s: float = 0.0  # how long before `at` it may have come


@dataclasses.dataclass(frozen=True)
class View:
    """One camera's answer, as the record holds it."""

    camera: str
    verdict: Verdict
    reason: str = ""
    score: float | None = None
    threshold: float | None = None
    model: str = ""
    model_ms: float | None = None
    product: str = ""  # for a model of several
    regions: Sequence[dict[str, Any]] = ()
    frame: str = ""  # its name, in a folder or a video
    image: str = ""  # its copy, below the station's folder
    pixels: str = ""  # their digest, if there is a copy

    @property
    def longest(self) -> dict[str, Any]:
        """The longest region, if they were measured."""
        measured = (region for region in self.regions if "length_mm" in region)
        return max(measured, key=lambda region: region["length_mm"], default={})


class Shot(NamedTuple):
    """A view with the frame behind it, if there was one."""

    view: View
    image: Pixels = b""
    inspection: Inspection | None = None

    @classmethod
    def failed(cls, camera: str, reason: str) -> "Shot":
        return cls(View(camera, Verdict.UNINSPECTED, reason))

    @classmethod
    def of(cls, camera: str, frame: str, inspection: Inspection, reason: str = "") -> "Shot":
        found = inspection.found
        verdict = _verdict(found)
        view = View(
            camera,
            verdict,
            reason or _reason(found, verdict),
            score=found.score if found.score is not None and math.isfinite(found.score) else None,
            threshold=inspection.threshold,
            model=inspection.model.card.id,
            model_ms=round(1000 * inspection.model_seconds, 2),
            product=found.product or "",
            regions=[dataclasses.asdict(region) for region in found.regions[:MOST_REGIONS]],
            frame=frame,
        )
        return cls(view, inspection.image, inspection)


def _verdict(found: Prediction) -> Verdict:
    if found.error:
        return Verdict.UNINSPECTED
    if found.is_anomaly:
        return Verdict.BAD
    return Verdict.CHECK if found.answer == CHECK else Verdict.GOOD


def _reason(found: Prediction, verdict: Verdict) -> str:
    if found.error or verdict is Verdict.GOOD:
        return found.error or found.note
    if found.product == "":
        return "it is none of the products that the model knows"
    seen = [f"{one.reason} ({one.kind})" if one.kind else one.reason for one in found.regions if one.reason]
    by_score = "its score is above the threshold" if found.is_anomaly else "its score is too high to be sure"
    return "; ".join(filter(None, [*dict.fromkeys(seen or [by_score]), found.note]))


@dataclasses.dataclass(frozen=True)
class Result:
    """`id` is the record's own, and `number` the PLC's, which comes round again. `time` is the trigger's, in UTC."""

    id: int
    number: int
    time: str
    product: str = ""
    views: Sequence[View] = ()
    failure: str = ""  # the station's own, whatever the cameras saw
    ms: float | None = None  # from the trigger to the verdict

    @property
    def deciding(self) -> View | None:
        """The view with the worst verdict or, among several, the one that is furthest above its threshold."""

        def badness(view: View) -> tuple[int, float]:
            return _MILDEST_FIRST.index(view.verdict), (view.score or 0) - (view.threshold or 0)

        return max(self.views, key=badness, default=None)

    @property
    def verdict(self) -> Verdict:
        if self.failure:
            return Verdict.UNINSPECTED
        return self.deciding.verdict if self.deciding else Verdict.NONE

    @property
    def rejected_by(self) -> list[str]:
        return [view.camera for view in self.views if view.verdict is not Verdict.GOOD]

    @property
    def reason(self) -> str:
        """That of each camera which did not pass it, or any remarks on a good part."""
        telling = [view for view in self.views if view.verdict is not Verdict.GOOD] or self.views
        worst_first = sorted(telling, key=lambda view: -_MILDEST_FIRST.index(view.verdict))
        reasons = [f"{view.camera}: {view.reason}" for view in worst_first if view.reason]
        return "; ".join(filter(None, [self.failure, *reasons]))


class Status(NamedTuple):
    """In plain sentences. While there is a fault, the station cannot inspect."""

    faults: Sequence[str] = ()
    notices: Sequence[str] = ()
