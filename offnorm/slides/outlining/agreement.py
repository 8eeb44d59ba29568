"""How well outlines agree with annotations."""

from typing import Literal

import numpy as np
import pydantic
import shapely

from offnorm.config.slides import SlideSettings
from offnorm.evaluation.metrics import Confusion
from offnorm.evaluation.results import MetricsFile
from offnorm.slides.outlining.density import FlagDensity
from offnorm.slides.outlining.tiles import Mosaic, Status
from offnorm.slides.reading import shapes

DENSITIES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
MARGINS = (0.0, 0.25, 0.5, 1.0)
TILES_AT_ONCE = 1024


class Point(pydantic.BaseModel):
    """The figures at one density and margin. They go by area, within the tissue that was scored."""

    density: float
    margin: float
    sensitivity: float | None
    specificity: float | None
    f1: float | None
    lesion_recall: float | None


class OutlineMetrics(MetricsFile, Point):
    """One slide's figures at the chosen density and margin, and a sweep over others."""

    kind: Literal["outlines"] = "outlines"
    lesions: int
    polygon_confusion: Confusion  # in full-resolution pixels
    pixel_confusion: Confusion  # the flags before any smoothing, in heatmap pixels
    sweep: list[Point]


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
    """Compare the outlines with `annotated`. `findings` must be traced at DENSITIES and at the chosen density."""
    truth = shapes.union([annotated.intersection(findings.tissue)])
    lesions = shapes.polygons_of(annotated)

    def at(density: float, margin: float) -> tuple[Point, Confusion]:
        predicted = findings.outline(density, margin * mosaic.grid.pitch)
        confusion = area_confusion(predicted, truth, findings.tissue)
        touched = [predicted.intersection(lesion).area > 0 for lesion in lesions]
        point = Point(
            density=density,
            margin=margin,
            sensitivity=confusion.recall,
            specificity=confusion.specificity,
            f1=confusion.f1,
            lesion_recall=float(np.mean(touched)) if lesions else None,
        )
        return point, confusion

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
    for start in range(0, len(counted), TILES_AT_ONCE):
        tile, down, across = np.nonzero(counted[start : start + TILES_AT_ONCE])
        rows, columns = mosaic.tiles["places"][start + tile].T
        x = (columns * mosaic.cells + across + 0.5) * mosaic.cell  # the cells' centres, at full resolution
        y = (rows * mosaic.cells + down + 0.5) * mosaic.cell
        total += Confusion.of(shapely.contains_xy(annotated, x, y), findings.flags[start + tile, down, across])
    return total
