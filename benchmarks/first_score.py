"""From the start of a process to the first score: `offnorm-runtime predict` beside `offnorm predict`.

python benchmarks/first_score.py MODEL ONNX_FOLDER IMAGE [--runtime PATH/TO/offnorm-runtime]
"""

import argparse
import statistics
import sys
import tempfile

from common import OFFNORM, measure, show


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "onnx", "image"):
        parser.add_argument(name)
    parser.add_argument("--runtime", help="the command of a light install (default: this install's sources)")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    light = [args.runtime] if args.runtime else [sys.executable, "-m", "offnorm.runtime"]
    seconds = {}
    for name, command, model in (("full", OFFNORM, args.model), ("light", light, args.onnx)):
        with tempfile.TemporaryDirectory() as out:
            runs = [measure(*command, "predict", model, args.image, "--out", out) for _ in range(args.repeats)]
        seconds[name] = statistics.median(run.seconds for run in runs)
        show(f"first score, {name}", seconds=seconds[name], peak_mib=max(run.peak_mib for run in runs))
    show("first score", share=round(seconds["light"] / seconds["full"], 3))


if __name__ == "__main__":
    main()
