"""`offnorm prune`"""

import argparse
import glob
import os
import re

from offnorm.base import files, outputs, progress
from offnorm.base.errors import OffnormError
from offnorm.pipeline import lineage, run_folder
from offnorm.pipeline.terminal import Terminal
from offnorm.runtime.model import card


def run(args: argparse.Namespace, _: Terminal) -> int:
    if args.keep < 1:
        raise OffnormError("--keep must be 1 or more, so that the served model stays.")
    run_folder.require(args.run)
    with outputs.claim(args.run, run_folder.NAMES):
        unneeded = _unneeded(args.run, args.keep)
        size = sum(
            os.path.getsize(os.path.join(top, name))
            for path in unneeded
            for top, _, names in os.walk(path)
            for name in names
        )
        doomed = os.path.join(args.run, ".pruned")
        for path in unneeded:
            # Renamed first: the cache takes any folder that exists for a whole artifact.
            files.remove(doomed)
            os.replace(path, doomed)
        files.remove(doomed)
    progress.say(f"Deleted {len(unneeded):,} folders, which held {size / 2**20:,.0f} MiB.")
    return 0


def _unneeded(run: str, keep: int) -> list[str]:
    def below(*pattern: str) -> list[str]:
        return sorted(glob.glob(os.path.join(glob.escape(run), *pattern)), key=os.path.getmtime)

    runs = lineage.history(run)
    wanted = runs[-1:] + [one for one in runs if one.outcome.startswith("pushed")][-1:]
    used = {
        os.path.normpath(os.path.join(run, uri))
        for one in wanted
        for step in one.steps.values()
        for uri in step.uris.values()
    }
    artifacts = [
        path
        for path in below("tfx", "*", "*", "[0-9]*")
        if os.path.basename(path).isdecimal() and os.path.normpath(path) not in used
    ]
    serving = os.path.join(run, "serving")
    versions = [os.path.join(serving, str(version)) for version in card.versions(serving)[:-keep]]
    trainings = [path for path in below("checkpoints", "*") if re.fullmatch(r"[0-9a-f]{16}", os.path.basename(path))]
    return artifacts + versions + trainings[:-1]
