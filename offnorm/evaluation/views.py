"""A small page for each kind of artifact, for notebooks."""

import csv
import io
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from offnorm.base import files
from offnorm.data import part_picture, records
from offnorm.evaluation import charts, pages, report
from offnorm.reconstructors.choices import Choices
from offnorm.reconstructors.stored import Description
from offnorm.runtime.batch import tables
from offnorm.runtime.images import reading
from offnorm.runtime.model import card
from offnorm.runtime.model.thresholds import Thresholds
from offnorm.scoring.distribution import Distribution


def _page(title: str, rows: Iterable[Sequence[Any]], pictures: Sequence[Any] = (), trained: str | None = None) -> str:
    return pages.render(
        "artifact.html", title=title, rows=list(rows), pictures=pictures, **report.training_section(trained)
    )


def examples(folder: str) -> str:
    if not records.Summary.is_in(folder):  # from another component than DataPrep
        return _page("Examples", ([name] for name in files.names(folder)))
    found = records.Examples(folder)
    firsts = (values for split in found.summary.counts for values in itertools.islice(found.values(split), 2))
    images = [values[records.IMAGE] for values in firsts if records.IMAGE in values]
    pictures = [reading.decode(image).preview(112) for image in images if isinstance(image, bytes)]
    pictures += filter(None, [part_picture.load(folder)])
    return _page(
        "Examples", [*found.summary.counts.items(), *([warning] for warning in found.summary.warnings)], pictures
    )


def choices(folder: str) -> str:
    """What Chooser settled, and why."""
    return _page("Choices", ([reason] for reason in Choices.load(folder).reasons))


def reconstructor(folder: str) -> str:
    found = Description.load(folder)
    rows = [("kind", found.kind), ("tile", f"{found.frame.tile} px"), ("folds", found.folds)]
    return _page("Reconstructor", rows, trained=folder)


def distribution(folder: str) -> str:
    found = Distribution.load(folder)
    rows: list[tuple[str, object]] = [
        ("images", found.fit.images),
        ("variance explained by position", f"{found.fit.alignment:.0%}"),
        ("statistics", "per position" if found.fit.per_position else "pooled"),
    ]
    if not found.fit.per_position:
        rows += [(f"mean error {channel}", f"{mean:.3g}") for channel, mean in enumerate(found.mean.ravel(), 1)]
        return _page("Error distribution", rows)
    figure, axes = charts.panels(found.mean.shape[-1], max(4, found.mean.shape[-1]), 2.2)
    for channel, panel in enumerate(axes):
        figure.colorbar(panel.imshow(found.mean[..., channel]))
        panel.set(title=f"mean error {channel + 1}", xticks=[], yticks=[])
    return _page("Error distribution", rows, [figure])


def thresholds(folder: str) -> str:
    found = Thresholds.load(folder)
    return _page(
        "Thresholds",
        [[found.describe()]],
        [charts.histogram(found.scores, np.zeros(0, bool), np.zeros(0), found.image)],
    )


def model(folder: str) -> str:
    serving = files.join(folder, "Format-Serving")
    if not card.Card.is_in(serving):
        return _page("Model", [[folder]])
    found = card.Card.load(serving)
    rows = [("id", found.id), ("kind", found.kind), ("map", "{} x {}".format(*found.frame.scene_map_size))]
    return _page("Model", [*rows, ("image threshold", f"{found.thresholds.image:.3f}")])


def evaluation(folder: str) -> str:
    return files.read(files.join(folder, report.FILE)).decode()


def scores(folder: str) -> str:
    header, *rows = csv.reader(io.StringIO(files.read(files.join(folder, tables.PREDICTIONS)).decode()))
    highest = sorted((row for row in rows if row[1]), key=lambda row: -float(row[1]))[:10]
    shown = [(path, f"{float(score):.2f}", f"{float(p):.2g}", flag) for path, score, p, flag, *_ in highest]
    return _page("Highest scores", [header[:4], *shown])


def slides(folder: str) -> str:
    """The first slide's report."""
    done = [
        files.join(folder, name) for name in files.names(folder) if files.exists(files.join(folder, name, report.FILE))
    ]
    return evaluation(done[0]) if done else _page("Slides", [["No slide could be scored."]])
