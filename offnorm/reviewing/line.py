"""The serving folder to which a review releases its models."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from offnorm.base import progress
from offnorm.base.errors import OffnormError
from offnorm.runtime.datasets.entries import Entry
from offnorm.runtime.model import card

if TYPE_CHECKING:
    from offnorm.updating.releasing import Gate


@contextlib.contextmanager
def umask(mask: int) -> Iterator[int]:
    """Yields the mask that was in force before."""
    before = os.umask(mask)
    try:
        yield before
    finally:
        os.umask(before)


@dataclasses.dataclass
class Line:
    """`mask` is the user's own umask, since the line may run as another user."""

    gate: "Gate"
    mask: int
    result: str = ""  # of the last release, in words

    def served(self) -> str | None:
        """The id of the newest version."""
        try:
            return card.served_id(self.gate.serving_dir)
        except (OffnormError, OSError):  # a release says what is wrong with the folder
            return None

    def release(self, model: str, entries: Sequence[Entry]) -> None:
        self.result = ""
        progress.advance("testing the model for the line", 0, 0)
        with umask(self.mask):  # what a verdict writes meanwhile is private by its own mode
            self.result = self.gate.release(model, entries).describe()
        progress.say(self.result)
