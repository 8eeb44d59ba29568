"""The rows of tables that grow while a line runs: those of `predict`, and when and by which model."""

import datetime

from ...base import text
from ..batch.tables import PLACE_COLUMNS, PREDICTION_COLUMNS, PREDICTIONS, REGION_COLUMNS, REGIONS, Scored

# Always all of them, since a new model or a restart may bring products, answers, places or sizes.
COLUMNS = {
    PREDICTIONS: (*PREDICTION_COLUMNS, "product", "answer", "time", "model", "note", *PLACE_COLUMNS),
    REGIONS: (*REGION_COLUMNS, "length_mm", "area_mm2"),
}
HEADERS = {table: text.csv_text([columns]).encode() for table, columns in COLUMNS.items()}


def now() -> str:
    """In UTC, so that times sort as text."""
    return datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="milliseconds")


def lines(scored: Scored, model_id: str) -> dict[str, bytes]:
    """What one image adds to each table."""
    row = [*scored.row, scored.product, scored.answer, now(), model_id, scored.note, *scored.place]
    regions = [[*region, "", ""][: len(COLUMNS[REGIONS])] for region in scored.regions]
    return {PREDICTIONS: text.csv_text([row]).encode(), REGIONS: text.csv_text(regions).encode()}
