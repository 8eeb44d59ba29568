"""`offnorm demo`"""

import argparse
import contextlib
import os
import random

from offnorm.base import files, outputs, progress
from offnorm.data import synthetic
from offnorm.pipeline import run_folder
from offnorm.pipeline.commands import export, train
from offnorm.pipeline.settings import load_config
from offnorm.pipeline.terminal import Terminal
from offnorm.runtime.images import discovery
from offnorm.runtime.model import card, onnx_scorer

DATA, STATION = "synthetic-data", "station"
STATION_FILE = """\
# A station without hardware: it replays a folder, by the clock. docs/station.md has the keys.
out: results
product: gravel
cameras:
  top: {source: frames, model: model, repeat: true}
every: 2    # for a PLC, write this instead: modbus: {port: 5020}
"""


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    data, folder = os.path.join(args.out, DATA), files.absolute(args.out)
    with outputs.claim(args.out, (DATA, *run_folder.NAMES)):
        synthetic.write_set(data)
    progress.say(f"Made a synthetic set in {data}: crops of a photograph of gravel, some with painted defects.")
    status = train.train(load_config(data=data), args.out, "local", terminal)
    if args.station and not status:
        run_station(write_station(folder, files.join(folder, DATA, "test"), terminal), terminal)
    return status


def write_station(run: str, images: str, terminal: Terminal) -> str:
    """In the run folder, with its model and these images in a mixed order. Returns its file, whose edits stay."""
    folder = files.join(run, STATION)
    frames, model, file = (files.join(folder, name) for name in ("frames", "model", "station.yaml"))
    with outputs.claim(run, [STATION]):
        paths = sorted(discovery.visible_files(images))
        random.Random(0).shuffle(paths)
        for place, path in enumerate(paths):
            name = os.path.relpath(path, images).replace(os.sep, "-")
            files.write(files.join(frames, f"{place:02d}-{name}"), files.read(path))
        if not files.exists(file):
            files.write(file, STATION_FILE)
    is_exported = card.Card.is_in(model) and files.exists(files.join(model, onnx_scorer.FILE))
    if not is_exported or card.Card.load(model).id != card.Card.load(card.find(run)).id:
        progress.say("Exporting the model for the station.")
        options = {"format": "onnx", "quantise": False, "precision": "float32"}
        export.run(argparse.Namespace(model=run, check=paths[:8], out=model, **options), terminal)
    return file


def run_station(file: str, terminal: Terminal) -> None:
    from offnorm.runtime.station import running, settings_file

    progress.say(f"Starting {file}. Ctrl-C stops it.")
    with contextlib.suppress(KeyboardInterrupt):
        running.run(settings_file.load(file), terminal.log_to)
