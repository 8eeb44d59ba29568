"""Accuracy of presets on sets in the MVTec AD layout. Only `train/` is trained on."""

import argparse
import json
import pathlib
import random
import shutil
import statistics
import sys
import tempfile

import common

COLUMNS = ("image_auroc", "pixel_auroc", "pixel_ap", "aupro", "recall", "false_alarms")


def fit_and_predict(data: str, preset: str, run: str, *settings: str) -> None:
    """In a process of its own, so that runs share no state."""
    from offnorm.export.saved_model import batch
    from offnorm.reconstructors.choices import Choices
    from offnorm.reconstructors.stored import Description
    from offnorm.runtime.batch import batch_job

    common.fit(pathlib.Path(data), preset, settings, pathlib.Path(run))
    request = batch.Request(f"{run}/model", f"{run}/test", maps=True)
    batch.score_files(request, batch_job.expand([f"{data}/test"]))
    trained, card = Description.load(f"{run}/reconstructor"), batch.shared_model(request.model).card
    facts = {
        "size": card.frame.tile,
        "poses": Choices.load(f"{run}/reconstructor").poses,
        "suspects": len(trained.suspects),
        "smallest_defect": card.thresholds.sensitivity and card.thresholds.sensitivity.model_dump(),
    }
    print(json.dumps(facts))


def with_few(data: pathlib.Path, count: int, seed: int, folder: pathlib.Path) -> pathlib.Path:
    """The same set with `count` of its training images."""
    shutil.rmtree(folder, ignore_errors=True)
    common.link_all(random.Random(seed).sample(sorted(data.glob("train/good/*")), count), folder / "train/good")
    for name in ("test", "ground_truth"):
        if (data / name).exists():
            (folder / name).symlink_to((data / name).resolve())
    return folder


def run_once(args: argparse.Namespace, data: pathlib.Path, method: str, seed: int, work: pathlib.Path) -> dict:
    run = work / f"{data.name}-{method}-{seed}"
    shutil.rmtree(run, ignore_errors=True)
    if args.train_images:
        data = with_few(data, args.train_images, seed, work / f"{data.name}-few-{seed}")
    if method in common.PEERS:
        facts = common.measure(*args.peers.split(), method, data, run / "test").last_json()
    else:
        settings = [f"seed={seed}", *args.settings]
        done = common.measure(sys.executable, __file__, "--fit", data, method, run, *settings)
        facts = done.last_json() | {"peak_mib": done.peak_mib}
    judged = common.measure(sys.executable, args.judge, data, run / "test/predictions.csv").last_json()
    print(f"{run.name}: {json.dumps(judged | facts)}", file=sys.stderr, flush=True)
    return judged


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=pathlib.Path, help="folders in the MVTec AD layout")
    parser.add_argument("--judge", default=common.JUDGE, help="another script that does what judge.py does")
    parser.add_argument("--presets", nargs="+", default=["default", "fast"], help="or the peers' names")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--set", action="append", default=[], dest="settings")
    parser.add_argument("--train-images", type=int, help="train on this many, drawn by the seed")
    parser.add_argument("--peers", help="a command that takes a peer's name, a set and a folder for predictions.csv")
    parser.add_argument("--work", type=pathlib.Path, help="keep the runs here, for speed.py")
    args = parser.parse_args()
    print("| set | method | " + " | ".join(COLUMNS) + " |")
    with tempfile.TemporaryDirectory() as scratch:
        for data in args.sets:
            for method in args.presets:
                runs = [run_once(args, data, method, seed, args.work or pathlib.Path(scratch)) for seed in args.seeds]
                means = [
                    f"{statistics.mean(run[name] for run in runs):.1f}" if name in runs[0] else "" for name in COLUMNS
                ]
                print(f"| {data.name} | {method} | {' | '.join(means)} |", flush=True)


if __name__ == "__main__":
    fit_and_predict(*sys.argv[2:]) if sys.argv[1:2] == ["--fit"] else main()
