"""`offnorm predict`"""

import argparse

from offnorm.base import files, outputs
from offnorm.base.terminal import LOG
from offnorm.export.saved_model import batch
from offnorm.pipeline.terminal import Terminal
from offnorm.runtime.batch import batch_job
from offnorm.runtime.model import card
from offnorm.runtime.model.judge import Judge
from offnorm.runtime.model.options import Options


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    """Score the images. The exit status is 1 if any has no score."""
    model, paths, options = card.find(args.model), batch_job.expand(args.paths), Options.given(args)
    Judge(card.Card.load(model).thresholds, options).tell()
    request = batch_job.Request(model, files.absolute(args.out), args.maps, args.overlays, options)
    with outputs.claim(args.out, (*request.names, LOG)):
        terminal.log_to(files.join(args.out, LOG))
        if args.beam_arg:  # workers have working directories of their own
            paths = [files.absolute(path) for path in paths]
        outcome = batch.score_files(request, paths, args.beam_arg)
    return outcome.tell(args.out, terminal.fail)
