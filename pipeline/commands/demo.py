"""`offnorm demo`"""

import argparse
import os

from offnorm.base import outputs, progress
from offnorm.data import synthetic
from offnorm.pipeline import run_folder
from offnorm.pipeline.commands import train
from offnorm.pipeline.settings import load_config
from offnorm.pipeline.terminal import Terminal

DATA = "synthetic-data"


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    data = os.path.join(args.out, DATA)
    with outputs.claim(args.out, (DATA, *run_folder.NAMES)):
        synthetic.write_set(data)
    progress.say(f"Made a synthetic set in {data}: crops of a photograph of gravel, some with painted defects.")
    return train.train(load_config(data=data), args.out, "local", terminal)
