"""What `watch` takes from the camera's folder."""

import dataclasses
import os
import posixpath
import re
import sys
from typing import NamedTuple

from ...base import access, digests

VANISHED = "it vanished before it was read"
OVERWRITTEN = "it was overwritten before it was read"
EVENTS_LOST = "the system dropped file events, so frames may have come and gone unseen"
AT_ONCE_S = 0.25
# A serial number or a time in a name, but not the 2 of `cam2`.
SERIAL = re.compile(r"\d{3,}|(?<![A-Za-z\d])\d+")


class Stamp(NamedTuple):
    """A file's size and times. A writer can set `changed` back, but not `touched`, which the system keeps."""

    size: int
    changed: int
    touched: int | None = None  # None where the ledger does not know it

    @classmethod
    def of(cls, path: str) -> "Stamp | None":
        """None if the file is out of reach."""
        try:
            found = os.stat(path)
        except OSError:
            return None
        return cls(found.st_size, found.st_mtime_ns, found.st_ctime_ns)


@dataclasses.dataclass(frozen=True)
class Frame:
    """A file as it was at one moment, without its bytes. Some frames have none, and only bring news of the file."""

    name: str  # below the folder
    stamp: Stamp | None = None
    digest: str = ""  # of the bytes
    has_bytes: bool = False
    problem: str = ""  # why it could not be read
    missed: int = 0  # how many earlier frames of this name were overwritten unread
    is_written: bool = False  # whether the camera is known to have written it, and not just touched or moved it
    is_finished: bool = False  # whether its writer is known to have closed it, or to have moved it into place
    former_name: str = ""
    mode: int = access.PRIVATE  # the widest for a copy


@dataclasses.dataclass(frozen=True, slots=True)
class Seen:
    """A file when it was last read. One that is no image, or could not be read, has no digest."""

    stamp: Stamp | None
    digest: str = ""
    inode: int | None = None
    is_open: bool = False  # as far as events have told
    is_finished: bool = False  # likewise
    is_restamped: bool = False  # whether only its time was new
    is_single: bool = False  # whether it was one frame, however often it was closed


def is_numbered(name: str) -> bool:
    """A camera that numbers its files is unlikely to write this name again soon."""
    return SERIAL.search(posixpath.basename(name)) is not None


def was_made_at_once(found: os.stat_result) -> bool:
    """Until a new file is read, its time of access is that of its making."""
    return 0 <= found.st_mtime - found.st_atime < AT_ONCE_S


def was_touched(found: os.stat_result) -> bool:
    """A touch sets the time of access too. On Linux a write does not."""
    return sys.platform == "linux" and found.st_atime_ns == found.st_mtime_ns


def digest_of(data: bytes) -> str:
    return digests.key_of(data, length=32)
