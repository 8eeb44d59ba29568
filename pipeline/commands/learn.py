"""`offnorm learn`"""

import argparse

from offnorm.base import progress
from offnorm.base.errors import OffnormError
from offnorm.config import loading
from offnorm.config.by_component import LearnSettings
from offnorm.pipeline.commands import changing
from offnorm.pipeline.settings import require_sections
from offnorm.pipeline.terminal import Terminal
from offnorm.reviewing import verdict_lists
from offnorm.runtime.model import card


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    require_sections(args.set, "learn", ("threshold", "data", "export"))
    before = {"threshold": card.Card.load(card.find(args.model)).thresholds.settings.model_dump()}
    settings = loading.assigned(LearnSettings, args.set, before)
    if settings.export.outputs:
        raise OffnormError("--set export.outputs: learn keeps the model's outputs. Train again to change them.")
    entries = verdict_lists.list_verdicts(args.verdicts, settings.data)
    with changing.new_model(args.out, terminal) as scratch:
        from offnorm.updating import learning

        outcome = learning.learn(args.model, entries, scratch, settings.threshold, settings.export.learnable)
        progress.say(outcome.describe())
    return 0
