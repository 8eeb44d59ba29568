"""The three steps of one slide: plan its tiles, score a run of them, and finish. Each can run on any worker."""

import dataclasses
import json
import math

import numpy as np
import safetensors.numpy

from offnorm.base import files, plugins, progress
from offnorm.config.slides import SlideSettings
from offnorm.export.saved_model import batch
from offnorm.runtime.batch import overlays
from offnorm.runtime.model.card import Card
from offnorm.slides.outlining import agreement, density, hook, tiles, writing
from offnorm.slides.outlining.restaining import Stain
from offnorm.slides.outlining.results import OutlineRecipe, SlideResult
from offnorm.slides.outlining.tiles import Mosaic, Status
from offnorm.slides.reading import annotations, classes, opening, storage, tissue
from offnorm.slides.reading.grid import Grid

RUN_TILES = 256
PARTS = ".parts"
LAYERS = ("reconstruction.tiff", "error.tiff", "flags.tiff")
FILES = (
    "heatmap.tiff",
    "overlay.png",
    "regions.geojson",
    "tiles.csv",
    "metrics.json",
    "report.html",
    SlideResult.FILE,
    *LAYERS,
)


@dataclasses.dataclass(frozen=True)
class Task:
    """One slide's work. `key` changes with anything that its result depends on."""

    slide: str
    folder: str
    model: str
    settings: SlideSettings
    annotations: str | None
    key: str

    def part(self, name: str) -> str:
        """Kept until the slide is finished, so that a killed job goes on in the middle of a slide too."""
        return files.join(self.folder, PARTS, self.key, name)

    def grid(self, slide: opening.Slide) -> Grid:
        """Tiles of the size and the µm/px that the model was trained on."""
        frame = Card.load(self.model).frame
        trained_at = self.settings.model_mpp or frame.mpp
        zoom = trained_at / slide.require_mpp(self.settings.mpp, "mpp") if trained_at else 1.0
        return Grid(slide.width, slide.height, round(math.sqrt(math.prod(frame.typical))), zoom)

    def smallest_lesion(self, slide: opening.Slide) -> float:
        """Its width in full-resolution pixels; 0 if any counts."""
        width = self.settings.smallest_lesion
        return width / slide.require_mpp(self.settings.mpp, "mpp") if width else 0.0

    def lesions(self, slide: opening.Slide) -> classes.Selection | None:
        """The slide's annotations, if it has any."""
        if not self.annotations:
            return None
        names, origin = self.settings.classes, self.settings.annotation_origin
        return annotations.load(self.annotations, slide.bounds, "lesions", names, origin)


@dataclasses.dataclass(frozen=True)
class Run:
    """Up to RUN_TILES tiles of a slide, which are scored and saved together."""

    task: Task
    number: int
    total: int
    places: list[tuple[int, int]]


def plan(task: Task) -> list[Run]:
    """Find the tissue and its stain, and divide its tiles. There is at least one run, though it may be empty."""
    with opening.opened(task.slide) as slide:
        grid = task.grid(slide)
        # Bad annotations, or a missing scale, are refused now rather than after all the scoring.
        task.lesions(slide)
        task.smallest_lesion(slide)
        if not files.exists(task.part("tissue")):
            files.write(task.part("tissue"), safetensors.numpy.save({"mask": tissue.find(slide, grid)}))
        places = tissue.places(_tissue_mask(task), task.settings.min_tissue).tolist()
        if not files.exists(task.part("stain")):
            settings, stain = task.settings, Stain()
            if settings.stain_correction and settings.method == "scores":
                stain = tiles.stain_for(batch.shared_model(task.model), slide, grid, places, settings)
            files.write_json(task.part("stain"), stain)
    starts = range(0, max(1, len(places)), RUN_TILES)
    return [Run(task, number, len(starts), places[start : start + RUN_TILES]) for number, start in enumerate(starts)]


def _tissue_mask(task: Task) -> np.ndarray:
    return safetensors.numpy.load(files.read(task.part("tissue")))["mask"]


def _stain(task: Task) -> Stain:
    return Stain(*files.read_json(task.part("stain")))


def score(run: Run) -> None:
    """Score a run of tiles, unless it was saved earlier."""
    task, path = run.task, run.task.part(str(run.number))
    if not files.exists(path):
        with opening.opened(task.slide) as slide:
            model = batch.shared_model(task.model)
            found = tiles.score(model, slide, task.grid(slide), run.places, task.settings, _stain(task))
        files.write(path, safetensors.numpy.save(found))
    progress.advance(annotations.stem(task.slide), run.number + 1, run.total)


def finish(task: Task, runs: int) -> None:
    """From the saved runs to all of the slide's files but its report."""
    settings, card = task.settings, Card.load(task.model)
    parts = (safetensors.numpy.load(files.read(task.part(str(number)))) for number in range(runs))
    for name in (SlideResult.FILE, *FILES):  # first of all, the file that vouches for the others
        files.remove(files.join(task.folder, name))
    with opening.opened(task.slide) as slide:
        mosaic = Mosaic.of(task.grid(slide), settings.cells, _tissue_mask(task), parts)
        mpp, lesions = slide.mpp(settings.mpp), task.lesions(slide)
        levels = {settings.density, *(agreement.DENSITIES if lesions else ())}
        findings = density.find(mosaic, card.thresholds, settings, sorted(levels), task.smallest_lesion(slide))
        regions = findings.outline(settings.density, settings.margin * mosaic.grid.pitch)
        drawn = [(regions, overlays.FOUND)]
        if lesions:
            truth = lesions.shape()
            agreement.measure(mosaic, findings, truth, settings).save(task.folder)
            drawn.insert(0, (truth, overlays.TRUTH))
        detections = []
        if settings.hook:
            detections = hook.run(plugins.import_object(settings.hook, "hook"), slide, regions, mpp)
        picture = writing.overlay(slide, mosaic, findings.density * mosaic.tissue_cells(), drawn)
    writing.write_png(files.join(task.folder, "overlay.png"), picture)
    features = writing.geojson(regions, detections, mpp)
    files.write(files.join(task.folder, "regions.geojson"), json.dumps(features))
    files.write(files.join(task.folder, "tiles.csv"), writing.tile_table(mosaic, card.thresholds.image))
    _write_layers(task, mosaic, findings, mpp)
    SlideResult(
        key=task.key,
        slide=task.slide,
        slide_bytes=storage.size(task.slide),
        model_id=card.id,
        settings=OutlineRecipe.model_validate(settings),
        mpp=mpp,
        tile_pixels=mosaic.grid.pitch,
        origin=(slide.bounds.x, slide.bounds.y),
        counted_classes=lesions.tally().describe() if lesions else "",
        tiles=mosaic.count(Status.SCORED),
        blurred_tiles=mosaic.count(Status.BLURRED),
        unreadable_tiles=mosaic.count(Status.UNREADABLE),
        nan_tiles=mosaic.count(Status.NOT_A_NUMBER),
        regions=len(features["features"]) - len(detections),
        outlined_share=regions.area / max(findings.tissue.area, 1),
        stain_factors=_stain(task),
        stain_shift=findings.shift,
        is_mostly_abnormal=findings.is_mostly_abnormal,
        score=density.slide_score(mosaic, settings.tile_bandwidth) if mosaic.count(Status.SCORED) else None,
    ).save(task.folder)
    files.remove(files.join(task.folder, PARTS))


def _write_layers(task: Task, mosaic: Mosaic, findings: density.FlagDensity, mpp: float | None) -> None:
    shown = {"heatmap": (findings.density, "inferno")}
    if "flags" in task.settings.layers:
        shown["flags"] = (findings.flags.astype(np.float32), "inferno")
    if "error" in task.settings.layers:
        shown["error"] = (mosaic.tiles["error"] / mosaic.tiles["error"].max(initial=1e-12), "viridis")
    for name, (shares, colours) in shown.items():
        indices = writing.to_indices(shares, mosaic.tissue_cells())
        writing.write_pyramid(files.join(task.folder, f"{name}.tiff"), mosaic, indices, mpp, writing.ramp(colours))
    if "reconstruction" in task.settings.layers:
        writing.write_pyramid(
            files.join(task.folder, "reconstruction.tiff"), mosaic, mosaic.tiles["reconstruction"], mpp
        )
