"""`report.html`"""

import dataclasses
import datetime
import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from offnorm.base import files, machine, progress
from offnorm.data import part_picture
from offnorm.data.records import Summary
from offnorm.engine import logs
from offnorm.evaluation import charts, mistakes, pages
from offnorm.evaluation.gallery import SIDE, Gallery
from offnorm.evaluation.metrics import Curve, rate_interval
from offnorm.evaluation.mistakes import Tested
from offnorm.evaluation.results import Metrics
from offnorm.export.saved_model.model import Model
from offnorm.reconstructors.choices import Choices
from offnorm.reconstructors.stored import Description, suspect_file
from offnorm.runtime.batch import overlays
from offnorm.runtime.images import reading
from offnorm.runtime.model import drift
from offnorm.runtime.model.card import Card, Seen
from offnorm.runtime.model.thresholds import Thresholds

FILE = "report.html"
# By the names in `Metrics.figures`. Misses and false alarms are given once, at the top.
MEANINGS = {
    "image AUROC": "How often a bad part scores higher than a good one, whatever the threshold. 50% is guessing.",
    "image AP": "The share of flagged parts that are really bad, averaged over all thresholds.",
    "pixel AUROC": "How often a pixel in a defect is hotter on the map than a sound pixel.",
    "pixel AP": "The share of flagged pixels that really lie in a defect, averaged over all thresholds.",
    "AUPRO": "How much of each defect the map covers, with small defects counting as much as large ones.",
    "F1": "Misses and false alarms at this threshold in one figure. It is 100% with none of either.",
}


@dataclasses.dataclass
class Background:
    """What the report says beside the scores. A bare model has none of it but the test data's."""

    training: Summary | None = None
    checks: list[str] | None = None
    reconstructor: str | None = None  # its folder
    test: Summary | None = None
    drift: str = ""
    data: str = ""  # where the test images came from
    limits: Sequence[str] = ()  # those that were checked
    seconds: float | None = None  # for one image

    def add_test_data(self, summary: Summary, card: Card, normal_properties: list[dict[str, float]]) -> None:
        self.test = summary
        self.drift = drift.describe(card.properties, normal_properties, "The normal test images")
        if self.drift:
            progress.warn(self.drift)


@dataclasses.dataclass(frozen=True)
class Suspect:
    """A training image that may not be normal. Only the first few have pictures."""

    path: str
    pictures: Sequence[Image.Image]


def _suspects(reconstructor: str, model: Model | None) -> list[Suspect]:
    """With a model, each has its heatmap too."""
    found = []
    for rank, path in enumerate(Description.load(reconstructor).suspects):
        file, pictures = suspect_file(reconstructor, rank), []
        if files.exists(file):
            pictures.append(reading.read(file).preview(SIDE))
        if pictures and model and (result := model.predict(file)[0]).anomaly_map is not None:
            threshold = model.card.thresholds.of(result.product).pixel
            pictures.append(overlays.draw(pictures[0], result.anomaly_map, threshold))
        found.append(Suspect(path, pictures))
    return found


def training_section(reconstructor: str | None, model: Model | None = None) -> dict[str, Any]:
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
        "suspects": _suspects(reconstructor, model),
        "choices": Choices.load(reconstructor) if Choices.is_in(reconstructor) else None,
        "parameters": files.read(parameters).decode() if files.exists(parameters) else "",
    }


def _histograms(images: Sequence[Tested], thresholds: Thresholds) -> dict[str, Figure]:
    """One for each product, under its name."""
    figures = {}
    for product, own in (thresholds.products or {"": thresholds}).items():
        shown = [image for image in images if image.product == (product or None)]
        labels, scores = np.array([one.anomalous for one in shown], bool), np.array([one.score for one in shown])
        figures[product] = charts.histogram(own.scores, labels, scores, own.image)
    return figures


def render(
    model: Model,
    metrics: Metrics,
    images: Sequence[Tested],
    curves: Mapping[str, Curve],
    gallery: Gallery,
    background: Background,
) -> str:
    thresholds = model.card.thresholds
    return pages.render(
        "report.html",
        card=model.card,
        metrics=metrics,
        made=model.card.made and datetime.datetime.fromisoformat(model.card.made),
        made_from=len(Seen.by(model.folder)),
        date=datetime.datetime.now(datetime.timezone.utc),
        not_counted=metrics.unscored_images + (len(background.test.skipped) if background.test else 0),
        rate_interval=rate_interval,
        figures={name: value for name, value in metrics.figures().items() if name in MEANINGS},
        cores=machine.cores(),
        total=mistakes.Mistakes.of(images),
        excess=mistakes.excess_explained(images, thresholds),
        settings=mistakes.by_threshold(images, thresholds),
        kinds=mistakes.by_field([image for image in images if image.anomalous], "kind"),
        products=mistakes.by_field(images, "product"),
        meanings=MEANINGS,
        histograms=_histograms(images, thresholds),
        curves=charts.curves(curves) if curves else None,
        gallery=gallery,
        background=background,
        part=part_picture.load(background.reconstructor) if background.reconstructor else None,
        **training_section(background.reconstructor, model),
    )
