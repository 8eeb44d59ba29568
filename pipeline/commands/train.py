"""`offnorm train`: every quick check first, then the pipeline."""

import argparse
import atexit
import gc
import os
import sys

from offnorm.backbones import weights
from offnorm.base import files, outputs, progress
from offnorm.base.errors import OffnormError
from offnorm.config import Config, backbones
from offnorm.config.reconstructors import ReconstructorSettings
from offnorm.data import grouping, listing
from offnorm.pipeline import run_folder
from offnorm.pipeline.settings import load_config
from offnorm.pipeline.terminal import Terminal
from offnorm.runtime.datasets.entries import Listing
from offnorm.runtime.model import card
from offnorm.runtime.model.thresholds import Thresholds

NOT_RELEASED = 3


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    config = load_config(args.preset, args.config, args.set, data=args.data, look_in_buckets=True)
    return train(config, args.out, args.runner, terminal)


def train(config: Config, out: str, runner: str, terminal: Terminal) -> int:
    if files.is_remote(out) or config.pipeline.root:
        raise OffnormError(
            "train keeps its artifacts in a local --out. For a bucket or pipeline.root, use `offnorm compile`."
        )
    outputs.check(out, run_folder.NAMES)
    found = _check_inputs(config)
    with outputs.claim(out, run_folder.NAMES):
        terminal.log_to(os.path.join(out, run_folder.LOG))
        progress.say(f"Found {found.describe()}.")
        if found.source == "slides" or config.preset != "default":
            progress.say(f"The preset is {config.preset}.")
        for warning in found.warnings:
            progress.warn(warning)
        finds_groups = config.reconstructor.finds_groups
        if found.source == "images" and not finds_groups and (hint := grouping.hint(found.training())):
            progress.say(hint)
        # The run changes directory, and TFX parses the command line for flags of its own.
        sys.path[:], sys.argv[1:] = [os.path.abspath(entry) for entry in sys.path], []
        from offnorm.pipeline import local

        atexit.register(gc.freeze)  # or Python takes seconds to collect the graphs, just before it ends
        metrics = local.train(config, found, out, runner, terminal)
    if metrics.blessed:
        _describe_thresholds(card.Card.load(os.path.join(out, "model")).thresholds, config.choose.smallest_defect)
    progress.say(metrics.describe())
    if metrics.blessed:
        progress.say(f"Model:  {os.path.join(out, 'model')}")
    if config.part.example:
        progress.say(f"Part:   {os.path.join(out, run_folder.PART)} shows it as the model sees it")
    progress.say(f"Report: {os.path.join(out, 'report.html')}")
    if not metrics.blessed:
        terminal.fail(f"This model was not released, so any earlier one stays in use. {' '.join(metrics.objections)}")
    return 0 if metrics.blessed else NOT_RELEASED


def _describe_thresholds(thresholds: Thresholds, smallest_defect: float | None) -> None:
    progress.say(thresholds.describe())
    if reach := thresholds.sensitivity:
        progress.say(reach.describe())
        if smallest_defect and (not reach.found or reach.width > smallest_defect):
            progress.warn(
                f"Defects of {smallest_defect:g} px (choose.smallest_defect) may be missed. Add good images, "
                "photograph the part closer, or allow more false alarms."
            )


def _check_inputs(config: Config) -> Listing:
    assert config.pipeline.data is not None
    found = listing.list_data(config.pipeline.data, config.data)
    listing.require_enough(found, config.pipeline.data)
    named = {
        "image.roi": config.image.roi,
        "part.example": config.part.example,
        "part.mask": config.part.mask if isinstance(config.part.mask, str) else None,
        "checks.schema_file": config.checks.schema_file,
        "data.slides.include": config.data.slides.include,
        "data.slides.exclude": config.data.slides.exclude,
        "training.warm_start": config.training.warm_start,
        "pipeline.adapt_to": config.pipeline.adapt_to,
        "pipeline.learn_from": config.pipeline.learn_from,
    }
    for setting, path in named.items():
        if path and not files.exists(path):
            raise OffnormError(f"{setting}: {path} does not exist. Correct the path.")
    if config.image.roi:
        from offnorm.runtime.images import masks

        masks.read_region(config.image.roi, "image.roi")
    if config.part.example:
        from offnorm.data import part_example

        part_example.read(config.part)
    if (
        config.threshold.method == "supervised"
        and found.source == "images"
        and sum(e.anomalous for e in found.entries) < 2
    ):
        raise OffnormError(
            "threshold.method: supervised needs two or more anomalous images. Add them, or use conformal."
        )
    if config.reconstructor.uses_backbone:
        _check_backbones(config.reconstructor)
    elif config.reconstructor.is_plug_in:
        from offnorm.reconstructors import training

        training.reconstructor_class(config.reconstructor.kind)
    return found


def _check_backbones(settings: ReconstructorSettings) -> None:
    if settings.backbone.architecture in backbones.KINDS:
        weights.locate(settings.backbone)
    else:
        from offnorm.backbones import features

        features.backbone_class(settings.backbone)
    if settings.layout_backbone:
        weights.locate(settings.layout_backbone, "reconstructor.codebook.layout_weights")
