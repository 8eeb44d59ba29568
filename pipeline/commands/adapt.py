"""`offnorm adapt`"""

import argparse

from offnorm.data import listing
from offnorm.pipeline.commands import changing
from offnorm.pipeline.terminal import Terminal
from offnorm.runtime import card


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    settings = changing.settings_for(args, card.find(args.model))
    entries = listing.list_normals(args.normals, settings.data)
    with changing.new_model(args.out, terminal) as scratch:
        from offnorm.jobs import adapting

        adapting.adapt(args.model, entries, settings.threshold, scratch)
    return 0
