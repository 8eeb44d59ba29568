"""Which image an annotation is about. Exports are moved and their images converted, so only the stem must match."""

import collections
import posixpath
from collections.abc import Iterable

from offnorm.base import text
from offnorm.base.errors import OffnormError
from offnorm.data.labelling import sheets
from offnorm.runtime.answers import key
from offnorm.runtime.entries import ROLE_WORDS, Role, word
from offnorm.runtime.naming import meaning_of


class Images:
    """The images below `root`, by their stems."""

    def __init__(self, root: str, paths: Iterable[str]) -> None:
        self._root = root
        self.by_stem: dict[str, list[str]] = collections.defaultdict(list)
        for path in paths:
            self.by_stem[key(sheets.stem(path))].append(path)

    def of(self, sheet: sheets.Sheet) -> list[str]:
        """Those in the folder that is most like the sheet's. There are several if they differ in their suffix."""
        for hint in sheet.images:
            folders = self._folders(hint)
            role = _role(folders) or sheet.role
            named = self.by_stem.get(key(sheets.stem(hint)), ())
            fitting = [path for path in named if not role or _role(self._folders(path)) in (role, None)]
            # A file's own name may be all that tells `default.json` from `task2.json`.
            wanted = [*folders, *meaning_of(sheets.stem(sheet.file)).words]
            likeness = {path: _likeness(self._folders(path), folders, wanted) for path in fitting}
            best = [path for path in fitting if likeness[path] == max(likeness.values())]
            if len(set(map(posixpath.dirname, best))) > 1:
                raise OffnormError(
                    text.printable(f"The annotations {sheet.file} fit several images: {text.some(best)}. ")
                    + "Give those different names, or give the annotations the same subfolders."
                )
            if best:
                return [path for path in best if key(posixpath.basename(path)) == key(posixpath.basename(hint))] or best
        return []

    def _folders(self, path: str) -> list[str]:
        return [key(name) for name in posixpath.normpath(path).removeprefix(self._root).split("/")[:-1] if name]


def _role(folders: list[str]) -> Role | None:
    return next(filter(None, (ROLE_WORDS.get(word(name)) or meaning_of(name).role for name in folders)), None)


def _likeness(own: list[str], folders: list[str], wanted: list[str]) -> tuple[bool, int, int]:
    shared = (collections.Counter(own) & collections.Counter(wanted)).total()
    in_place = sum(mine == other for mine, other in zip(reversed(own), reversed(folders), strict=False))
    return own == folders, shared + in_place, -len(own)
