"""`offnorm adapt`"""

import argparse

from offnorm.pipeline.commands import changing
from offnorm.pipeline.terminal import Terminal
from offnorm.runtime.model import card


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    settings = changing.settings_for(args, card.find(args.model))
    entries = changing.good_images(args.normals, settings, args.confirmed)
    gate = changing.gate_for(args)
    with changing.new_model(args, terminal) as scratch:
        from offnorm.updating import adapting

        adapting.adapt(args.model, entries, settings.threshold, scratch)
    return changing.release(gate, args.out, entries, terminal)
