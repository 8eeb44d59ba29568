"""The rows of tables that grow while a line runs: those of `predict`, and when and by which model."""

import datetime

from ...base import text
from ..batch.tables import PLACE_COLUMNS, PREDICTION_COLUMNS, PREDICTIONS, REGION_COLUMNS, REGIONS, Scored

# Always all of them, since a new model or a restart may bring products, answers or places.
COLUMNS = {
    PREDICTIONS: (*PREDICTION_COLUMNS, "product", "answer", "time", "model", "note", *PLACE_COLUMNS),
    REGIONS: REGION_COLUMNS,
}
HEADERS = {table: text.csv_text([columns]).encode() for table, columns in COLUMNS.items()}


def lines(scored: Scored, model_id: str) -> dict[str, bytes]:
    """What one image adds to each table."""
    now = datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="milliseconds")
    row = [*scored.row, scored.product, scored.answer, now, model_id, scored.note, *scored.place]
    return {PREDICTIONS: text.csv_text([row]).encode(), REGIONS: text.csv_text(scored.regions).encode()}
