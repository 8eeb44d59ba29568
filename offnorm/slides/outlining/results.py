"""What is known of one slide, its calibration against normal slides, and its report page."""

import io
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pydantic
from PIL import Image

from offnorm.base import files, text
from offnorm.migrations.stored import Stored
from offnorm.runtime.model import conformal

if TYPE_CHECKING:  # the report's libraries take seconds to import, and a review opens results without them
    from matplotlib.figure import Figure

    from offnorm.slides.outlining.agreement import OutlineMetrics

MOST_BLURRED = 0.1  # of a slide's tiles. Ordinary slides have a few, at bubbles, and are not flagged for them


class OutlineRecipe(pydantic.BaseModel):
    """How the outlines were made: the record of the slide settings at that time."""

    model_config = pydantic.ConfigDict(from_attributes=True, protected_namespaces=())

    method: str = "scores"
    smallest_lesion: float | None = None
    false_outline_rate: float = 0.05
    stain_correction: bool = True
    mpp: float | None = None
    model_mpp: float | None = None
    min_tissue: float = 0.25
    speck: float = 0.01
    bandwidth: float = 0.25
    tile_rate: float = 0.05
    shift: float = 1.0
    tile_bandwidth: float = 1.5
    density: float = 0.5
    margin: float = 0.0
    cells: int = 16
    layers: tuple[str, ...] = ()
    sharpness: float = 0.05
    hook: str | None = None
    normal_slides: str | None = None
    classes: tuple[str, ...] = ()
    annotation_origin: str = "auto"


class SlideResult(Stored):
    """Written after the slide's other files, so it marks the slide as finished."""

    FILE: ClassVar[str] = "slide.json"

    key: str  # of everything that the result depends on
    slide: str
    slide_bytes: int | None = None  # by which it is known again after a move
    model_id: str
    settings: OutlineRecipe
    mpp: float | None
    tile_pixels: float
    origin: tuple[int, int] = (0, 0)  # the (x, y) on OpenSlide's canvas from which all coordinates count
    counted_classes: str = ""  # in words; empty without annotations
    tiles: int = 0
    blurred_tiles: int = 0
    unreadable_tiles: int = 0
    nan_tiles: int = 0  # those whose score is not a number
    regions: int = 0
    outlined_share: float = 0.0
    stain_factors: tuple[float, float, float] = (1.0, 1.0, 1.0)  # the `Stain` with which it was scored
    stain_shift: float = 0.0  # taken off all scores before outlining, in deviations of normal tiles' scores
    is_mostly_abnormal: bool = False  # under every stain that was tried
    score: float | None = None  # null without tissue
    p_value: float | None = None
    is_anomaly: bool | None = None
    verdict: str = ""

    def calibrate(self, normal_scores: Sequence[float], rate: float) -> None:
        """Set the p-value and the verdict, given normal slides' scores and a false-alarm rate."""
        self._compare(normal_scores, rate)
        if self.uninspected and not self.is_anomaly:  # any of those tiles might have stood out
            self.p_value, self.is_anomaly = None, True
            self.verdict = f"The slide is flagged, since it was not wholly inspected: {self.uninspected}."
        elif self.caution and not self.is_anomaly:
            self.p_value, self.is_anomaly = None, True
            self.verdict = "The slide is flagged, since most of it is unlike the training tissue."
        elif self.blurred_tiles and self.is_anomaly is False:
            self.is_anomaly = None
            self.verdict = (
                f"The scored tissue looks normal. But {text.count(self.blurred_tiles, 'blurred tile')} "
                "had no score, so there is no verdict on the whole slide. Look at the hatched tissue."
            )

    @property
    def unscored(self) -> int:
        """How many tiles of tissue have no score."""
        return self.blurred_tiles + self.unreadable_tiles + self.nan_tiles

    @property
    def problem(self) -> str:
        """Why the result cannot be trusted; empty if it can."""
        if self.unreadable_tiles:
            return f"{text.count(self.unreadable_tiles, 'tile')} cannot be read, which tiles.csv lists"
        return f"the score of {text.count(self.nan_tiles, 'tile')} is not a number" if self.nan_tiles else ""

    @property
    def uninspected(self) -> str:
        """Why the slide cannot be called normal, whatever its score; empty if it can."""
        if self.problem:
            return self.problem
        found = self.tiles + self.blurred_tiles
        if self.blurred_tiles > MOST_BLURRED * found:
            return f"{self.blurred_tiles:,} of its {found:,} tiles are blurred; scan it again, or set sharpness=0"
        return "" if self.tiles else "no tissue was found"

    @property
    def caution(self) -> str:
        """What to know before trusting the outlines; empty if nothing."""
        if not self.is_mostly_abnormal:
            return ""
        return (
            "Most of this slide is unlike the training tissue, and its stain does not explain that. If the slide is "
            "normal, add slides like it to the training"
        )

    def _compare(self, normal_scores: Sequence[float], rate: float) -> None:
        count, needed = len(normal_scores), conformal.images_needed(rate)
        self.p_value = self.is_anomaly = None
        if self.score is None:
            self.verdict = "No tissue was found."
            return
        if count:
            self.p_value = conformal.p_value(sum(score >= self.score for score in normal_scores), count)
        if count < needed:
            self.verdict = (
                f"There is no verdict on the whole slide: a false-alarm rate of {100 * rate:g}% needs {needed} "
                f"normal slides (--set normal_slides=FOLDER), and there are {count}."
            )
        else:
            self.is_anomaly = self.score > conformal.conformal(np.array(normal_scores), rate)
            outcome = "stands out from" if self.is_anomaly else "is within the range of"
            self.verdict = f"The slide {outcome} {count} normal slides, at a false-alarm rate of {100 * rate:g}%."


def write_report(result: SlideResult, folder: str) -> None:
    """`report.html`, from the other files in the slide's folder."""
    from offnorm.evaluation import pages
    from offnorm.slides.outlining.agreement import OutlineMetrics

    agreement = OutlineMetrics.load(folder) if OutlineMetrics.is_in(folder) else None
    picture = Image.open(io.BytesIO(files.read(files.join(folder, "overlay.png"))))
    page = pages.render(
        "slide.html", result=result, overlay=picture, agreement=agreement, sweep=agreement and _sweep_chart(agreement)
    )
    files.write(files.join(folder, "report.html"), page)


def _sweep_chart(agreement: "OutlineMetrics") -> "Figure":
    from offnorm.evaluation import charts
    from offnorm.slides.outlining.agreement import MARGINS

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
