"""The ONNX copies beside the SavedModel, in one run: agreement, start-up, images a second and latency."""

import argparse
import itertools
import json
import pathlib
import random
import shlex
import sys
import tempfile
from collections.abc import Sequence

import common
import numpy as np
import timing

import offnorm
from offnorm.runtime.images import discovery
from offnorm.runtime.model import onnx_model

SAVED_MODEL = "savedmodel"
PRECISIONS = ("float32", "int8")
CHECK_IMAGES = 32  # training images, so that no test image has a say in the int8 thresholds


def time_scoring(device: str, folder: str, listing: str, single_images: str, threads: str) -> None:
    """From files to results in memory, without imports and loading. Runs in a process of its own."""
    paths = json.loads(pathlib.Path(listing).read_text())
    if device == SAVED_MODEL:
        model = offnorm.load(folder)
    else:
        model = onnx_model.load(folder, threads=int(threads) or None, device=device)

    def score_all(files: Sequence[str]) -> list[tuple[float | None, bool | None]]:
        return [(one.score, one.is_anomaly) for one in model.stream(files)]

    found, figures = timing.speeds(score_all, model.predict, paths, int(single_images))
    print(json.dumps({"found": found, "figures": figures}))


def exported(run: pathlib.Path, data: pathlib.Path, precision: str, root: pathlib.Path) -> pathlib.Path:
    folder = root / f"{run.name}-{precision}"
    if not (folder / "agreement.json").exists():
        good = sorted(data.glob("train/good/*"))
        check = random.Random(0).sample(good, min(CHECK_IMAGES, len(good)))
        options = ("--format", "onnx", "--precision", precision, "--out", folder)
        common.measure(*common.OFFNORM, "export", run, *options, "--check", *check)
    return folder


def compared(found: list, expected: list, anomalous: np.ndarray) -> dict[str, float]:
    """The first results are of test images with these labels. Any further ones count for agreement alone."""
    from sklearn.metrics import roc_auc_score

    scores, flags = np.array(found, float).T
    expected_scores, expected_flags = np.array(expected, float).T
    labelled_scores, labelled_flags = scores[: len(anomalous)], flags[: len(anomalous)]
    return {
        "images": len(found),
        "largest_difference": float(f"{np.abs(scores - expected_scores).max():.2g}"),
        "other_verdicts": int(np.sum(flags != expected_flags)),
        "image_auroc": round(100 * roc_auc_score(anomalous, labelled_scores), 2),
        "false_alarms": round(100 * labelled_flags[~anomalous].mean(), 1),
    }


def one_set(args: argparse.Namespace, data: pathlib.Path, preset: str, scratch: pathlib.Path) -> None:
    run, tests = args.work / f"{data.name}-{preset}-0", sorted(data.glob("test/*/*"))
    tests = random.Random(0).sample(tests, min(args.images or len(tests), len(tests)))
    anomalous, listing = np.array([path.parent.name != "good" for path in tests]), scratch / "images.json"
    others = [path for folder in args.also for path in sorted(folder.rglob("*.*")) if discovery.is_image(str(path))]
    listing.write_text(json.dumps([str(path) for path in tests + others]))
    folders = {(SAVED_MODEL, "float32"): run} if args.saved_model else {}
    for precision, device in itertools.product(args.precisions, args.devices):
        folders[device, precision] = exported(run, data, precision, args.exports or scratch)

    expected = None  # the first engine's results
    for (device, precision), folder in folders.items():
        facts = {"set": data.name, "preset": preset, "device": device, "precision": precision}
        timed = common.measure(sys.executable, __file__, "--time", device, folder, listing, args.single, args.threads)
        result = timed.last_json()
        expected = expected or result["found"]
        agreement = compared(result["found"], expected, anomalous)
        common.show("runtime", **facts, **agreement, **result["figures"], peak_mib=timed.peak_mib)
        if args.start_up:
            is_light = device != SAVED_MODEL
            command = [*(shlex.split(args.light) if is_light else common.OFFNORM), "predict", folder, tests[0]]
            options = ["--out", scratch / f"first-{device}-{precision}", *(["--device", device] if is_light else [])]
            first = common.measure(*command, *options)
            common.show("start-up", **facts, s=first.seconds, peak_mib=first.peak_mib)
    if args.padim and preset == args.presets[-1]:
        figures = common.measure(*shlex.split(args.padim), data).last_json()
        common.show("runtime", set=data.name, device="padim-openvino", **figures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=pathlib.Path, help="folders in the MVTec AD layout")
    parser.add_argument("--work", type=pathlib.Path, required=True, help="where accuracy.py kept its runs")
    parser.add_argument("--presets", nargs="+", default=["default"])
    parser.add_argument("--precisions", nargs="+", choices=PRECISIONS, default=PRECISIONS)
    parser.add_argument("--exports", type=pathlib.Path, help="keep the ONNX folders here, and use those that are")
    parser.add_argument("--images", type=int, help="test images of each set (default: all)")
    parser.add_argument("--also", nargs="+", type=pathlib.Path, default=[], help="folders of more images to agree on")
    parser.add_argument("--single", type=int, default=100, help="images that are timed one at a time")
    parser.add_argument("--threads", type=int, default=0, help="of the ONNX copies, for one image (default: all)")
    parser.add_argument("--no-start-up", dest="start_up", action="store_false")
    parser.add_argument("--light", default=f"{sys.executable} -m offnorm.runtime", help="such as offnorm-runtime")
    parser.add_argument("--devices", nargs="+", default=["cpu"], help="for the ONNX copies, such as cpu openvino")
    parser.add_argument("--no-saved-model", dest="saved_model", action="store_false")
    parser.add_argument("--padim", help="a command that takes a set, times the peer, and prints a line of JSON")
    args = parser.parse_args()
    for data in args.sets:
        for preset in args.presets:
            with tempfile.TemporaryDirectory() as scratch:
                one_set(args, data, preset, pathlib.Path(scratch))


if __name__ == "__main__":
    time_scoring(*sys.argv[2:]) if sys.argv[1:2] == ["--time"] else main()
