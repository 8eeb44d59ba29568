"""Which file a manifest's cell names. It is that file or none, on whichever system the manifest was written."""

import collections
import functools
import os
import posixpath
import re
import unicodedata
from collections.abc import Collection, Sequence

from ...base import files, text

# A drive, a share, or the top of whichever drive is current.
_WINDOWS_ROOT = re.compile(r"[a-zA-Z]:[\\/]|\\|//")
_DRIVE_OR_SHARE = re.compile(r"[a-zA-Z]:[\\/]|[\\/]{2}")
VISA_FOLDER = "split_csv"  # whose manifests give their paths from the folder above
RELATIVE = "give it from the manifest's own folder"


class Unfound(str):
    """A path that must not be opened. `reason` says why."""

    reason: str
    is_ambiguous: bool


def _unfound(shown: str, reason: str, is_ambiguous: bool = False) -> Unfound:
    path = Unfound(shown)
    path.reason, path.is_ambiguous = reason, is_ambiguous
    return path


def locate(cells: Collection[str], manifest: str, may_have_moved: bool = False) -> dict[str, str]:
    """Each cell's path, which may be `Unfound`, or name a file that is simply missing.

    `may_have_moved` allows that the files came along with the manifest from a Windows PC.
    """
    finder = _Finder(posixpath.dirname(files.with_slashes(manifest)))
    found = {cell: finder.find(cell) for cell in dict.fromkeys(cells)}
    if may_have_moved and not files.ON_WINDOWS:
        found |= finder.moved([cell for cell in found if _WINDOWS_ROOT.match(cell)])
    return found | finder.twins(found)


def _steps(cell: str) -> list[str]:
    return [step for step in re.split(r"[\\/]", cell) if step not in ("", ".")]


def _loosely(name: str) -> str:
    """Windows ignores case. macOS stores an accent apart from its letter, where other systems join the two."""
    return unicodedata.normalize("NFC", name).lower()


class _Finder:
    """`base` is the manifest's folder."""

    def __init__(self, base: str) -> None:
        self._base, self._own_name = base, posixpath.basename(files.absolute(base or "."))
        self._spellings = functools.cache(_spellings)

    def find(self, cell: str) -> str:
        if files.is_remote(cell):
            return cell
        if files.ON_WINDOWS:
            return self._on_windows(cell)
        if _WINDOWS_ROOT.match(cell):
            return _unfound(cell, f"it is a path on a Windows PC; {RELATIVE}")
        if "\\" not in cell or not files.exists(as_written := files.join(self._base, cell)):
            return self._with_any_case(cell)
        if files.exists(other := self._with_any_case(cell)):
            return _unfound(as_written, f"it fits both {as_written} and {other}; rename one", is_ambiguous=True)
        return as_written

    def _on_windows(self, cell: str) -> str:
        root = _DRIVE_OR_SHARE.match(cell)
        if not root and cell.startswith(("/", "\\")):
            return _unfound(cell, f"it has no drive, and may be a path on another machine; {RELATIVE}")
        steps = _steps(os.path.splitdrive(cell)[1] if root else cell)
        if any(":" in step or (step != ".." and step.endswith((".", " "))) for step in steps):
            return _unfound(cell, "Windows would take its colon, or a name's last dot or space, for another file")
        return files.with_slashes(cell) if root else self._with_any_case(cell)

    def _with_any_case(self, cell: str) -> str:
        start, steps = "/" if cell.startswith("/") else self._start(_steps(cell)), _steps(cell)
        path = files.join(start, cell.replace("\\", "/"))
        matches = [] if files.exists(path) else self._below(start, steps)
        if len(matches) > 1:
            reason = f"it fits {text.some(matches)}, which differ only in case or accents; spell it as the file is"
            return _unfound(path, reason, is_ambiguous=True)
        return matches[0] if matches else path

    def _start(self, steps: Sequence[str]) -> str:
        """The folder above, for VisA, and for `data/a.png` in a `data/list.csv` that has no other `data` beside it."""
        is_through_own = len(steps) > 1 and steps[0] == self._own_name
        if (is_through_own or self._own_name == VISA_FOLDER) and not self._below(self._base, steps[:1]):
            return posixpath.dirname(files.absolute(self._base or "."))
        return self._base

    def _below(self, start: str, steps: Sequence[str]) -> list[str]:
        """All that the steps may lead to."""
        places = [start]
        for step in steps:
            places = [
                files.join(place, name)
                for place in places
                for name in ([step] if step == ".." else self._spellings(place).get(_loosely(step), []))
            ]
        return places

    def moved(self, cells: Sequence[str]) -> dict[str, str]:
        """Windows' paths, if just one folder above all of them is now the manifest's own. Otherwise nothing."""
        steps = {cell: _steps(cell) for cell in cells}
        shared = posixpath.commonprefix([tuple(map(_loosely, own[:-1])) for own in steps.values()])

        def fits(depth: int) -> bool:
            """A file's name alone is no evidence, since every camera has a 001.png."""
            is_own_folder = shared[depth - 1 : depth] == (_loosely(self._own_name),)
            rests = (own[depth:] for own in steps.values())
            return any(self._below(self._base, rest) for rest in rests if is_own_folder or len(rest) > 1)

        depths = list(filter(fits, range(len(shared) + 1)))
        if len(depths) != 1:
            return {}
        return {cell: self._with_any_case("/".join(own[depths[0] :])) for cell, own in steps.items()}

    def twins(self, found: dict[str, str]) -> dict[str, str]:
        """With `a.png` and `A.png` both listed and only one of them here, the other is another file."""
        alike = collections.defaultdict(set)
        for cell in found:
            alike[_loosely("/".join(_steps(cell)))].add(tuple(_steps(cell)))
        listed_twice = set().union(*(spellings for spellings in alike.values() if len(spellings) > 1))
        reason = "another row differs from it only in case or accents, and no file is spelt like this one"
        return {
            cell: _unfound(files.join(self._base, cell.replace("\\", "/")), reason, is_ambiguous=True)
            for cell, path in found.items()
            if tuple(_steps(cell)) in listed_twice and not isinstance(path, Unfound) and self._is_respelt(cell, path)
        }

    def _is_respelt(self, cell: str, path: str) -> bool:
        """Whether a folder has another spelling of one of the cell's steps, and not the cell's own."""
        parts = path.split("/")
        folders = ["".join(f"{up}/" for up in parts[:at]) for at, part in enumerate(parts) if part not in ("", ".")]
        pairs = zip(reversed(folders), reversed(_steps(cell)), strict=False)
        return any(step not in self._spellings(folder).get(_loosely(step), [step]) for folder, step in pairs)


def _spellings(folder: str) -> dict[str, list[str]]:
    found = collections.defaultdict(list)
    for name in files.names(folder or "."):
        found[_loosely(name)].append(name)
    return found
