"""What an evaluation finds, as stored in `metrics.json`, and whether that earns a blessing."""

from typing import ClassVar

from offnorm.base.stored import Stored
from offnorm.config.scoring import EvaluationSettings
from offnorm.evaluation.metrics import Confusion


class Metrics(Stored):
    """A figure is null where the data cannot give it."""

    FILE: ClassVar[str] = "metrics.json"

    model_id: str = ""
    data_digest: str = ""
    normal_images: int = 0
    anomalous_images: int = 0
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
        if not self.figures():
            return "There were no test images, so nothing was measured."
        figures = ", ".join(f"{name} {value:.1%}" for name, value in self.figures().items())
        return f"On {self.normal_images:,} normal and {self.anomalous_images:,} anomalous images: {figures}."


def objections(metrics: Metrics, limits: EvaluationSettings) -> list[str]:
    """Why the model is not blessed. A limit that the data cannot check is an objection too."""
    found = []
    for setting, limit in limits:
        if limit is None or setting == "max_auroc_drop":
            continue
        value = getattr(metrics, setting[4:])
        if value is None:
            found.append(f"evaluation.{setting} is set, but the test data cannot measure it.")
        elif value < limit if setting.startswith("min") else value > limit:
            found.append(f"evaluation.{setting} is {limit:.1%}, and the model has {value:.1%}.")
    own, served, drop = metrics.image_auroc, metrics.served_image_auroc, limits.max_auroc_drop
    if own is not None and served is not None and drop is not None and own < served - drop:
        found.append(
            f"Image AUROC is {own:.1%}, and the served model's {served:.1%} (evaluation.max_auroc_drop is {drop:.1%})."
        )
    return found
