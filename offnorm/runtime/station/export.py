"""A result as other programs get it: as rows of CSV, and as a message."""

import datetime
from collections.abc import Iterable, Iterator
from typing import Any

from ...base import files, text
from ...base.errors import OffnormError
from . import record
from .parts import Result, View

PART_COLUMNS = ("id", "part", "time", "verdict", "rejected_by", "reason", "product", "ms")
VIEW_COLUMNS = ("camera", "score", "threshold", "model", "length_mm", "area_mm2", "model_ms", "frame", "image")
BY_CAMERA_COLUMNS = ("camera_verdict", "camera_reason")


def message(result: Result) -> dict[str, Any]:
    """`code` is what the PLC reads."""
    cameras = [_of_view(view) | {"regions": view.regions} for view in result.views]
    for camera in cameras:
        del camera["image"]  # which is written later
    return _of_part(result) | {"code": int(result.verdict), "cameras": cameras}


def csv_lines(results: Iterable[Result], by_camera: bool = False) -> Iterator[str]:
    """One row for each part, with the figures of the camera that decided; or one for each of its cameras."""
    columns = (*PART_COLUMNS, *VIEW_COLUMNS, *(BY_CAMERA_COLUMNS if by_camera else ()))
    yield text.csv_text([columns])
    for result in results:
        views = result.views if by_camera and result.views else [result.deciding]
        for view in views:
            own = _of_view(view) if view else {}
            cells = own | _of_part(result) | {"rejected_by": ", ".join(result.rejected_by)}
            cells |= {"camera_verdict": own.get("verdict"), "camera_reason": own.get("reason")}
            yield text.printable(text.csv_text([[cells.get(column) for column in columns]]))


def write_csv(out: str, target: str, since: str | None, by_camera: bool) -> int:
    """From the record in the folder `out`. Returns the number of rows. Only an earlier export is overwritten."""
    if files.exists(target) and not _is_export(target):
        raise OffnormError(f"--out {target} exists, and is not an export of a record. Name another file.")
    lines, rows = csv_lines(record.read(out, _in_utc(since) if since else ""), by_camera), -1
    with files.writing(target) as file:
        for line in lines:
            file.write(line.encode())
            rows += 1
    return rows


def _is_export(path: str) -> bool:
    if files.is_folder(path):
        return False
    with files.opened(path) as file:
        start = file.read(200)
    return not start or start.startswith(",".join(PART_COLUMNS).encode())


def _in_utc(typed: str) -> str:
    try:
        return record.time_text(datetime.datetime.fromisoformat(typed.strip().replace("Z", "+00:00")))
    except (ValueError, OverflowError, OSError) as error:
        raise OffnormError(f"--since {typed} is not a time. Write 2030-01-31, or 2030-01-31T14:00.") from error


def _of_part(result: Result) -> dict[str, Any]:
    named = {name: getattr(result, name) for name in ("id", "time", "rejected_by", "reason", "product", "ms")}
    return {"part": result.number, "verdict": result.verdict.words} | named


def _of_view(view: View) -> dict[str, Any]:
    names = ("camera", "reason", "score", "threshold", "model", "model_ms", "frame", "image")
    sizes = {name: view.longest.get(name) for name in ("length_mm", "area_mm2")}
    return {name: getattr(view, name) for name in names} | {"verdict": view.verdict.words} | sizes
