"""Output folders: one writer at a time, and never at the cost of a file that is not ours."""

import contextlib
import os
from collections.abc import Iterable, Iterator

import filelock

from . import files, text
from .errors import OffnormError

# A folder with this file was written by offnorm, and its pictures are results, not data.
OUTPUT_MARK = ".offnorm"
# In a folder that also holds the user's files, which must not be passed over when data is listed.
SHARED_MARK = f"{OUTPUT_MARK}-shared"
LOCK = f"{OUTPUT_MARK}-lock"


def _claimed(folder: str) -> set[str]:
    marks = (files.join(folder, mark) for mark in (OUTPUT_MARK, SHARED_MARK))
    return {
        name for mark in marks if files.exists(mark) for name in files.read(mark).decode(errors="replace").splitlines()
    }


def check(folder: str, names: Iterable[str]) -> None:
    if files.exists(folder) and not files.is_folder(folder):
        raise OffnormError(f"--out {folder} is a file. Name a folder.")
    claimed = _claimed(folder)
    if foreign := [name for name in names if name not in claimed and files.exists(files.join(folder, name))]:
        raise OffnormError(
            f"--out {folder} already holds {text.some(foreign)}, which offnorm did not write. Name another folder."
        )


@contextlib.contextmanager
def claim(folder: str, names: Iterable[str]) -> Iterator[None]:
    """Reserve `names` in `folder`, which is made if need be."""
    names = list(names)
    check(folder, names)
    try:
        files.make_folder(folder)
        lock = (
            None
            if files.is_remote(folder)
            else filelock.FileLock(os.path.abspath(files.join(folder, LOCK))).acquire(timeout=0)
        )
    except filelock.Timeout as error:
        raise OffnormError(
            f"Another offnorm is already running in {folder}. Wait for it, or name another --out."
        ) from error
    except OSError as error:
        raise OffnormError(f"Cannot write to --out {folder} ({error.strerror}). Name another folder.") from error
    with lock or contextlib.nullcontext():
        claimed = _claimed(folder)
        if not claimed.issuperset(names):
            ours = claimed.union(names)
            shared = any(name not in ours and not name.startswith(".") for name in files.names(folder))
            files.write(
                files.join(folder, SHARED_MARK if shared else OUTPUT_MARK),
                "".join(f"{name}\n" for name in sorted(ours)),
            )
        yield
