"""`offnorm predict`"""

import argparse

from offnorm.base import files, outputs, progress, text
from offnorm.jobs import batch
from offnorm.pipeline.run_folder import LOG
from offnorm.pipeline.terminal import Terminal
from offnorm.runtime import card, picture_files, tables


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    """Score the images. The exit status is 1 if any has no score."""
    model, paths = card.find(args.model), batch.expand(args.paths)
    pictures = ((picture_files.MAPS, args.maps), (picture_files.OVERLAYS, args.overlays))
    folders = [name for name, wanted in pictures if wanted]
    with outputs.claim(args.out, (tables.PREDICTIONS, tables.REGIONS, LOG, *folders)):
        terminal.log_to(files.join(args.out, LOG))
        if args.beam_arg:  # workers have working directories of their own
            paths = [files.absolute(path) for path in paths]
        request = batch.Request(model, files.absolute(args.out), args.maps, args.overlays)
        outcome = batch.score_files(request, paths, args.beam_arg)
    scored = text.count(outcome.images - len(outcome.failures), "image")
    progress.say(f"Flagged {outcome.flagged:,} of {scored}: {files.join(args.out, tables.PREDICTIONS)}")
    for warning in outcome.warnings:
        progress.warn(warning)
    if outcome.failures:
        named = text.some(outcome.failures, 5)
        terminal.fail(f"error: Could not score {named}. Check or replace such files; the others were scored.")
    return int(bool(outcome.failures))
