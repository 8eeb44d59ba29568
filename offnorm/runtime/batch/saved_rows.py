"""The rows of an unfinished batch, saved in parts so that an interrupted one goes on where it stopped."""

import dataclasses
import json
from collections.abc import Mapping

from ...base import files
from .tables import Scored

FOLDER = ".parts"


@dataclasses.dataclass(frozen=True)
class SavedRow:
    """An image's result, and a key of all that it depends on."""

    key: str
    scored: Scored


@dataclasses.dataclass(frozen=True)
class Part:
    """One file of rows: those of the images from `start` on. Rows are found by their image's place in the batch."""

    out: str
    start: int

    @property
    def path(self) -> str:
        return files.join(self.out, FOLDER, f"rows-{self.start}.json")

    def load(self) -> dict[int, SavedRow]:
        """A file that is missing or damaged holds nothing, so that its images are scored again."""
        try:
            stored = json.loads(files.read(self.path))
            return {int(index): SavedRow(row["key"], Scored(**row["scored"])) for index, row in stored.items()}
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return {}

    def save(self, rows: Mapping[int, SavedRow]) -> None:
        files.write(self.path, json.dumps({index: dataclasses.asdict(row) for index, row in rows.items()}))


def remove_all(out: str) -> None:
    files.remove(files.join(out, FOLDER))
