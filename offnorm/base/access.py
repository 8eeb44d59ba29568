"""Copies that are no more readable than their sources. On Windows a new file has its folder's permissions instead."""

import contextlib
import os
import pathlib
import stat
from collections.abc import Iterable, Sequence

PRIVATE, FOR_GROUP, USUAL = 0o600, 0o660, 0o666  # the umask applies too
# On Windows, 0o700 would close the folder's files to others for good, even after they are moved out of it.
PRIVATE_FOLDER = 0o700 if os.name == "posix" else 0o777
_SHARED = stat.S_IRWXG | stat.S_IRWXO


def mode_for_copy(source: str, folders: Sequence[str]) -> int:
    """The widest mode for a copy of `source` in any of `folders`. A closed folder above the source counts too."""
    if os.name != "posix":
        return USUAL
    try:
        real, targets = pathlib.Path(source).resolve(), [pathlib.Path(folder).resolve() for folder in folders]
        above = [parent for parent in real.parents if not all(target.is_relative_to(parent) for target in targets)]
        groups = {_group_of_new_files(target) for target in targets}
        return min([_readers(real, stat.S_IROTH, groups), *(_readers(one, stat.S_IXOTH, groups) for one in above)])
    except OSError:
        return PRIVATE


def _readers(path: pathlib.Path, others_bit: int, groups: set[int]) -> int:
    """Who has the permission that `others_bit` stands for. Below an access list, the bits do not tell."""
    found = path.stat()
    if not found.st_mode & others_bit << 3 or _has_access_list(path):
        return PRIVATE
    if found.st_mode & others_bit:
        return USUAL
    return FOR_GROUP if groups == {found.st_gid} else PRIVATE


def _has_access_list(path: pathlib.Path) -> bool:
    with contextlib.suppress(OSError, AttributeError):  # not every system has attributes
        return "system.posix_acl_access" in os.listxattr(path)
    return False


def _group_of_new_files(folder: pathlib.Path) -> int:
    found = folder.stat()
    return found.st_gid if found.st_mode & stat.S_ISGID else os.getegid()


def narrow(path: str, mode: int) -> None:
    """Takes from the group and from others what `mode` does not give them."""
    present = stat.S_IMODE(os.stat(path).st_mode)
    if excess := present & _SHARED & ~mode:
        os.chmod(path, present & ~excess)


def make_private(paths: Iterable[str]) -> None:
    """Leaves those of the files and folders that exist, with all below them, to their owner, where that is allowed."""
    for top in map(pathlib.Path, paths):
        for path in [top, *top.rglob("*")] if top.exists() else []:
            if not path.is_symlink():
                with contextlib.suppress(PermissionError):  # another's file, or a disk without permissions
                    narrow(str(path), PRIVATE)
