"""What the paths on the command line stand for: images, slides, and the results of earlier commands."""

import csv
import dataclasses
import functools
import io
import math
import posixpath
from collections.abc import Sequence
from typing import NamedTuple

from offnorm.base import files, limits, text
from offnorm.base.errors import OffnormError, UnreadableError
from offnorm.runtime.batch import batch_job, tables
from offnorm.runtime.images import discovery
from offnorm.slides.reading import finding, opening

SLIDE_FILE = "slide.json"


@dataclasses.dataclass
class Sources:
    """All paths are absolute."""

    images: list[str] = dataclasses.field(default_factory=list)  # in the order in which to score them
    slides: list[str] = dataclasses.field(default_factory=list)  # still to be outlined
    outlined: list[str] = dataclasses.field(default_factory=list)  # folders that each hold a slide's results
    errors: list[tuple[str, str]] = dataclasses.field(default_factory=list)  # each path and reason in earlier results
    rejected: dict[str, str] = dataclasses.field(default_factory=dict)  # those that are their path's last row

    @functools.cached_property
    def folder_names(self) -> dict[str, str]:
        """For each image's folder, its path without the parents that all of them share."""
        parts = {folder: folder.split("/") for folder in set(map(posixpath.dirname, self.images))}
        depth = min(map(len, parts.values()), default=1) - 1
        start = next((level for level in range(depth) if len({own[level] for own in parts.values()}) > 1), depth)
        return {folder: "/".join(own[start:]) for folder, own in parts.items()}

    def describe(self) -> str:
        """Such as `120 images and 2 slides`."""
        counts = {"image": len(self.images), "slide": len(self.slides) + len(self.outlined)}
        return " and ".join(text.count(number, noun) for noun, number in counts.items() if number) or "no images"


def find(paths: Sequence[str], judged: Sequence[str] = ()) -> Sources:
    """Each path is an image, a slide, a manifest, a folder of those, or a folder of results.

    One that has held any of the images `judged` may be empty or gone by now, as the review has copies of those.
    """
    found, loose = Sources(), []
    for given in paths:
        path = files.absolute(given)
        was_judged = any(f"{one}/".startswith(f"{path.rstrip('/')}/") for one in judged)
        if not files.exists(path):
            if was_judged:
                continue
            raise OffnormError(f"{given} does not exist. Name images, slides, or a folder of them or of their results.")
        table = path if posixpath.basename(path) == tables.PREDICTIONS else files.join(path, tables.PREDICTIONS)
        outlined = slide_results(path)
        found.outlined += outlined
        found.errors += _failed_slides(path) if outlined else []
        if files.exists(table):
            rows = _rows(table)
            last = {row.path: row for row in rows}
            loose += sorted((path for path in last if not path.endswith("/")), key=lambda path: -last[path].score)
            found.errors += [(row.path, row.error) for row in rows if row.error]
            found.rejected |= {row.path: row.error for row in last.values() if row.error}
        elif not outlined:
            slides, others = _files_in(path)
            if not slides and not others and not was_judged:
                raise OffnormError(f"{given} holds no images, slides or results. Name a folder that does.")
            found.slides += slides
            loose += others
    for path in dict.fromkeys(loose):
        (found.slides if _is_slide(path) else found.images).append(path)
    found.slides = opening.one_per_slide(list(dict.fromkeys(found.slides)))
    found.outlined = list(dict.fromkeys(found.outlined))
    return found


def slide_results(folder: str) -> list[str]:
    """The folder, or those in it, that each hold one slide's."""
    inside = [files.join(folder, name) for name in files.names(folder)] if files.is_folder(folder) else []
    candidates = [folder, *(path for path in inside if discovery.suffix(path) not in discovery.IMAGE_SUFFIXES)]
    return [path for path in candidates if files.exists(files.join(path, SLIDE_FILE))]


def _failed_slides(folder: str) -> list[tuple[str, str]]:
    """Each path and reason. Such a slide has no results, and must not pass for one in which nothing was found."""
    from offnorm.slides.outlining import table  # slow to import, and most reviews have no slide

    return list(table.failures_in(folder).items())


def _is_slide(path: str) -> bool:
    return discovery.is_slide(path) or (discovery.suffix(path) in (".tif", ".tiff") and opening.is_pyramid(path))


def _files_in(path: str) -> tuple[list[str], list[str]]:
    """A folder with a slide in it gives the slides that `offnorm slide` finds there, and any other path its files."""
    if not files.is_folder(path):
        return [], [files.absolute(listed) for listed in batch_job.expand([path])]
    inside = discovery.visible_files(path)
    if any(map(_is_slide, inside)):
        return finding.slides_among(inside), []
    return [], list(filter(discovery.is_image, inside))


class _Row(NamedTuple):
    path: str
    score: float
    error: str


def _rows(table: str) -> list[_Row]:
    """Those of a `predictions.csv`. A row without a score may be the half-written last one."""
    try:
        rows = list(csv.DictReader(io.StringIO(text.read_text(table, limits.MANIFEST_BYTES), newline="")))
        whole = [row for row in rows if row["score"] is not None]
        found = [_Row(row["path"], float(row["score"] or -math.inf), row.get("error") or "") for row in whole]
    except (UnreadableError, csv.Error, KeyError, ValueError) as error:
        raise OffnormError(f"{table} is not as offnorm wrote it. Name the images' own folder instead.") from error
    folder = posixpath.dirname(table)
    # A relative path counts from the table's folder, or from wherever `predict` was run.
    bases = [folder, files.absolute("."), *parents(folder)]
    return [row._replace(path=_located(row.path, bases)) for row in found]


def parents(path: str) -> list[str]:
    """The folders above it, nearest first."""
    parent = posixpath.dirname(path)
    return [] if parent == path or parent.endswith(":") else [parent, *parents(parent)]


def _located(path: str, bases: Sequence[str]) -> str:
    if files.is_remote(path) or posixpath.isabs(path):
        return path
    places = [files.absolute(files.join(base, path)) for base in bases]
    return next(filter(files.exists, places), places[1])
