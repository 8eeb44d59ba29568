"""The tissue preset on `colon`: its tiles under other stains, and its speed."""

import argparse
import functools
import pathlib
import sys
import time

import common
import numpy as np
from PIL import Image
from scipy import stats
from skimage import color

GROUPED = r"data.group_pattern=^(slide\d+)"


@functools.cache
def read(path: pathlib.Path) -> np.ndarray:
    return np.asarray(Image.open(path))


def restained(pixels: np.ndarray, haematoxylin: float, eosin: float) -> np.ndarray:
    """With each stain's optical density multiplied, after Ruifrok and Johnston's colour deconvolution."""
    amounts = -np.log(np.maximum(pixels, 1) / 255) @ color.hed_from_rgb
    return np.round(255 * np.exp(-(amounts * (haematoxylin, eosin, 1)) @ color.rgb_from_hed).clip(0, 1)).astype("u1")


def tiles(args: argparse.Namespace) -> None:
    import offnorm

    model, paths = offnorm.load(args.run), sorted(args.data.glob("test/*/*"))
    is_tumour = np.array([path.parent.name != "good" for path in paths])
    for haematoxylin, eosin in ((1, 1), (0.8, 0.8), (0.8, 1.2), (1.2, 0.8), (1.2, 1.2)):
        found = model.predict([restained(read(path), haematoxylin, eosin) for path in paths])
        scores, flags = np.array([one.score for one in found]), np.array([one.is_anomaly for one in found])
        wins = stats.mannwhitneyu(scores[is_tumour], scores[~is_tumour]).statistic
        common.show(
            "tiles",
            haematoxylin=haematoxylin,
            eosin=eosin,
            image_auroc=round(100 * wins / is_tumour.sum() / (~is_tumour).sum(), 1),
            false_alarms=round(flags[~is_tumour].mean(), 3),
            recall=round(flags[is_tumour].mean(), 3),
        )


def speed(args: argparse.Namespace) -> None:
    for run in (args.run, *([args.against] if args.against else [])):
        done = common.measure(sys.executable, __file__, "--time", run, args.data)
        common.show("speed", model=str(run), tiles_per_s=done.last_json(), peak_mib=done.peak_mib)


def time_tiles(run: str, data: str) -> None:
    """Through the signature that `offnorm slide` uses."""
    import offnorm

    model = offnorm.load(run)
    batches = np.split(np.stack([read(path) for path in sorted(pathlib.Path(data).glob("test/*/*"))[:144]]), 9)
    model.run("pixels", batches.pop())
    began = time.perf_counter()
    for batch in batches:
        model.run("pixels", batch)
    print(round(128 / (time.perf_counter() - began), 1))


def fit_if_absent(args: argparse.Namespace) -> None:
    if not (args.run / "model").exists():
        common.fit(args.data, "tissue", [GROUPED, f"seed={args.seed}"], args.run)


def main() -> None:
    measures = {"tiles": tiles, "speed": speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=measures)
    parser.add_argument("data", type=pathlib.Path, help="the folder colon")
    parser.add_argument("run", type=pathlib.Path, help="unless it holds a model, one is fitted there, grouped by slide")
    parser.add_argument("--against", type=pathlib.Path, help="speed: another model to time")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    fit_if_absent(args)
    measures[args.what](args)


if __name__ == "__main__":
    time_tiles(*sys.argv[2:]) if sys.argv[1:2] == ["--time"] else main()
