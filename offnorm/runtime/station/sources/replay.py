"""Recorded frames, one for each trigger: a folder of images, or a video."""

import abc
import os
import re
from typing import Any

from ....base import files, limits
from ....base.errors import UnreadableError
from ...images import discovery
from ..parts import Trigger
from .base import CameraError, Frame, Source


class Replay(Source):
    """A trigger that never reached the source still uses up its frame, so that no later part gets that."""

    is_live = False

    def __init__(self, path: str, repeat: bool) -> None:
        self._path, self._repeat = path, repeat
        self._place, self._has_run_out = 0, False

    def take(self, trigger: Trigger) -> Frame:
        due, self._place = trigger.place + 1 - self._place, trigger.place + 1
        for _ in range(due):
            self._has_run_out = not (self._advance() or (self._repeat and self._rewind() and self._advance()))
        if self._has_run_out:
            raise self._none_left()
        return self._current()

    def _none_left(self) -> CameraError:
        if not files.exists(self._path):
            return CameraError(f"{self._path} is gone")
        return CameraError(f"no frame is left in {self._path}. Restart the station, or set its key repeat to true")

    @abc.abstractmethod
    def _advance(self) -> bool:
        """Whether there is a next frame."""

    @abc.abstractmethod
    def _rewind(self) -> bool: ...

    @abc.abstractmethod
    def _current(self) -> Frame: ...


class Folder(Replay):
    """In the order of their names, with 9 before 10. Files that are added meanwhile follow."""

    def __init__(self, path: str, repeat: bool) -> None:
        super().__init__(path, repeat)
        self._paths: list[str] = []
        self._played = 0
        self._has_run_out = not self._has_more()

    def check(self) -> None:
        self._has_run_out = self._has_run_out and not self._has_more()
        if self._has_run_out or not files.exists(self._path):
            raise self._none_left()

    def _has_more(self) -> bool:
        if self._played == len(self._paths) and files.is_folder(self._path):
            new = set(discovery.visible_files(self._path)).difference(self._paths)
            self._paths += sorted(filter(discovery.is_image, new), key=_by_name)
        return self._played < len(self._paths)

    def _advance(self) -> bool:
        has_more = self._has_more()
        self._played += has_more
        return has_more

    def _rewind(self) -> bool:
        self._paths, self._played = [], 0
        return True

    def _current(self) -> Frame:
        path = self._paths[self._played - 1]
        name = files.with_slashes(os.path.relpath(path, self._path))
        try:
            return Frame(limits.read_bounded(path, limits.IMAGE_BYTES), name)
        except UnreadableError as error:
            return Frame(name=name, problem=str(error))


def _by_name(path: str) -> tuple[str, str]:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), path), path


class Video(Replay):
    """Through OpenCV, which is `cv2`."""

    def __init__(self, path: str, repeat: bool, cv2: Any) -> None:
        super().__init__(path, repeat)
        self._cv2, self._capture, self._played = cv2, cv2.VideoCapture(), 0
        self.is_readable = self._rewind() and self._advance() and self._rewind()

    def check(self) -> None:
        if self._has_run_out:
            raise self._none_left()

    def close(self) -> None:
        self._capture.release()

    def _advance(self) -> bool:
        has_more = bool(self._capture.grab())
        self._played += has_more
        return has_more

    def _rewind(self) -> bool:
        self._played = 0
        return bool(self._capture.open(self._path, self._cv2.CAP_FFMPEG))

    def _current(self) -> Frame:
        is_decoded, pixels = self._capture.retrieve()
        name = f"frame {self._played}"
        if not is_decoded:
            return Frame(name=name, problem="the frame cannot be decoded")
        return Frame(self._cv2.cvtColor(pixels, self._cv2.COLOR_BGR2RGB), name)
