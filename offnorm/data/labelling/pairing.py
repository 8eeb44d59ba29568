"""Which image an annotation is about. Files are moved and images converted, so only the stem must match."""

import posixpath
import re
from collections.abc import Iterable

from offnorm.base import text
from offnorm.base.errors import OffnormError
from offnorm.data.labelling import sheets
from offnorm.runtime.datasets.answers import key
from offnorm.runtime.datasets.entries import ROLE_WORDS, Role, word
from offnorm.runtime.datasets.naming import meaning_of

# The folders that keep images and annotations apart. Without them, the two have the same path.
_DIVIDING = re.compile(r"(jpeg)?images|labels|annotations|segmentation_?(class|object)[a-z]*")
Folders = tuple[str, ...]


class Images:
    """The images below `root`, by their stems and then by their folders."""

    def __init__(self, root: str, paths: Iterable[str]) -> None:
        self._root = posixpath.normpath(root)
        self.by_stem: dict[str, dict[Folders, list[str]]] = {}
        for path in paths:
            self.by_stem.setdefault(key(sheets.stem(path)), {}).setdefault(self._folders(path), []).append(path)

    def of(self, sheet: sheets.Sheet) -> list[str]:
        """Those in the folder that is most like the sheet's. There are several if they differ in their suffix."""
        for hint in sheet.images:
            named, folders = self.by_stem.get(key(sheets.stem(hint)), {}), self._folders(hint)
            best = [folders] if folders in named else _likeliest(named, folders, sheet)
            paths = [path for place in best for path in named[place]]
            if len(best) > 1:
                raise OffnormError(
                    text.printable(f"The annotations {sheet.file} fit several images: {text.some(paths)}. ")
                    + "Give those different names, or give the annotations the same subfolders."
                )
            if paths:
                return [
                    path for path in paths if key(posixpath.basename(path)) == key(posixpath.basename(hint))
                ] or paths
        return []

    def listed_in(self, file: str, encoding: str | None) -> list[str]:
        """Those that a file has a line for. VOC's lines lack the suffix, and Darknet's start with `data/`."""
        lines = filter(None, map(str.strip, sheets.text_of(file, encoding).splitlines()))
        hints = (sheets.stated_image(file, f"{line}.jpg") + sheets.stated_image(file, line) for line in lines)
        return [path for images in hints for path in self.of(sheets.Sheet("list", file, images, ()))]

    def _folders(self, path: str) -> Folders:
        names = map(key, posixpath.normpath(path).removeprefix(self._root).split("/")[:-1])
        return tuple(name for name in names if name and not _DIVIDING.fullmatch(name))


def _likeliest(places: Iterable[Folders], folders: Folders, sheet: sheets.Sheet) -> list[Folders]:
    """Of the same split, those that share most names with `folders`, or with a file such as `instances_task2.json`."""
    role, title = _role(folders) or sheet.role, key(sheets.stem(sheet.file))
    likeness = {
        place: (sum(name in folders or title.endswith(name) for name in place), -len(place))
        for place in places
        if not role or _role(place) in (role, None)
    }
    most = max(likeness.values(), default=None)
    return [place for place in likeness if likeness[place] == most]


def _role(folders: Folders) -> Role | None:
    return next(filter(None, (ROLE_WORDS.get(word(name)) or meaning_of(name).role for name in folders)), None)
