"""A frozen camera sends its last picture again and again. A live sensor never gives the same pixels twice."""

import collections
import posixpath
import threading

from .frames import SERIAL

REASON = "the camera seems frozen, since its pixels are those of the frame before"
MOST_CAMERAS = 10_000


def cameras_of(name: str) -> list[str]:
    """What may have saved a file: the only camera, its subfolder's, or the one that names its files in this way."""
    return ["", f"{posixpath.dirname(name)}/", SERIAL.sub("#", name)]


class Cameras:
    """The last pixels of each camera that has given its name. Threads may share one."""

    def __init__(self) -> None:
        self._last: collections.OrderedDict[str, str] = collections.OrderedDict()
        self._lock = threading.Lock()

    def repeats(self, camera: str, pixels: str) -> bool:
        """Takes the digest of a camera's next frame."""
        with self._lock:
            before = self._last.pop(camera, None)
            self._last[camera] = pixels
            if len(self._last) > MOST_CAMERAS:
                self._last.popitem(last=False)
        return before == pixels
