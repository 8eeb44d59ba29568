"""On Windows an open file cannot be renamed or deleted, by this program or by another, unless its opener allows it."""

import contextlib
import os
import sys
import time

PAUSES_S = (0.01, 0.03, 0.1, 0.3, 0.6)
_SHARE_READ_WRITE_DELETE = 7

if sys.platform == "win32":
    import _winapi
    import msvcrt

    def open_to_read(path: str, flags: int) -> int:
        """An opener for `open`. Meanwhile a camera may rename or delete the file, which Python's own forbids."""
        try:
            handle = _winapi.CreateFile(
                path,
                _winapi.GENERIC_READ,
                _SHARE_READ_WRITE_DELETE,
                _winapi.NULL,
                _winapi.OPEN_EXISTING,
                0,
                _winapi.NULL,
            )
        except OSError as error:
            error.filename = path
            raise
        return msvcrt.open_osfhandle(handle, flags)


def replace(source: str, target: str) -> None:
    """`os.replace`, waiting for a virus scanner or an indexer, which opens each new file for a moment."""
    for pause in PAUSES_S:
        with contextlib.suppress(PermissionError):
            os.replace(source, target)
            return
        time.sleep(pause)
    os.replace(source, target)
