"""Waiting out a locked file, a full disk or a lost share."""

import contextlib
import sqlite3
from collections.abc import Iterator

from ...base import progress


class Trouble:
    """Says so once, and once more when it is over. `reason` is empty while all is well."""

    def __init__(self) -> None:
        self.reason = ""

    @contextlib.contextmanager
    def waited_out(self) -> Iterator[None]:
        """For work that is safe to try again."""
        try:
            yield
        except (OSError, sqlite3.DatabaseError) as error:
            is_ledger = isinstance(error, sqlite3.DatabaseError)
            if not self.reason:
                progress.warn(
                    f"Waiting, since {'the ledger' if is_ledger else 'a file or folder'} cannot be used: {error}."
                )
            self.reason = str(error)
        else:
            if self.reason:
                progress.say("Going on.")
            self.reason = ""
