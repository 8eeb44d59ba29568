"""`report.html`"""

import dataclasses
import io
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from offnorm.base import files, progress
from offnorm.data.records import Summary
from offnorm.engine import logs
from offnorm.evaluation import charts, drift, pages
from offnorm.evaluation.gallery import Gallery
from offnorm.evaluation.metrics import Curve
from offnorm.evaluation.results import Metrics
from offnorm.reconstructors.choices import Choices
from offnorm.reconstructors.stored import Description
from offnorm.runtime.card import Card

FILE = "report.html"


@dataclasses.dataclass
class Background:
    """What the report says beside the scores. A bare model has none of it but the test data's."""

    training: Summary | None = None
    checks: list[str] | None = None
    reconstructor: str | None = None  # its folder
    test: Summary | None = None
    drift: str = ""

    def add_test_data(self, summary: Summary, card: Card, normal_properties: list[dict[str, float]]) -> None:
        self.test = summary
        self.drift = drift.describe(card.properties, normal_properties, "The normal test images")
        if self.drift:
            progress.warn(self.drift)


def training_section(reconstructor: str | None) -> dict[str, Any]:
    """Loss curves, the last stages' reconstructions and the suspect images, for `training.html`."""
    if reconstructor is None:
        return {"losses": None, "samples": {}, "suspects": [], "choices": None, "parameters": ""}
    log = logs.read_log(reconstructor)
    samples = {}
    for stage in dict.fromkeys(record["stage"] for record in log):
        path = files.join(reconstructor, logs.SAMPLES, f"{stage}.png")
        if files.exists(path):
            sheet = Image.open(io.BytesIO(files.read(path)))
            samples[stage] = sheet.resize((sheet.width * 240 // sheet.height, 240), Image.Resampling.NEAREST)
    parameters = files.join(reconstructor, "parameters.txt")
    return {
        "losses": charts.losses(log) if log else None,
        "samples": dict(list(samples.items())[-3:]),
        "suspects": Description.load(reconstructor).suspects,
        "choices": Choices.load(reconstructor) if Choices.is_in(reconstructor) else None,
        "parameters": files.read(parameters).decode() if files.exists(parameters) else "",
    }


def render(
    card: Card,
    metrics: Metrics,
    labels: np.ndarray,
    scores: np.ndarray,
    curves: Mapping[str, Curve],
    gallery: Gallery,
    background: Background,
) -> str:
    return pages.render(
        "report.html",
        card=card,
        metrics=metrics,
        histogram=charts.histogram(card.thresholds.scores, labels, scores, card.thresholds.image),
        curves=charts.curves(curves) if curves else None,
        gallery=gallery,
        background=background,
        **training_section(background.reconstructor),
    )
