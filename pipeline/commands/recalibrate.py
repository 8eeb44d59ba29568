"""`offnorm recalibrate`"""

import argparse
import os
import tempfile

from offnorm.base import files, outputs, progress
from offnorm.base.errors import OffnormError
from offnorm.config import loading
from offnorm.config.data import DataSettings
from offnorm.config.parts import CalibrationSettings
from offnorm.data import listing
from offnorm.pipeline import run_folder
from offnorm.pipeline.settings import require_sections
from offnorm.pipeline.terminal import Terminal
from offnorm.runtime import card


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    folder = card.find(args.model)
    require_sections(args.set, "recalibrate", ("threshold",))
    before = {"threshold": card.Card.load(folder).thresholds.settings.model_dump()}
    settings = loading.validate(
        CalibrationSettings, loading.merge([before, *map(loading.parse_assignment, args.set)])
    ).threshold
    if settings.method == "supervised":
        raise OffnormError("Recalibration uses normal images alone. Add --set threshold.method=conformal.")
    if run_folder.RunState.is_in(args.out):
        raise OffnormError(f"--out {args.out} is a run folder, whose model must match its history. Name a new folder.")
    found = listing.list_data(args.data, DataSettings(kind="images"))
    with outputs.claim(args.out, ("model", run_folder.LOG)), tempfile.TemporaryDirectory(prefix="offnorm-") as scratch:
        terminal.log_to(files.join(args.out, run_folder.LOG))
        for warning in found.warnings:
            progress.warn(warning)
        from offnorm.serving import recalibration
        from offnorm.serving.model import Model

        normal = [entry.path for entry in found.entries if not entry.anomalous]
        chosen = recalibration.recalibrate(Model(folder), normal, settings, scratch)
        run_folder.install_model(scratch, os.path.join(args.out, "model"))
    progress.say(chosen.describe())
    progress.say(f"Model: {os.path.join(args.out, 'model')}")
    return 0
