"""The reports' charts."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from offnorm.evaluation.metrics import MAX_FPR, Curve

GREY, BLUE, RED = "#9aa3ad", "#2a6fbb", "#d1452f"
CURVES = {
    "image_roc": ("Images: ROC", "good parts rejected", "bad parts found"),
    "image_pr": ("Images: precision", "bad parts found", "flagged parts that are bad"),
    "pixel_roc": ("Pixels: ROC", "sound pixels flagged", "defect pixels found"),
    "region_overlap": ("Defects: overlap", "sound pixels flagged", "of each defect covered"),
}


def panels(count: int, columns: int, height: float) -> tuple[Figure, list[Any]]:
    rows = math.ceil(count / columns)
    figure = Figure((10, height * rows), layout="constrained")
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def histogram(calibration: Sequence[float], labels: np.ndarray, scores: np.ndarray, threshold: float) -> Figure:
    figure, (panel,) = panels(1, 1, 3)
    # Anomalies score far above normal images, so the axis turns logarithmic past the threshold.
    knee = max(abs(threshold), 1.0)
    everything = np.arcsinh(np.concatenate([calibration, scores, [threshold]]) / knee)
    bins = knee * np.sinh(np.linspace(everything.min() - 0.05, everything.max() + 0.05, 60))
    for name, values, colour in (
        ("good, for setting the threshold", calibration, GREY),
        (f"good, tested ({np.sum(~labels):,})", scores[~labels], BLUE),
        (f"bad, tested ({np.sum(labels):,})", scores[labels], RED),
    ):
        if len(values):
            panel.hist(values, bins, color=colour, alpha=0.65, label=name)
    panel.axvline(threshold, color="black", linestyle="--", label=f"threshold {threshold:.2f}")
    if bins[-1] > 6 * knee:
        panel.set_xscale("asinh", linear_width=knee)
        ticks = [-2, -1, 0, *(step * 10**power for power in range(9) for step in (1, 2, 5))]
        ticks = [tick for tick in ticks if bins[0] < tick < bins[-1]]
        panel.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
        panel.minorticks_off()
    panel.set(xlabel="score: higher is more unusual", ylabel="images")
    panel.yaxis.get_major_locator().set_params(integer=True)
    panel.legend(frameon=False)
    return figure


def curves(found: Mapping[str, Curve]) -> Figure:
    figure, axes = panels(len(found), 4, 2.6)
    for panel, (name, curve) in zip(axes, found.items(), strict=True):
        title, across, up = CURVES[name]
        right = MAX_FPR if name == "region_overlap" else 1
        panel.plot(curve.x, curve.y, color=BLUE)
        panel.set(title=title, xlabel=across, ylabel=up, xlim=(-0.03 * right, right), ylim=(0, 1.03))
        for axis in (panel.xaxis, panel.yaxis):
            axis.set_major_formatter(PercentFormatter(1, decimals=0))
    return figure


def losses(log: Sequence[Mapping[str, Any]]) -> Figure:
    """One panel for each term, and one line for each stage, with fades in grey."""
    terms = [name for name in dict.fromkeys(key for record in log for key in record) if "/" in name]
    terms = [name for name in terms if name not in ("validation/count", "validation/deviation")]
    figure, axes = panels(len(terms), 3, 2.3)
    for panel, term in zip(axes, terms, strict=True):
        for stage, group in itertools.groupby((r for r in log if term in r), lambda record: record["stage"]):
            steps, values = zip(*((record["run_step"], record[term]) for record in group), strict=True)
            fade = stage.endswith("-fade")
            panel.plot(steps, values, color=GREY if fade else BLUE, marker="." if len(steps) < 6 else "", linewidth=1)
            if not fade:
                place = {"transform": panel.get_xaxis_transform(), "va": "top", "ha": "center", "rotation": 90}
                panel.text((steps[0] + steps[-1]) / 2, 0.99, stage, fontsize=7, color="#555", **place)
        panel.set_title(term, fontsize=10)
        panel.set_xlabel("step")
    return figure
