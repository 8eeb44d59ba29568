"""`offnorm review`"""

import argparse
import collections
import contextlib
import os
import sys
import threading
import webbrowser

from offnorm.base import files, outputs, progress
from offnorm.base.errors import OffnormError
from offnorm.pipeline.run_folder import LOG
from offnorm.pipeline.terminal import Terminal
from offnorm.reviewing import exports, models, review, server, sources, store
from offnorm.runtime import card


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    """Serve the page until the user stops it."""
    model = card.find(args.model)
    _check_folder(args.out)
    found = sources.find(args.paths)
    with server.listen(args.port) as listening, outputs.claim(args.out, (*review.NAMES, LOG)):
        terminal.log_to(files.join(args.out, LOG))
        with contextlib.closing(review.Review(model, found, args.out)) as current:
            history, address = current.models.history, server.address(listening)
            if history.in_use != history.named:
                progress.say(f"Going on with the model that was chosen last, {files.join(args.out, models.IN_USE)}.")
            progress.say(f"Reviewing {found.describe()} at {address} (Ctrl-C stops; each verdict is saved at once).")
            if not args.no_browser and _has_screen():
                threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
            with contextlib.suppress(KeyboardInterrupt):
                server.create(current).run([listening])
    labels = collections.Counter(verdict.label for verdict in current.verdicts.values())
    progress.say(f"{labels['good']:,} good and {labels['bad']:,} bad: {files.join(args.out, exports.MANIFEST)}")
    return 0


def _check_folder(out: str) -> None:
    if files.is_remote(out):
        raise OffnormError(f"--out {out} is remote, and verdicts are saved one by one. Name a local folder.")
    if files.exists(files.join(out, models.IN_USE)) and not store.is_review(out):
        raise OffnormError(f"--out {out} holds a model, which learning would replace. Name another folder.")


def _has_screen() -> bool:
    """Without one, Python would start a text browser in this terminal."""
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
