"""What is known of one slide, its calibration against normal slides, and its report page."""

import io
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from offnorm.base import files
from offnorm.base.stored import Stored
from offnorm.config.slides import SlideSettings
from offnorm.evaluation import charts, pages
from offnorm.outlining.agreement import MARGINS, OutlineMetrics
from offnorm.runtime import thresholds


class SlideResult(Stored):
    """Written after the slide's other files, so it marks the slide as finished."""

    FILE: ClassVar[str] = "slide.json"

    key: str  # of everything that the result depends on
    slide: str
    model_id: str
    settings: SlideSettings
    mpp: float | None
    tile_pixels: float
    tiles: int = 0
    blurred_tiles: int = 0
    unreadable_tiles: int = 0
    regions: int = 0
    outlined_share: float = 0.0
    score: float | None = None  # null without tissue
    p_value: float | None = None
    is_anomaly: bool | None = None
    verdict: str = ""

    def calibrate(self, normal_scores: Sequence[float], rate: float) -> None:
        count, needed = len(normal_scores), thresholds.images_needed(rate)
        self.p_value = self.is_anomaly = None
        if self.score is None:
            self.verdict = "No tissue was found."
            return
        if count:
            self.p_value = thresholds.p_value(sum(score >= self.score for score in normal_scores), count)
        if count < needed:
            self.verdict = (
                f"There is no verdict on the whole slide: a false-alarm rate of {100 * rate:g}% needs {needed} "
                f"normal slides (--set normal_slides=FOLDER), and there are {count}."
            )
        else:
            self.is_anomaly = self.score > thresholds.conformal(np.array(normal_scores), rate)
            outcome = "stands out from" if self.is_anomaly else "is within the range of"
            self.verdict = f"The slide {outcome} {count} normal slides, at a false-alarm rate of {100 * rate:g}%."


def write_report(result: SlideResult, folder: str) -> None:
    agreement = OutlineMetrics.load(folder) if OutlineMetrics.is_in(folder) else None
    picture = Image.open(io.BytesIO(files.read(files.join(folder, "overlay.png"))))
    page = pages.render(
        "slide.html", result=result, overlay=picture, agreement=agreement, sweep=agreement and _sweep_chart(agreement)
    )
    files.write(files.join(folder, "report.html"), page)


def _sweep_chart(agreement: OutlineMetrics) -> Figure:
    figure, axes = charts.panels(4, 4, 2.7)
    for panel, name in zip(axes, ("f1", "sensitivity", "specificity", "lesion_recall"), strict=True):
        for margin in MARGINS:
            points = [point for point in agreement.sweep if point.margin == margin]
            panel.plot(
                [point.density for point in points],
                np.array([getattr(point, name) for point in points], float),
                label=f"{margin:g}",
            )
        panel.axvline(agreement.density, color="black", linestyle="--", linewidth=1)
        panel.set(title=name.replace("_", " ").replace("f1", "F1"), xlabel="density", ylim=(0, 1.03))
    figure.legend(
        *axes[0].get_legend_handles_labels(), title="margin, tiles", loc="outside right center", frameon=False
    )
    return figure
