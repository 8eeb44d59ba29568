"""`offnorm slide`"""

import argparse

from offnorm.base import files, outputs, progress, text
from offnorm.config import loading
from offnorm.config.slides import SlideSettings
from offnorm.pipeline.run_folder import LOG
from offnorm.pipeline.terminal import Terminal
from offnorm.runtime.model import card


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    """Outline the slides. The exit status is 1 if any failed."""
    settings = loading.assigned(SlideSettings, args.set)
    model = card.find(args.model)
    from offnorm.slides.outlining import job, table

    slides = job.expand(args.slides)
    folders = dict(zip(slides, table.folder_names(slides, args.out), strict=True))
    with outputs.claim(args.out, (*folders.values(), table.FILE, table.NORMAL, LOG)):
        terminal.log_to(files.join(args.out, LOG))
        results, failures = job.run(
            job.SlideRequest(model, files.absolute(args.out), settings, args.annotations), slides, args.beam_arg or ()
        )
    for result in results:
        found = f"{text.count(result.regions, 'region')}, {result.outlined_share:.1%} of the tissue"
        if not result.tiles:
            found = "no tile was scored" if result.nan_tiles else "no tissue"
        verdict = "" if result.is_anomaly is None else f", {'anomalous' if result.is_anomaly else 'normal'} as a whole"
        verdict += f", {text.count(result.unscored, 'tile')} not scored" if result.unscored else ""
        verdict = ", not wholly inspected" if result.uninspected else verdict
        progress.say(f"{files.join(args.out, folders[result.slide], 'report.html')}: {found}{verdict}")
        if result.stain_factors != (1, 1, 1):
            haematoxylin, eosin, _ = result.stain_factors
            progress.say(f"  Its stain was corrected: haematoxylin x {haematoxylin:.1f}, and eosin x {eosin:.1f}.")
        if result.counted_classes:
            progress.say(f"  Annotations: {result.counted_classes}.")
        if result.caution:
            progress.warn(f"{result.slide}: {result.caution}.")
        if result.uninspected and not result.problem:
            progress.warn(f"{result.slide} is flagged: {result.uninspected}.")
    for failure in failures:
        terminal.fail(f"error: {failure}")
    return int(bool(failures))
