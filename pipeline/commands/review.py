"""`offnorm review`"""

import argparse
import collections
import contextlib
import os
import pathlib
import sys
import threading
import webbrowser
from collections.abc import Collection
from typing import TYPE_CHECKING

from offnorm.base import access, files, outputs, progress
from offnorm.base.errors import OffnormError
from offnorm.pipeline.run_folder import LOG
from offnorm.pipeline.terminal import Terminal
from offnorm.reviewing import line, models, review, server, sources, store, verdict_files
from offnorm.reviewing.tokens import Tokens
from offnorm.reviewing.verdict import Verdict
from offnorm.runtime.model import card

if TYPE_CHECKING:
    from offnorm.updating.releasing import Gate

OPENER = ".open.html"


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    """Serve the page until the user stops it."""
    model = card.find(args.model)
    _check_folder(args.out)
    found = sources.find(args.paths, store.judged_paths(args.out))
    gate = _gate(args)
    with (
        server.listen(args.port) as listening,
        line.umask(0o077) as usual,  # all that a review writes derives from its images, learned models too
        outputs.claim(args.out, (*review.NAMES, LOG)),
    ):
        terminal.log_to(files.join(args.out, LOG))
        access.make_private([files.join(args.out, LOG)])
        tokens = Tokens.of(args.out)
        to_line = line.Line(gate, usual) if gate else None
        with contextlib.closing(review.Review(model, found, args.out, to_line)) as current:
            history, address = current.models.history, server.address(listening, tokens)
            if history.in_use != history.named:
                progress.say(f"Going on with the model that was chosen last, {files.join(args.out, models.IN_USE)}.")
            progress.say(f"Reviewing {found.describe()} at {address} (Ctrl-C stops; each verdict is saved at once).")
            if not args.no_browser and _has_screen():
                threading.Thread(target=webbrowser.open, args=[_opener(args.out, address)], daemon=True).start()
            with contextlib.suppress(KeyboardInterrupt):
                server.create(current, tokens).run([listening])
    progress.say(f"{_tally(current.verdicts.values())}: {files.join(args.out, verdict_files.MANIFEST)}")
    return 0


def _gate(args: argparse.Namespace) -> "Gate | None":
    if not args.release and not args.test:
        return None
    from offnorm.pipeline.commands import changing  # seconds of imports, which the first picture need not wait for

    return changing.gate_for(argparse.Namespace(**vars(args), set=[]))  # its limits are the run's


def _tally(verdicts: Collection[Verdict]) -> str:
    said = collections.Counter(verdict.said for verdict in verdicts)
    parts = []
    if any(verdict.slide_key for verdict in verdicts):
        parts.append(f"{said['normal tissue']:,} normal tissue and {said['lesion']:,} lesion")
    if said["good"] or said["bad"] or not parts:
        parts.append(f"{said['good']:,} good and {said['bad']:,} bad")
    return ", ".join(parts) + (f", and {said['skip']:,} skipped" if said["skip"] else "")


def _check_folder(out: str) -> None:
    if files.is_remote(out):
        raise OffnormError(f"--out {out} is remote, and verdicts are saved one by one. Name a local folder.")
    if files.exists(files.join(out, models.IN_USE)) and not store.is_review(out):
        raise OffnormError(f"--out {out} holds a model, which learning would replace. Name another folder.")


def _opener(out: str, address: str) -> str:
    """A private page that leads to the address. Other users can read a browser's command line."""
    path = files.join(out, OPENER)
    page = f'<!doctype html><meta http-equiv="refresh" content="0;url={address}"><a href="{address}">Review</a>'
    files.write(path, page, access.PRIVATE)
    return pathlib.Path(path).absolute().as_uri()


def _has_screen() -> bool:
    """Without one, Python would start a text browser in this terminal."""
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
