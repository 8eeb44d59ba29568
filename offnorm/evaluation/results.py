"""What an evaluation finds, as stored in `metrics.json`, and whether that earns a blessing."""

from typing import Any, ClassVar, Literal

import pydantic

from offnorm.base import text
from offnorm.base.errors import OffnormError
from offnorm.config.scoring import EvaluationSettings
from offnorm.evaluation.metrics import Confusion
from offnorm.migrations.stored import Stored

KINDS = {"images": "a model's metrics on test images", "outlines": "a slide's agreement with its annotations"}
NO_BAD_PART = "No bad part was tested, so it is not known whether the model finds your defects."
MEASURED = {
    "recall": "It found {:.1%} of the bad parts",
    "false_alarm_rate": "It rejected {:.1%} of the good parts",
    "image_auroc": "Its image AUROC is {:.1%}",
    "pixel_auroc": "Its pixel AUROC is {:.1%}",
}


class MetricsFile(Stored):
    """The base of the two documents that are called `metrics.json`. Each gives `kind` its own default."""

    FILE: ClassVar[str] = "metrics.json"

    kind: str

    @pydantic.field_validator("kind", mode="before")
    @classmethod
    def _refuse_the_other_kind(cls, kind: Any, info: pydantic.ValidationInfo) -> Any:
        own = cls.model_fields["kind"].default
        if info.context and kind != own and kind in KINDS:
            raise OffnormError(f"{info.context['path']} holds {KINDS[kind]}, not {KINDS[own]}. Name another folder.")
        return kind


class Metrics(MetricsFile):
    """A model's figures on test images. A figure is null where the data cannot give it."""

    kind: Literal["images"] = "images"
    model_id: str = ""
    data_digest: str = ""
    normal_images: int = 0
    anomalous_images: int = 0
    unscored_images: int = 0  # those whose score is not a number; they are in no figure
    image_auroc: float | None = None
    image_ap: float | None = None
    pixel_auroc: float | None = None
    pixel_ap: float | None = None
    aupro: float | None = None
    f1: float | None = None
    pixel_f1: float | None = None
    recall: float | None = None
    recall_by_kind: dict[str, float] = {}
    false_alarm_rate: float | None = None
    false_alarm_interval: tuple[float, float] | None = None
    confusion: Confusion = Confusion()
    image_threshold: float = 0.0
    pixel_threshold: float = 0.0
    served_image_auroc: float | None = None
    blessed: bool = True
    objections: list[str] = []

    def figures(self) -> dict[str, float]:
        """The main figures that could be measured, under their names in reports."""
        named = {
            "image AUROC": self.image_auroc,
            "image AP": self.image_ap,
            "pixel AUROC": self.pixel_auroc,
            "pixel AP": self.pixel_ap,
            "AUPRO": self.aupro,
            "F1": self.f1,
            "recall": self.recall,
            "false alarms": self.false_alarm_rate,
        }
        return {name: value for name, value in named.items() if value is not None}

    def describe(self) -> str:
        """The main figures in a sentence."""
        if not self.figures():
            reason = "No test image got a score" if self.unscored_images else "There were no test images"
            return f"{reason}, so nothing was measured. {NO_BAD_PART}"
        figures = ", ".join(f"{name} {value:.1%}" for name, value in self.figures().items())
        measured = f"On {self.normal_images:,} normal and {self.anomalous_images:,} anomalous images: {figures}."
        return measured if self.anomalous_images else f"{measured} {NO_BAD_PART}"


def limits_checked(metrics: Metrics, limits: EvaluationSettings) -> list[str]:
    """The limits that the blessing depends on. That on a drop counts only where there is a served model."""
    unused = "max_auroc_drop" if metrics.served_image_auroc is None else ""
    return [f"evaluation.{name} = {100 * limit:g}%" for name, limit in limits if limit is not None and name != unused]


def objections(metrics: Metrics, limits: EvaluationSettings) -> list[str]:
    """Why the model is not blessed. A limit that the data cannot check is an objection too."""
    found = []
    if metrics.unscored_images:
        found.append(f"The score of {text.count(metrics.unscored_images, 'test image')} is not a number.")
    for setting, limit in limits:
        if limit is None or setting == "max_auroc_drop":
            continue
        side, _, figure = setting.partition("_")  # as in min_recall
        value = getattr(metrics, figure)
        if value is None:
            found.append(f"evaluation.{setting} is set, but the test data cannot measure it.")
        elif (side == "min" and value < limit) or (side == "max" and value > limit):
            asked = f"you asked for {'at least' if side == 'min' else 'at most'} {limit:.1%} (evaluation.{setting})"
            found.append(f"{MEASURED[figure].format(value)}, and {asked}.")
    own, served, drop = metrics.image_auroc, metrics.served_image_auroc, limits.max_auroc_drop
    if own is not None and served is not None and drop is not None and own < served - drop:
        found.append(
            f"Image AUROC is {own:.1%}, and the served model's {served:.1%} (evaluation.max_auroc_drop is {drop:.1%})."
        )
    return found
