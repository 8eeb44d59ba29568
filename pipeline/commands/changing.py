"""What the commands share that take a model and give a changed one."""

import argparse
import contextlib
import dataclasses
import os
import tempfile
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from offnorm.base import files, outputs, progress
from offnorm.base.errors import OffnormError
from offnorm.config import loading
from offnorm.config.by_component import AdaptSettings
from offnorm.data import listing
from offnorm.pipeline import run_folder
from offnorm.pipeline.commands.train import NOT_RELEASED
from offnorm.pipeline.settings import require_sections
from offnorm.pipeline.terminal import Terminal
from offnorm.runtime.datasets.entries import Entry
from offnorm.runtime.model import card

if TYPE_CHECKING:
    from offnorm.updating.releasing import Gate


def settings_for(args: argparse.Namespace, model: str) -> AdaptSettings:
    """The model's own rule for its thresholds, with `--set` on top."""
    require_sections(args.set, args.command, ("threshold", "data", "evaluation"))
    before = {"threshold": card.Card.load(model).thresholds.settings.model_dump()}
    settings = loading.assigned(AdaptSettings, own_assignments(args), before)
    if settings.threshold.method == "supervised":
        raise OffnormError(f"{args.command} uses normal images alone. Add --set threshold.method=conformal.")
    return settings


def good_images(location: str, settings: AdaptSettings, confirmed: bool) -> list[Entry]:
    entries = listing.list_normals(location, settings.data)
    return [dataclasses.replace(entry, confirmed=True) for entry in entries] if confirmed else entries


def own_assignments(args: argparse.Namespace) -> list[str]:
    """Those of `--set` that are not for the gate."""
    return [assignment for assignment in args.set if "evaluation" not in loading.parse_assignment(assignment)]


def gate_for(args: argparse.Namespace) -> "Gate | None":
    """None unless the new model is to be released."""
    limits = [assignment for assignment in args.set if assignment not in own_assignments(args)]
    if not args.release:
        if args.test or limits:
            raise OffnormError("--test and the settings under evaluation are for a release. Add --release FOLDER.")
        return None
    if files.absolute(args.release) == files.absolute(args.out):
        raise OffnormError("--release and --out are one folder. Name two.")
    from offnorm.updating.releasing import Gate

    return Gate.of(args.release, args.model, args.test, limits)


@contextlib.contextmanager
def new_model(args: argparse.Namespace, terminal: Terminal, *names: str) -> Iterator[str]:
    """Yields a folder to write a model to. It becomes `model` in `--out` once it is whole. It claims `names` too."""
    out = args.out
    if run_folder.RunState.is_in(out):
        raise OffnormError(f"--out {out} is a run folder, whose model must match its history. Name a new folder.")
    target, results = os.path.join(out, "model"), run_folder.RESULTS if args.release else ()
    with (
        outputs.claim(out, ("model", run_folder.LOG, *results, *names)),
        tempfile.TemporaryDirectory(prefix="offnorm-") as scratch,
    ):
        yield scratch
        terminal.log_to(files.join(out, run_folder.LOG))  # only now, so that a refusal leaves an earlier result whole
        outputs.install_model(scratch, target)
    progress.say(card.Card.load(target).thresholds.describe())
    progress.say(f"Model: {target}")


def release(gate: "Gate | None", out: str, entries: Sequence[Entry], terminal: Terminal) -> int:
    """Of the model in `out`, which was made from `entries`. Returns the exit status."""
    if gate is None:
        return 0
    from offnorm.updating.releasing import NotReleasedError

    report = f"Report: {files.join(out, 'report.html')}"
    try:
        with outputs.claim(out, ()):
            released = gate.release(files.absolute(files.join(out, "model")), entries, out)
    except NotReleasedError as error:
        progress.say(report)
        terminal.fail(str(error))
        return NOT_RELEASED
    progress.say(f"{released.describe()}\n{report}")
    return 0
