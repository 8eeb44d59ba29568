"""False alarms on new parts, and recall, where the training images are many frames of a few parts or slides.

`frames` makes such a set from a real one. `as-is` takes a set whose images come in families already.
No group is named unless `--set` does so.
"""

import argparse
import pathlib
import shutil

import common
import numpy as np
from PIL import Image
from sklearn.metrics import roc_auc_score

import offnorm

FRAMES = 25
MOVE, DEGREES, LIGHT, NOISE = 0.012, 1.5, 0.03, 1.5  # the most that a frame differs from its part's photograph


def frame_of(path: pathlib.Path, random: np.random.Generator) -> Image.Image:
    pixels = np.asarray(Image.open(path).convert("RGB"))
    height, width = pixels.shape[:2]
    margin = max(height, width) // 8
    padded = Image.fromarray(np.pad(pixels, ((margin, margin), (margin, margin), (0, 0)), "reflect"))
    shift = tuple(random.uniform(-MOVE, MOVE, 2) * (width, height))
    placed = padded.rotate(random.uniform(-DEGREES, DEGREES), Image.Resampling.BICUBIC, translate=shift)
    cropped = np.asarray(placed)[margin:-margin, margin:-margin]
    lit = cropped * random.uniform(1 - LIGHT, 1 + LIGHT) + random.normal(0, NOISE, (height, width, 1))
    return Image.fromarray(lit.clip(0, 255).round().astype(np.uint8))


def make_frames(data: pathlib.Path, seed: int, folder: pathlib.Path) -> None:
    """8 to 10 training images become the parts, in files whose names say nothing.

    Each test image becomes one frame. Some unused training images join the good ones, so that the rate is measurable.
    """
    random = np.random.default_rng(seed)
    paths, count = random.permutation(sorted(data.glob("train/good/*"))).tolist(), 8 + seed % 3
    test = sorted(data.glob("test/*/*"))
    good = [path for path in test if path.parent.name == "good"] + paths[count:]
    bad = random.permutation([path for path in test if path.parent.name != "good"])
    sources = {"train/good": random.permutation(paths[:count] * FRAMES), "test/good": good[:100], "test/bad": bad[:60]}
    for name, originals in sources.items():
        (folder / name).mkdir(parents=True)
        for number, path in enumerate(originals):
            frame_of(path, random).save(folder / name / f"{number}.jpg", quality=95)


def measure(data: pathlib.Path, args: argparse.Namespace, run: pathlib.Path) -> dict:
    shutil.rmtree(run, ignore_errors=True)
    common.fit(data, args.preset, ["threshold.paint_defects=false", *args.settings], run)
    model, paths = offnorm.load(run), sorted(data.glob("test/*/*"))
    found, is_bad = model.predict(paths), np.array([path.parent.name != "good" for path in paths])
    scores, flags = np.array([one.score for one in found]), np.array([one.is_anomaly for one in found])
    np.savez(run / "test.npz", scores=scores, is_bad=is_bad)
    shares = {
        "image_auroc": roc_auc_score(is_bad, scores),
        "false_alarms": flags[~is_bad].mean(),
        "recall": flags[is_bad].mean(),
        "recall_at_a_true_5": np.mean(scores[is_bad] > np.quantile(scores[~is_bad], 0.95)),
    }
    groups = model.thresholds.independent if model.thresholds.grouped else None
    return {name: round(100 * float(share), 1) for name, share in shares.items()} | {"groups": groups}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=["frames", "as-is"])
    parser.add_argument("sets", nargs="+", type=pathlib.Path, help="folders in the MVTec AD layout")
    parser.add_argument("--work", type=pathlib.Path, required=True, help="where the sets and the models are kept")
    parser.add_argument("--preset", default="default")
    parser.add_argument("--set", action="append", default=[], dest="settings")
    parser.add_argument("--seed", type=int, default=0, help="of the first set's parts; each further set takes the next")
    args = parser.parse_args()
    for seed, data in enumerate(args.sets, args.seed):
        name = f"{data.name}-frames-{seed}" if args.case == "frames" else data.name
        if args.case == "frames":
            source, data = data, args.work / name
            if not data.exists():
                make_frames(source, seed, data)
        common.show(args.case, set=name, preset=args.preset, **measure(data, args, args.work / f"{name}-{args.preset}"))


if __name__ == "__main__":
    main()
