"""The whole of `offnorm train`, and of `offnorm demo`, beside AnomalyDINO's fit on the same images in one run."""

import argparse
import json
import pathlib
import re
import shlex
import tempfile

import common

ACCURACY = ("image_auroc", "aupro", "recall", "false_alarm_rate")
STEP = re.compile(r"^(\w+) +done in ([\d.]+) s", re.MULTILINE)


def peer_fit(command: str, data: pathlib.Path, scratch: pathlib.Path) -> float:
    """Seconds, without the peer's imports and its loading of the weights. It scores only one image afterwards."""
    common.link_all(sorted(data.glob("test/*/*"))[:1], scratch / "few/test/one")
    (scratch / "few/train").symlink_to((data / "train").resolve())
    return common.measure(*shlex.split(command), "anomalydino", scratch / "few", scratch / "peer").last_json()["fit_s"]


def show(name: str, done: common.Measured, fit: float, **facts: object) -> None:
    steps = {step: float(seconds) for step, seconds in STEP.findall(done.output)}
    figures = {"seconds": done.seconds, "peer_fit": fit, "ratio": round(done.seconds / fit, 2)}
    common.show(name, **facts, **figures, peak_mib=done.peak_mib, steps=steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=pathlib.Path, help="folders in the MVTec AD layout")
    parser.add_argument("--peers", required=True, help="as for accuracy.py; its last line is JSON with fit_s")
    parser.add_argument("--set", action="append", default=[], dest="settings")
    parser.add_argument("--demo", action="store_true", help="also time the demo, beside the peer's fit on the last set")
    args = parser.parse_args()
    for data in args.sets:
        with tempfile.TemporaryDirectory() as name:
            scratch = pathlib.Path(name)
            fit = peer_fit(args.peers, data, scratch)
            done = common.measure(*common.OFFNORM, "train", data, "--out", scratch / "run", *common.sets(args.settings))
            metrics = json.loads((scratch / "run/metrics.json").read_text())
            size = re.findall(r"^Size: ([^,]+)", done.output, re.MULTILINE)
            show("train", done, fit, set=data.name, size=size, **{name: metrics[name] for name in ACCURACY})
    if args.demo:
        with tempfile.TemporaryDirectory() as name:
            show("demo", common.measure(*common.OFFNORM, "demo", "--out", f"{name}/run"), fit)


if __name__ == "__main__":
    main()
