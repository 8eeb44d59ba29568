"""The system's file events, which tell of each frame at once, however large the folder is."""

import contextlib
import os
import sys
import weakref
from collections.abc import Iterator

from watchdog import events, observers
from watchdog.observers.api import BaseObserver

from ...base import progress
from .arrivals import Inbox
from .camera_folder import CameraFolder

WANTED = [
    events.FileCreatedEvent,
    events.FileModifiedEvent,
    events.FileClosedEvent,
    events.FileMovedEvent,
]
TELL_WRITES = sys.platform == "linux"  # elsewhere a touch looks the same, and no event says that a file was closed
_inboxes: "weakref.WeakSet[Inbox]" = weakref.WeakSet()


def _tell_of_overflow() -> None:
    for inbox in _inboxes:
        inbox.overflowed()


if sys.platform == "linux":
    from watchdog.observers import inotify, inotify_buffer, inotify_c

    # Every event waits this long behind a file that has left the folder. The usual half second would cost frames.
    inotify_buffer.InotifyBuffer.delay = 0.05

    def _with_overflows(buffer: bytes) -> Iterator[tuple[int, int, int, bytes]]:
        """watchdog passes over the kernel's word that its queue was full, and has no hook for it."""
        for event in _parse(buffer):
            if event[1] & inotify.InotifyConstants.IN_Q_OVERFLOW:
                _tell_of_overflow()
            yield event

    _parse = inotify_c.Inotify._parse_event_buffer
    inotify_c.Inotify._parse_event_buffer = staticmethod(_with_overflows)  # type: ignore[assignment]

    class _Emitter(inotify.InotifyFullEmitter):
        def is_alive(self) -> bool:
            """The thread that reads for it can end alone, as when a new subfolder vanishes at once."""
            return super().is_alive() and self._inotify is not None and self._inotify.is_alive()

        def get_event_mask_from_filter(self) -> int:
            """Without changes of times and permissions, which watchdog would report as writes."""
            return (super().get_event_mask_from_filter() or 0) & ~inotify.InotifyConstants.IN_ATTRIB

elif sys.platform == "win32":
    from watchdog.observers import read_directory_changes, winapi

    class _Emitter(read_directory_changes.WindowsApiEmitter):
        def _read_events(self) -> list[winapi.WinAPINativeEvent]:
            """Windows says that its buffer was full by giving no events, which watchdog passes over."""
            found = super()._read_events()
            if not found and self.should_keep_running():
                _tell_of_overflow()
            return found


class Events(events.FileSystemEventHandler):
    """Hands them to the inbox. Shares send none, and a full queue drops some, so the folder is listed as well."""

    def __init__(self, folder: CameraFolder, inbox: Inbox) -> None:
        self._folder, self._inbox, self._real = folder, inbox, folder.root
        self._observer: BaseObserver | None = None
        self._watched: tuple[int, int] | None = None
        _inboxes.add(inbox)

    def follow(self) -> None:
        """Starts to listen, and starts again if the folder has been replaced or mounted anew."""
        found = os.stat(self._folder.root)
        has_ended = self._observer is not None and not all(one.is_alive() for one in self._observer.emitters)
        if self._watched == (found.st_dev, found.st_ino) and not has_ended:
            return
        self.close()
        self._watched, self._real = (found.st_dev, found.st_ino), os.path.realpath(self._folder.root)
        observer = BaseObserver(_Emitter) if sys.platform in ("linux", "win32") else observers.Observer()
        observer.schedule(self, self._real, recursive=True, event_filter=WANTED)
        try:
            observer.start()
        except OSError as error:
            progress.warn(f"{self._folder.root} sends no file events ({error.strerror}), so it is listed like a share.")
        else:
            self._observer = observer

    def close(self) -> None:
        if self._observer:
            with contextlib.suppress(OSError):
                self._observer.stop()
            self._observer.join()
        self._observer = None

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        name, target = self._name(event.src_path), self._name(event.dest_path)
        if target:
            self._inbox.moved(name, target)
        elif name and isinstance(event, events.FileClosedEvent):
            self._inbox.closed(name)
        elif name and isinstance(event, events.FileModifiedEvent | events.FileCreatedEvent):
            self._inbox.changing(name, TELL_WRITES and isinstance(event, events.FileModifiedEvent))

    def _name(self, path: str | bytes) -> str:
        below = os.fsdecode(path).removeprefix(os.path.join(self._real, "")).replace(os.sep, "/")
        return self._folder.name(self._folder.path(below)) if path else ""
