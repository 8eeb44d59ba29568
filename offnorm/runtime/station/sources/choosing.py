"""From a camera's key `source` to its source."""

import functools
import glob
import os
import re
from typing import Any

from ....base import files
from ....base.errors import OffnormError
from ... import extras
from ...images import discovery
from ..settings import LIVE, CameraSettings
from ..settings_file import without_password
from .base import Source
from .basler import Basler
from .gentl import GenTL
from .replay import Folder, Video
from .stream import Stream

DRIVERS = "GENICAM_GENTL64_PATH"
DELAYS_S = {"usb": 0.2, "rtsp": 0.5}
IN_VIEW_S = 0.5
WAIT_MS = 5000
KINDS = "a folder, a video, usb:0, rtsp://ADDRESS, genicam:SERIAL or basler:SERIAL"
# The keys that only some kinds of source read.
_READ_BY = {
    "repeat": ("file",),
    "size": ("usb",),
    "delay": ("usb", "rtsp"),
    "in_view": ("usb", "rtsp", "genicam", "basler"),
    "driver": ("genicam",),
    "features": ("genicam", "basler"),
}


def source_for(camera: str, settings: CameraSettings, timeout: float) -> Source:
    """Refuses what can never work. A live camera is not connected yet."""
    key, kind = f"cameras.{camera}", _kind(settings.source)
    for name, kinds in _READ_BY.items():
        if name in settings.model_fields_set and kind not in kinds:
            raise OffnormError(f"{key}.{name} has no effect on this kind of source. Remove it.")
    if kind == "file":
        return _replay(key, settings)
    delay = DELAYS_S.get(kind, 0) if settings.delay is None else settings.delay
    in_view = settings.in_view or delay + IN_VIEW_S
    for name, limit in (("timeout", timeout), (f"{key}.in_view", in_view)):
        if delay >= limit:
            raise OffnormError(f"{key}.delay is {delay:g} s, so no frame would come in time. Raise the key {name}.")
    source = _stream(key, settings, delay) if kind in DELAYS_S else _genicam(key, settings)
    source.in_view = in_view
    return source


def _genicam(key: str, settings: CameraSettings) -> Source:
    cv2, serial = _opencv(key), settings.source.partition(":")[2].strip()
    if _kind(settings.source) == "basler":
        return Basler(extras.load("pypylon.pylon", f"{key}.source"), cv2, serial, settings.features)
    core = extras.load("harvesters.core", f"{key}.source")
    return GenTL(core, cv2, _drivers(key, settings.driver), serial, settings.features)


def _stream(key: str, settings: CameraSettings, delay: float) -> Source:
    cv2 = _opencv(key)
    if _kind(settings.source) == "rtsp":
        options = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, WAIT_MS, cv2.CAP_PROP_READ_TIMEOUT_MSEC, WAIT_MS]
        options += [cv2.CAP_PROP_N_THREADS, 1]  # each further one would hold a frame back
        connect = functools.partial(cv2.VideoCapture, settings.source, cv2.CAP_FFMPEG, options)
    else:
        connect = functools.partial(_usb, cv2, _usb_device(key, settings.source), settings.size)
    return Stream(cv2, connect, without_password(settings.source), delay)


def _kind(source: str) -> str:
    if not LIVE.fullmatch(source):
        return "file"
    return "usb" if source.startswith("/") else source.partition(":")[0].lower().replace("rtsps", "rtsp")


def _opencv(key: str) -> Any:
    # FFmpeg would log each damaged frame, and a stream's address with its password.
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    # Over UDP, the decoder would fill a lost packet's place from an earlier frame.
    os.environ.setdefault("OPENCV_FFMPEG_CAPTURE_OPTIONS", "rtsp_transport;tcp")
    return extras.load("cv2", f"{key}.source")


def _replay(key: str, settings: CameraSettings) -> Source:
    path = settings.source
    if files.is_folder(path):
        return Folder(path, settings.repeat)
    if not files.exists(path):
        raise OffnormError(f"{key}.source: {path} does not exist. Name {KINDS}.")
    if os.path.isfile(path) and not discovery.is_image(path):
        video = Video(path, settings.repeat, _opencv(key))
        if video.is_readable:
            return video
    raise OffnormError(f"{key}.source: {path} is no video that can be read. Name {KINDS}.")


def _usb_device(key: str, source: str) -> int | str:
    if source.startswith("/dev/"):
        return source
    if number := re.fullmatch(r"usb: ?(\d{1,2})", source, re.IGNORECASE):
        return int(number[1])
    raise OffnormError(f"{key}.source: write a USB camera as usb:0, with its number, or as its path below /dev.")


def _usb(cv2: Any, device: int | str, size: tuple[int, int] | None) -> Any:
    capture = cv2.VideoCapture(device, cv2.CAP_V4L2 if isinstance(device, str) else cv2.CAP_ANY)
    for side, length in zip((cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT), size or (), strict=False):
        if capture.isOpened():
            capture.set(side, length)
    return capture


def _drivers(key: str, named: str | None) -> list[str]:
    """Makers' installers list their folders in an environment variable."""
    if named and not os.path.isfile(named):
        raise OffnormError(f"{key}.driver: {named} does not exist. Name the .cti file from the camera's maker.")
    folders = filter(None, os.environ.get(DRIVERS, "").split(os.pathsep))
    found = [named] if named else sorted({path for one in folders for path in glob.glob(f"{glob.escape(one)}/*.cti")})
    if not found:
        raise OffnormError(f"{key}.driver is missing, and {DRIVERS} leads to none. Name the maker's .cti file.")
    return found
