"""`offnorm recalibrate`"""

import argparse

from offnorm.pipeline.commands import changing
from offnorm.pipeline.terminal import Terminal
from offnorm.runtime.model import card


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    folder = card.find(args.model)
    settings = changing.settings_for(args, folder)
    entries = changing.good_images(args.data, settings, args.confirmed)
    gate = changing.gate_for(args)
    with changing.new_model(args, terminal) as scratch:
        from offnorm.export.saved_model.model import Model
        from offnorm.updating import recalibrating

        recalibrating.recalibrate(Model(folder), entries, settings.threshold, scratch)
    return changing.release(gate, args.out, entries, terminal)
