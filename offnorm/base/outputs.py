"""Output folders: one writer at a time, and never at the cost of a file that is not ours."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator

import filelock

from . import files, text
from .errors import OffnormError

# A folder with this file was written by offnorm, and its pictures are results, not data.
OUTPUT_MARK = ".offnorm"
# In a folder that also holds the user's files, which must not be passed over when data is listed.
SHARED_MARK = f"{OUTPUT_MARK}-shared"
LOCK = f"{OUTPUT_MARK}-lock"
PARTIAL = re.compile(r"\.partial-[0-9a-f]+")  # how `files.writing` names a file until it is whole


def _claimed(folder: str) -> set[str]:
    marks = (files.join(folder, mark) for mark in (OUTPUT_MARK, SHARED_MARK))
    return {
        name for mark in marks if files.exists(mark) for name in files.read(mark).decode(errors="replace").splitlines()
    }


def check(folder: str, names: Iterable[str], option: str = "--out") -> None:
    """Refuse a folder in which one of `names` exists and is not ours."""
    if files.exists(folder) and not files.is_folder(folder):
        raise OffnormError(f"{option} {folder} is a file. Name a folder.")
    claimed = _claimed(folder)
    if foreign := [name for name in names if name not in claimed and files.exists(files.join(folder, name))]:
        raise OffnormError(
            f"{option} {folder} already holds {text.some(foreign)}, which offnorm did not write. Name another folder."
        )


@contextlib.contextmanager
def claim(folder: str, names: Iterable[str], option: str = "--out") -> Iterator[None]:
    """Reserve `names` in `folder`, which is made if need be, and delete what a killed command left half written."""
    names = list(names)
    check(folder, names, option)
    with _lock(folder, option):
        claimed = _claimed(folder)
        ours = claimed.union(names)
        _remove_partials(folder, ours)
        if ours != claimed:
            shared = any(name not in ours and not name.startswith(".") for name in files.names(folder))
            mark = files.join(folder, SHARED_MARK if shared else OUTPUT_MARK)
            files.write(mark, "".join(f"{name}\n" for name in sorted(ours)))
        yield


def install_model(source: str, target: str) -> None:
    """Copy `source` over `target`. Between the two renames, `card.find` falls back on the serving folder."""
    folder = os.path.dirname(target)
    new, old = os.path.join(folder, ".model-new"), os.path.join(folder, ".model-old")
    files.remove(new)
    files.remove(old)
    try:
        files.copy(source, new)
    except BaseException:
        files.remove(new)
        raise
    if os.path.lexists(target):
        os.replace(target, old)
    os.replace(new, target)
    files.remove(old)


def _lock(folder: str, option: str) -> contextlib.AbstractContextManager[object]:
    """A bucket has no locks."""
    try:
        files.make_folder(folder)
        if files.is_remote(folder):
            return contextlib.nullcontext()
        return filelock.FileLock(os.path.abspath(files.join(folder, LOCK))).acquire(timeout=0)
    except filelock.Timeout as error:
        raise OffnormError(
            f"Another offnorm is already running in {folder}. Wait for it, or name another {option}."
        ) from error
    except OSError as error:
        raise OffnormError(f"Cannot write to {option} {folder} ({error.strerror}). Name another folder.") from error


def _remove_partials(folder: str, ours: set[str] | None = None) -> None:
    """In `folder`, and below those of its folders that are ours: the named ones, or all if `ours` is None."""
    for name in files.names(folder):
        path = files.join(folder, name)
        if PARTIAL.fullmatch(name):
            files.remove(path)
            continue
        # Maps and overlays come by the million, and a bucket would be asked of each whether it is a folder.
        may_hold_some = name in ours if ours is not None else not name.endswith((".npy", ".png"))
        if may_hold_some and not os.path.islink(path):
            _remove_partials(path)
