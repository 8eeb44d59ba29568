"""The tables that grow while a line runs. They have no version: a later release only adds columns at the end."""

import csv
import os
import stat
from collections.abc import Sequence

from ..base import files, text

FIRST_WIDTH = 6  # every table has had at least so many columns


def widen(path: str, columns: Sequence[str]) -> None:
    """Adds those of today's `columns` that the table lacks. A last line that is cut off stays so."""
    if not files.exists(path):
        return
    header = text.csv_text([columns]).encode()
    with open(path, encoding="utf-8-sig", errors="replace", newline="") as table:
        found = next(csv.reader([table.readline(len(header) * 2)]), [])
    if not (FIRST_WIDTH <= len(found) < len(columns) and found == list(columns[: len(found)])):
        return
    with files.writing(path, stat.S_IMODE(os.stat(path).st_mode)) as wide, open(path, "rb") as narrow:
        narrow.readline()
        wide.write(header)
        quotes = 0
        for line in narrow:
            quotes += line.count(b'"')
            ends_row = quotes % 2 == 0 and line.endswith(b"\n")
            wide.write(line.rstrip(b"\r\n") + b"," * (len(columns) - len(found)) + b"\n" if ends_row else line)
