"""What the commands share that take a model and give a changed one."""

import argparse
import contextlib
import dataclasses
import os
import tempfile
from collections.abc import Iterator

from offnorm.base import files, outputs, progress
from offnorm.base.errors import OffnormError
from offnorm.config import loading
from offnorm.config.by_component import AdaptSettings
from offnorm.data import listing
from offnorm.pipeline import run_folder
from offnorm.pipeline.settings import require_sections
from offnorm.pipeline.terminal import Terminal
from offnorm.runtime.datasets.entries import Entry
from offnorm.runtime.model import card


def settings_for(args: argparse.Namespace, model: str) -> AdaptSettings:
    """The model's own rule for its thresholds, with `--set` on top."""
    require_sections(args.set, args.command, ("threshold", "data"))
    before = {"threshold": card.Card.load(model).thresholds.settings.model_dump()}
    settings = loading.assigned(AdaptSettings, args.set, before)
    if settings.threshold.method == "supervised":
        raise OffnormError(f"{args.command} uses normal images alone. Add --set threshold.method=conformal.")
    return settings


def good_images(location: str, settings: AdaptSettings, confirmed: bool) -> list[Entry]:
    entries = listing.list_normals(location, settings.data)
    return [dataclasses.replace(entry, confirmed=True) for entry in entries] if confirmed else entries


@contextlib.contextmanager
def new_model(out: str, terminal: Terminal) -> Iterator[str]:
    """Yields a folder to write a model to. It becomes `out/model` once it is whole."""
    if run_folder.RunState.is_in(out):
        raise OffnormError(f"--out {out} is a run folder, whose model must match its history. Name a new folder.")
    target = os.path.join(out, "model")
    with outputs.claim(out, ("model", run_folder.LOG)), tempfile.TemporaryDirectory(prefix="offnorm-") as scratch:
        yield scratch
        terminal.log_to(files.join(out, run_folder.LOG))  # only now, so that a refusal leaves an earlier result whole
        outputs.install_model(scratch, target)
    progress.say(card.Card.load(target).thresholds.describe())
    progress.say(f"Model: {target}")
