"""`slides.csv`, which has a row for every slide that was ever scored into a folder."""

import csv
import io
import itertools
import posixpath
from collections.abc import Mapping, Sequence

from offnorm.base import files, limits, text
from offnorm.base.errors import OffnormError, UnreadableError
from offnorm.slides.outlining.results import SlideResult
from offnorm.slides.reading import annotations, storage

FILE = "slides.csv"
NORMAL = "normal-slides"
COLUMNS = (
    "slide",
    "score",
    "p_value",
    "is_anomaly",
    "regions",
    "outlined_share",
    "error",
    "unscored_tiles",
    "folder",
    "model_id",
)


def results_in(out: str) -> dict[str, SlideResult]:
    """By the name of each one's folder."""
    names = files.names(out) if files.is_folder(out) else []
    return {name: SlideResult.load(files.join(out, name)) for name in names if SlideResult.is_in(files.join(out, name))}


def folder_names(slides: Sequence[str], out: str | None = None) -> list[str]:
    """Each slide's stem, numbered where another slide has it. A slide with a result in `out` keeps its folder."""
    earlier = results_in(out) if out else {}
    own = {result.slide: name for name, result in earlier.items()}
    taken = {NORMAL, FILE, *(name.lower() for name in earlier)}
    for slide in slides:
        if slide in own:
            continue
        if moved := [name for name, result in earlier.items() if _has_moved(result, slide)]:
            own[slide] = moved[0]
            del earlier[moved[0]]
        else:
            stem = annotations.stem(slide).lstrip(".") or "slide"
            candidates = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
            own[slide] = next(name for name in candidates if name.lower() not in taken)
            taken.add(own[slide].lower())
    return [own[slide] for slide in slides]


def _has_moved(result: SlideResult, to: str) -> bool:
    """Whether the result's slide is gone, and one of its name and size is at that path."""
    if posixpath.basename(result.slide) != posixpath.basename(to) or files.exists(result.slide):
        return False
    return files.exists(to) and result.slide_bytes in (None, storage.size(to))


def failures_in(out: str) -> dict[str, str]:
    """The reason, by the path of each slide that has no result."""
    return {row["slide"]: row["error"] for row in _rows(out) if row["error"] and not row["regions"]}


def update(out: str, failures: Mapping[str, str]) -> None:
    """`failures` has the reason for each slide of this job, which is empty if it has a result. Other rows stay."""
    rows: dict[str, Sequence[object]] = {}
    for folder, result in results_in(out).items():
        verdict = "" if result.is_anomaly is None else str(result.is_anomaly).lower()
        figures = (result.score, result.p_value, verdict, result.regions, result.outlined_share)
        rows[text.printable(result.slide)] = (*figures, result.uninspected, result.unscored, folder, result.model_id)
    reasons = failures_in(out) | {text.printable(slide): reason for slide, reason in failures.items()}
    rows |= {slide: ("", "", "true", "", "", reason, "", "", "") for slide, reason in reasons.items() if reason}
    order = dict.fromkeys([*(row["slide"] for row in _rows(out)), *reasons, *rows])
    lines = [(slide, *rows[slide]) for slide in order if slide in rows]
    files.write(files.join(out, FILE), text.csv_text([COLUMNS, *lines]))


def _rows(out: str) -> list[dict[str, str]]:
    path = files.join(out, FILE)
    if not files.exists(path):
        return []
    try:
        rows = csv.DictReader(io.StringIO(text.read_text(path, limits.MANIFEST_BYTES), newline=""))
        return [{name: row[name] for name in ("slide", "regions", "error")} for row in rows]
    except (UnreadableError, csv.Error, KeyError) as error:
        raise OffnormError(
            f"{path} is not as offnorm wrote it. Move it away, and run `offnorm slide` again."
        ) from error
