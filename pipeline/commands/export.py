"""`offnorm export`"""

import argparse

from offnorm.base import files, outputs, progress
from offnorm.jobs import batch
from offnorm.pipeline.run_folder import LOG
from offnorm.pipeline.terminal import Terminal
from offnorm.runtime import card


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    folder, paths = card.find(args.model), batch.expand(args.check)
    from offnorm.serving import litert
    from offnorm.serving.model import Model

    with outputs.claim(args.out, (litert.FILE, litert.Agreement.FILE, LOG)):
        terminal.log_to(files.join(args.out, LOG))
        agreement = litert.export(Model(folder), args.quantise, paths, args.out)
    progress.say(
        f"Wrote {files.join(args.out, litert.FILE)} ({agreement.megabytes:g} MB), with input {agreement.input_shape}."
    )
    progress.say(agreement.describe())
    return 0
