"""How well outlines agree with annotations."""

from typing import ClassVar

import numpy as np
import pydantic
import shapely

from offnorm.base.stored import Stored
from offnorm.config.slides import SlideSettings
from offnorm.evaluation.metrics import Confusion
from offnorm.outlining.density import FlagDensity
from offnorm.outlining.tiles import Mosaic, Status
from offnorm.slides import shapes

DENSITIES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
MARGINS = (0.0, 0.25, 0.5, 1.0)


class Point(pydantic.BaseModel):
    """By area, within the tissue."""

    density: float
    margin: float
    sensitivity: float | None
    specificity: float | None
    f1: float | None
    lesion_recall: float | None


class OutlineMetrics(Stored, Point):
    FILE: ClassVar[str] = "metrics.json"

    lesions: int
    polygon_confusion: Confusion  # in full-resolution pixels
    pixel_confusion: Confusion  # the flags before any smoothing, in heatmap pixels
    sweep: list[Point]


Agreement = OutlineMetrics  # its name in release 0.1.0


def area_confusion(predicted: shapely.Geometry, truth: shapely.Geometry, tissue: shapely.Geometry) -> Confusion:
    """`predicted` and `truth` lie within the tissue."""
    both = predicted.intersection(truth).area
    return Confusion(
        true_positives=both,
        false_positives=max(0, predicted.area - both),
        false_negatives=max(0, truth.area - both),
        true_negatives=max(0, tissue.area - predicted.area - truth.area + both),
    )


def measure(
    mosaic: Mosaic, findings: FlagDensity, annotated: shapely.Geometry, settings: SlideSettings
) -> OutlineMetrics:
    truth, lesions = shapes.union([annotated.intersection(findings.tissue)]), shapes.polygons_of(annotated)

    def at(density: float, margin: float) -> tuple[Point, Confusion]:
        predicted = findings.outline(density, margin * mosaic.grid.pitch)
        confusion = area_confusion(predicted, truth, findings.tissue)
        found = float(np.mean([predicted.intersection(lesion).area > 0 for lesion in lesions])) if lesions else None
        figures = {"sensitivity": confusion.recall, "specificity": confusion.specificity, "f1": confusion.f1}
        return Point(density=density, margin=margin, lesion_recall=found, **figures), confusion

    chosen, confusion = at(settings.density, settings.margin)
    return OutlineMetrics(
        **chosen.model_dump(),
        lesions=len(lesions),
        polygon_confusion=confusion,
        pixel_confusion=_pixel_confusion(mosaic, findings, annotated),
        sweep=[at(density, margin)[0] for density in DENSITIES for margin in MARGINS],
    )


def _pixel_confusion(mosaic: Mosaic, findings: FlagDensity, annotated: shapely.Geometry) -> Confusion:
    shapely.prepare(annotated)
    counted = mosaic.tissue_cells() & (mosaic.tiles["status"] == Status.SCORED)[:, None, None]
    total = Confusion()
    for start in range(0, len(counted), 1024):
        tile, down, across = np.nonzero(counted[start : start + 1024])
        y, x = (mosaic.tiles["places"][start + tile].T * mosaic.cells + [down, across] + 0.5) * mosaic.cell
        total += Confusion.of(shapely.contains_xy(annotated, x, y), findings.flags[start + tile, down, across])
    return total
