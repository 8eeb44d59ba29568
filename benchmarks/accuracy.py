"""Accuracy, fit time, scoring speed and memory of presets, beside the peers' results from this machine."""

import argparse
import json
import pathlib
import re
import shutil
import statistics
import sys
import tempfile
import time

import common

COLUMNS = ("image_auroc", "pixel_auroc", "pixel_ap", "aupro", "false_alarms", "fit_s", "images_per_s", "peak_mib")
FIT = ("DataPrep", "ReconstructionTrainer", "ErrorDistributionTrainer", "ThresholdTrainer")


def time_scoring(run: str, images: str, out: str) -> None:
    """From files to maps on disk. Like the peers' times, it leaves out imports and loading the model."""
    from offnorm.jobs import batch

    paths = batch.expand([images])
    batch.shared_model(run).predict(paths[0])  # TensorFlow finishes loading at the first call
    began = time.perf_counter()
    list(batch.score_each(batch.Request(run, out, maps=True), 0, paths))
    print(json.dumps(len(paths) / (time.perf_counter() - began)))


def percentages(metrics: dict[str, float | None], names: tuple[str, ...]) -> dict[str, float]:
    named = metrics | {"false_alarms": metrics["false_alarm_rate"]}
    return {name: 100 * value for name in names if (value := named[name]) is not None}


def run_command(data: pathlib.Path, preset: str, settings: list[str], run: pathlib.Path) -> dict[str, float]:
    trained = common.measure(*common.OFFNORM, "train", data, "--out", run, "--preset", preset, *common.sets(settings))
    steps = dict(re.findall(r"^(\w+) +done in ([\d.]+) s", trained.output, re.MULTILINE))
    scored = common.measure(sys.executable, __file__, "--time", run, data / "test", run / "timed")
    return percentages(json.loads((run / "metrics.json").read_text()), COLUMNS[:5]) | {
        "fit_s": sum(float(steps[name]) for name in FIT),
        "command_s": trained.seconds,
        "images_per_s": scored.last_json(),
        "peak_mib": trained.peak_mib,
    }


def row(name: str, method: str, runs: list[dict[str, float]]) -> None:
    values = ([run[column] for run in runs if column in run] for column in COLUMNS)
    print(
        f"| {name} | {method} | " + " | ".join(f"{statistics.mean(v):.1f}" if v else "" for v in values) + " |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=pathlib.Path, help="folders in the MVTec AD layout")
    parser.add_argument("--presets", nargs="+", default=["default", "fast", "accurate"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument(
        "--timed", action="store_true", help="run the first seed through the whole command, and time it"
    )
    parser.add_argument("--set", action="append", default=[], dest="settings")
    parser.add_argument("--peers", type=pathlib.Path, help="holds SET/PEER/results.json, with the columns as keys")
    parser.add_argument("--work", type=pathlib.Path, help="keep the runs here")
    args = parser.parse_args()
    print("| set | method | " + " | ".join(COLUMNS) + " |")
    with tempfile.TemporaryDirectory() as scratch:
        for data in args.sets:
            for peer in sorted(args.peers.glob(f"{data.name}/*/results.json")) if args.peers else ():
                row(data.name, peer.parent.name, [json.loads(peer.read_text())])
            for preset in args.presets:
                runs = []
                for seed in args.seeds:
                    run = (args.work or pathlib.Path(scratch)) / f"{data.name}-{preset}-{seed}"
                    settings = [f"seed={seed}", *args.settings]
                    shutil.rmtree(run, ignore_errors=True)
                    if args.timed and seed == args.seeds[0]:
                        runs.append(run_command(data, preset, settings, run))
                    else:
                        runs.append(percentages(common.ranking_metrics(data, preset, settings, run), COLUMNS[:4]))
                    print(f"{run.name}: {json.dumps(runs[-1])}", file=sys.stderr, flush=True)
                row(data.name, preset, runs)


if __name__ == "__main__":
    time_scoring(*sys.argv[2:]) if sys.argv[1:2] == ["--time"] else main()
