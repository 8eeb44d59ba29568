"""A quiet terminal: our own lines and a progress bar, with everything that the frameworks print in a log file."""

import argparse
import contextlib
import logging
import os
import re
import shutil
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable
from typing import NoReturn, TextIO, TypeVar

from . import files, progress
from .errors import OffnormError

LOG = "offnorm.log"
BAR = 24
DISK_FULL = re.compile(
    r"No space left|disk is full|Disk quota exceeded|File too large|disk I/O error|WinError 112\b", re.IGNORECASE
)
Own = TypeVar("Own", bound="Terminal")


class Parser(argparse.ArgumentParser):
    """A wrong command line gets one line too."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}. See `{self.prog} --help`.\n")


class Terminal(logging.Handler):
    """Native code writes straight to descriptors 1 and 2, so those are what is redirected."""

    MAKE_ROOM = "Free some space"
    SAVE_MEMORY = "Score smaller images, or close other programs"

    def __enter__(self: Own) -> Own:
        self.title, self._bar_width, self._log_path = "", 0, ""
        self.pace = progress.Pace()
        self._flush_all()
        self._out, self._err = _own_copy(1), _own_copy(2)
        self._columns = _columns()
        self._early = tempfile.TemporaryFile()
        self._redirect(self._early.fileno())
        progress.logger.setLevel(logging.DEBUG)
        progress.logger.propagate = False
        progress.logger.addHandler(self)
        return self

    def __exit__(self, *_: object) -> None:
        self._clear_bar()
        progress.logger.removeHandler(self)
        self._flush_all()
        for number, stream in ((1, self._out), (2, self._err)):
            os.dup2(stream.fileno(), number)
            with contextlib.suppress(OSError):
                stream.close()
        self._early.close()

    def run(self, command: Callable[[], int], after_interruption: str) -> int:
        """A command's exit status, with one line for any error, Ctrl-C or SIGTERM."""
        received = _stop_on_signals()
        try:
            return int(command())
        except (KeyboardInterrupt, Exception) as error:
            if not received and not isinstance(error, KeyboardInterrupt):
                self.explain(error)
                return 1
            self.fail(f"Interrupted. {after_interruption}".strip())
            return 128 + (received[0] if received else signal.SIGINT)

    def log_to(self, path: str) -> None:
        """From now on keep what the frameworks print in `path`, with what they have printed so far."""
        if files.is_remote(path):
            return
        self._flush_all()
        self._log_path = os.path.abspath(path)
        with open(path, "wb") as log:
            self._early.seek(0)
            shutil.copyfileobj(self._early, log)
            log.flush()
            self._redirect(log.fileno())

    def emit(self, record: logging.LogRecord) -> None:
        if hasattr(record, "progress"):
            self._show_progress(*record.progress)
        elif record.levelno >= logging.WARNING:
            self._write(f"warning: {record.getMessage()}", error=True)
        else:
            self._write(record.getMessage())

    def fail(self, message: str) -> None:
        self._write(message, error=True)

    def explain(self, error: BaseException) -> None:
        """Show one line that names the cause and the remedy. The traceback goes to the log."""
        details = "".join(traceback.format_exception(error))
        with contextlib.suppress(OSError):
            os.write(2, details.encode(errors="replace"))
        if DISK_FULL.search(details):
            self.fail(f"error: The disk is full. {self.MAKE_ROOM}, then run the same command again.")
        elif isinstance(error, OffnormError):
            self.fail(f"error: {error}")
        elif isinstance(error, OSError) and error.filename:
            may_be_locked = files.ON_WINDOWS and isinstance(error, PermissionError)
            remedy = "Close any program that has it open, or check" if may_be_locked else "Check the path and"
            self.fail(f"error: Cannot use {error.filename}: {error.strerror}. {remedy} its permissions.")
        elif isinstance(error, MemoryError) or "OOM when allocating" in details:
            self.fail(f"error: Out of memory. {self.SAVE_MEMORY}.")
        else:
            if not self._log_path:
                with tempfile.NamedTemporaryFile("w", prefix="offnorm-", suffix=".log", delete=False) as log:
                    log.write(details)
                self._log_path = log.name
            reason = (str(error).strip().splitlines() or [""])[0][:200]
            self.fail(f"error: Unexpected {type(error).__name__}: {reason} The details are in {self._log_path}.")

    def _write(self, line: str, error: bool = False) -> None:
        self._clear_bar()
        with contextlib.suppress(OSError):  # on Windows, a closed pipe is no BrokenPipeError
            print(re.sub(r"[\x00-\x08\x0b-\x1f\x7f]", "?", line), file=self._err if error else self._out)

    def _show_progress(self, what: str, done: int, total: int) -> None:
        words = self.pace.describe(what, done, total)
        if self._columns:
            filled = BAR * done // max(total, 1)
            # A line that wrapped could not be drawn over.
            bar = f"{self.title}[{'#' * filled:<{BAR}}] {words}"[: self._columns - 1]
            # Spaces wipe the last one, since Windows' own console shows an escape code as text.
            print(f"\r{bar:<{self._bar_width}}", end="", file=self._err, flush=True)
            self._bar_width = len(bar)
        elif self.pace.is_line_due():
            self._write(f"{self.title}{words}")

    def _clear_bar(self) -> None:
        if self._bar_width:
            print(f"\r{'':<{self._bar_width}}\r", end="", file=self._err, flush=True)
            self._bar_width = 0

    @staticmethod
    def _redirect(descriptor: int) -> None:
        for number in (1, 2):
            os.dup2(descriptor, number)

    @staticmethod
    def _flush_all() -> None:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            with contextlib.suppress(OSError):
                stream.flush()


def _own_copy(descriptor: int) -> TextIO:
    """Of standard output or error. In Windows' code page, a log would lose the names in other scripts."""
    if (sys.stdout, sys.stderr)[descriptor - 1] is None:  # as under pythonw
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    encoding = "utf-8" if files.ON_WINDOWS else None
    return open(os.dup(descriptor), "w", buffering=1, encoding=encoding, errors="replace")


def _columns() -> int:
    """Of standard error, or 0 if it is no terminal. `isatty` is also true of Windows' NUL."""
    try:
        return os.get_terminal_size(2).columns or 80
    except OSError:
        return 0


def _stop_on_signals() -> list[int]:
    """Returns a list that collects the signals, since Beam wraps a KeyboardInterrupt in errors of its own."""
    received: list[int] = []

    def stop(number: int, _: object) -> None:
        received.append(number)
        raise KeyboardInterrupt(number)

    signal.signal(signal.SIGTERM, stop)
    if sys.platform == "win32":
        signal.signal(signal.SIGBREAK, stop)
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:  # as it is for a job in the background
        signal.signal(signal.SIGINT, stop)
    return received
