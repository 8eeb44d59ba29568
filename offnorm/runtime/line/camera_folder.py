"""Which files in a watched folder may be frames."""

import os
import posixpath
from collections.abc import Sequence

from ...base import access, files, outputs

UNFINISHED = (".tmp", ".temp", ".part", ".partial", ".filepart", ".crdownload", ".download", "~")


class CameraFolder:
    """`written` are the folders of results, which may lie inside. A name is a path below the folder."""

    def __init__(self, folder: str, written: Sequence[str]) -> None:
        self.root, self._prefix, self._written = folder, files.join(folder, ""), written
        self._results = tuple(files.join(one, "") for one in written if one.startswith(self._prefix))

    def path(self, name: str) -> str:
        return self._prefix + name

    def name(self, path: str) -> str:
        """Empty for a path that is passed over."""
        name = path.removeprefix(self._prefix)
        if name == path or not self._may_be_frame(path) or not all(map(files.is_visible, name.split("/"))):
            return ""
        return name

    def names(self) -> list[str]:
        if not self.is_there():
            raise FileNotFoundError(f"{self.root} is gone")
        found = files.walk(self.root, outputs.OUTPUT_MARK, past_errors=True)
        return [path[len(self._prefix) :] for path in found if self._may_be_frame(path)]

    def _may_be_frame(self, path: str) -> bool:
        return not (path.startswith(self._results) or path.lower().endswith(UNFINISHED))

    def is_there(self) -> bool:
        return os.path.isdir(self.root)

    def is_result(self, name: str) -> bool:
        """Whether it lies in a folder that another offnorm command wrote."""
        folder = posixpath.dirname(name)
        return bool(folder) and (files.exists(self.path(f"{folder}/{outputs.OUTPUT_MARK}")) or self.is_result(folder))

    def mode_for_copy(self, name: str) -> int:
        return access.mode_for_copy(self.path(name), self._written)
