"""The rows of tables that grow while a line runs: those of `predict`, and when and by which model."""

import csv
import datetime
import os
import stat

from ...base import files, text
from ..batch.tables import PREDICTION_COLUMNS, PREDICTIONS, REGION_COLUMNS, REGIONS, Scored

# Always all of them, since a new model or a restart may bring products or answers.
COLUMNS = {PREDICTIONS: (*PREDICTION_COLUMNS, "product", "answer", "time", "model", "note"), REGIONS: REGION_COLUMNS}
HEADERS = {table: text.csv_text([columns]).encode() for table, columns in COLUMNS.items()}


def lines(scored: Scored, model_id: str) -> dict[str, bytes]:
    """What one image adds to each table."""
    now = datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="milliseconds")
    row = [*scored.row, scored.product, scored.answer, now, model_id, scored.note]
    return {PREDICTIONS: text.csv_text([row]).encode(), REGIONS: text.csv_text(scored.regions).encode()}


def widen(folder: str) -> None:
    """Adds the columns that a `predictions.csv` of an earlier release lacks. A last line that is cut off stays so."""
    path, columns = files.join(folder, PREDICTIONS), COLUMNS[PREDICTIONS]
    if not files.exists(path):
        return
    with open(path, encoding="utf-8-sig", errors="replace", newline="") as table:
        header = tuple(next(csv.reader([table.readline(len(HEADERS[PREDICTIONS]) * 2)]), ()))
    if not (len(PREDICTION_COLUMNS) <= len(header) < len(columns) and header == columns[: len(header)]):
        return
    with files.writing(path, stat.S_IMODE(os.stat(path).st_mode)) as wide, open(path, "rb") as narrow:
        narrow.readline()
        wide.write(HEADERS[PREDICTIONS])
        quotes = 0
        for line in narrow:
            quotes += line.count(b'"')
            ends_row = quotes % 2 == 0 and line.endswith(b"\n")
            wide.write(line.rstrip(b"\r\n") + b"," * (len(columns) - len(header)) + b"\n" if ends_row else line)
