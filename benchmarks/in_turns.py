"""Several exports in the light runtime, timed in short turns, so that a machine whose pace drifts favours none.

Each entry is `PYTHON FOLDER [NAME=VALUE...]`, with options of `load`. So another release can run in its own Python.
"""

import argparse
import json
import pathlib
import shlex
import statistics
import subprocess
import sys

import common
import timing

IMAGES, SINGLE = 12, 3  # in one turn


def serve(images: str, folder: str, *options: str) -> None:
    """Takes a turn for each line that it is sent."""
    from offnorm.runtime.model import onnx_model

    given = dict(option.split("=") for option in options)
    model = onnx_model.load(folder, **{key: int(value) if value.isdecimal() else value for key, value in given.items()})
    paths = [str(path) for path in sorted(pathlib.Path(images).iterdir())[:IMAGES]]
    for _ in sys.stdin:
        print(json.dumps(timing.speeds(model.stream, model.predict, paths, SINGLE)[1]), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", help="a folder of them")
    parser.add_argument("entries", nargs="+")
    parser.add_argument("--turns", type=int, default=5)
    args = parser.parse_args()
    processes, turns = {}, {entry: [] for entry in args.entries}
    for entry in args.entries:
        python, *others = shlex.split(entry)
        command = [python, __file__, "--serve", args.images, *others]
        processes[entry] = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    for _ in range(1 + args.turns):  # the first overlaps with the others' loading
        for entry, process in processes.items():
            print(file=process.stdin, flush=True)
            turns[entry].append(json.loads(process.stdout.readline()))
    for entry, (_, *figures) in turns.items():
        processes[entry].communicate()
        medians = {name: statistics.median(one[name] for one in figures) for name in ("images_per_s", "median_ms")}
        common.show("in turns", entry=entry, **medians)


if __name__ == "__main__":
    serve(*sys.argv[2:]) if sys.argv[1:2] == ["--serve"] else main()
