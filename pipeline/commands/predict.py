"""`offnorm predict`"""

import argparse
import re

from offnorm.base import files, outputs, progress, text
from offnorm.jobs import batch
from offnorm.pipeline.run_folder import LOG
from offnorm.pipeline.terminal import Terminal
from offnorm.runtime import card


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    model, paths = card.find(args.model), batch.expand(args.paths)
    folders = [name for name, wanted in ((batch.MAPS, args.maps), (batch.OVERLAYS, args.overlays)) if wanted]
    with outputs.claim(args.out, (batch.PREDICTIONS, batch.REGIONS, LOG, *folders)):
        terminal.log_to(files.join(args.out, LOG))
        if args.beam_arg:  # workers have working directories of their own
            paths = [files.absolute(path) for path in paths]
        request = batch.Request(model, files.absolute(args.out), args.maps, args.overlays)
        outcome = batch.score_files(request, paths, args.beam_arg)
        current = {batch.picture_name(index, path) for index, path in enumerate(paths)}
        for folder in folders:
            for name in files.names(files.join(args.out, folder)):
                if re.fullmatch(r"\d{6,}-.*\.(npy|png)", name) and name[:-4] not in current:  # from an earlier batch
                    files.remove(files.join(args.out, folder, name))
    scored = text.count(outcome.images - len(outcome.failures), "image")
    progress.say(f"Flagged {outcome.flagged:,} of {scored}: {files.join(args.out, batch.PREDICTIONS)}")
    for warning in outcome.warnings:
        progress.warn(warning)
    if outcome.failures:
        terminal.fail(
            f"error: Could not read {text.some(outcome.failures, 5)}. Replace such files; the others were scored."
        )
    return int(bool(outcome.failures))
