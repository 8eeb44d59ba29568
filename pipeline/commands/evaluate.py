"""`offnorm evaluate`"""

import argparse
import dataclasses

from offnorm.base import files, outputs, progress
from offnorm.base.errors import OffnormError
from offnorm.data import listing
from offnorm.pipeline.commands.train import NOT_RELEASED
from offnorm.pipeline.run_folder import LOG, RESULTS, RunState
from offnorm.pipeline.settings import load_config, require_sections
from offnorm.pipeline.terminal import Terminal
from offnorm.runtime.model import card


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    """Measure a model. The exit status is 3 if it misses a limit."""
    config, folder = load_config(assignments=args.set), card.find(args.model)
    require_sections(args.set, "evaluate", ("data", "evaluation", "split"))
    if RunState.is_in(args.out):
        raise OffnormError(f"--out {args.out} is a run folder, whose own report would be lost. Name another folder.")
    found = listing.list_data(args.data, config.data)
    if not any(entry.role != "train" for entry in found.entries):
        found = dataclasses.replace(found, entries=[dataclasses.replace(entry, role="test") for entry in found.entries])
    if found.source == "slides":
        raise OffnormError(f"{args.data} holds slides. Judge those with `offnorm slide --annotations`.")
    with outputs.claim(args.out, (*RESULTS, LOG)):
        terminal.log_to(files.join(args.out, LOG))
        progress.say(f"Found {dataclasses.replace(found, entries=found.testing()).describe()}.")
        for warning in found.warnings:
            progress.warn(warning)
        from offnorm.evaluation import evaluating, report

        metrics = evaluating.evaluate(folder, args.data, found, config, args.out)
    progress.say(metrics.describe())
    progress.say(f"Report: {files.join(args.out, report.FILE)}")
    if not metrics.blessed:
        terminal.fail(f"This model is not fit for release. {' '.join(metrics.objections)}")
    return 0 if metrics.blessed else NOT_RELEASED
