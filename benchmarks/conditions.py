"""False alarms and recall away from the training images: changed conditions, dirty data and products."""

import argparse
import collections
import itertools
import pathlib
import random
import re
import sys
import tempfile
from collections.abc import Sequence
from typing import Any

import changed
import common
import numpy as np
from PIL import Image
from sklearn.metrics import roc_auc_score

import offnorm

ADAPTED_ON = 20
OUT_OF_PLACE = 0.12  # of each side
Paths = Sequence[pathlib.Path]


def split_of(args: argparse.Namespace, data: pathlib.Path) -> tuple[Paths, Paths]:
    """The good and the defective test images, each in a fixed random order and cut to `--images`."""
    paths = sorted(data.glob("test/*/*"))
    random.Random(0).shuffle(paths)
    good, bad = ([path for path in paths if (path.parent.name == "good") == wanted] for wanted in (True, False))
    return good[: args.images], bad[: args.images]


def model_of(args: argparse.Namespace, data: pathlib.Path) -> pathlib.Path:
    run = args.work / f"{data.name}-default-0"
    return run if (run / "model").exists() else trained(data, [], run)


def trained(data: pathlib.Path, settings: Sequence[str], run: pathlib.Path) -> pathlib.Path:
    common.fit(data, "default", ["threshold.paint_defects=false", *settings], run)
    return run


def judged(model: pathlib.Path, good: Paths, bad: Paths, change: changed.Change | None = None) -> dict[str, Any]:
    found = offnorm.load(model).predict(changed.read(path, change) if change else path for path in [*good, *bad])
    flags = np.array([one.is_anomaly for one in found])
    return {
        "image_auroc": round(100 * roc_auc_score([0] * len(good) + [1] * len(bad), [one.score for one in found]), 1),
        "recall": round(100 * flags[len(good) :].mean(), 1),
        "false_alarms": int(flags[: len(good)].sum()),
        "good": len(good),
    }


def everyday(args: argparse.Namespace) -> None:
    pooled, total = collections.Counter[str](), 0
    for data in args.sets:
        model, (good, _) = offnorm.load(model_of(args, data)), split_of(args, data)
        alarms = {
            name: sum(found.is_anomaly for found in model.predict(changed.read(path, change) for path in good))
            for name, change in changed.EVERYDAY.items()
        }
        common.show("everyday", set=data.name, good=len(good), **alarms)
        pooled.update(alarms)
        total += len(good)
    common.show("everyday", set="pooled, %", **{name: round(100 * count / total, 1) for name, count in pooled.items()})


def camera(args: argparse.Namespace) -> None:
    """The model learns the middle of each image, so that a move of the crop brings in real pixels.

    The images take the directions in turn. `out_of_place` should be rejected where the good images keep their place.
    """
    still = changed.cropped()
    conditions = {
        "unchanged": [[still]],
        "moved": [[changed.cropped(0.02, down, across)] for down in (1, -1) for across in (1, -1)],
        "falling_off": [[still, changed.falling_off(0.15, degrees)] for degrees in range(0, 360, 45)],
        "out_of_place": [[changed.moved(share), still] for share in (OUT_OF_PLACE, -OUT_OF_PLACE)],
    }
    pooled, total = collections.Counter[str](), 0
    for data in args.sets:
        model, (good, bad) = offnorm.load(_cropped_model(args, data)), split_of(args, data)
        rejected = {name: _rejected(model, good, ways) for name, ways in conditions.items()}
        recall = round(100 * _rejected(model, bad, [[still]]) / len(bad), 1)
        common.show("camera", set=data.name, good=len(good), **rejected, recall=recall)
        pooled.update({name: count for name, count in rejected.items() if name != "out_of_place"})
        total += len(good)
    common.show("camera", set="pooled, %", **{name: round(100 * count / total, 1) for name, count in pooled.items()})


def _cropped_model(args: argparse.Namespace, data: pathlib.Path) -> pathlib.Path:
    run = args.work / f"{data.name}-cropped"
    if (run / "model").exists():
        return run
    with tempfile.TemporaryDirectory() as scratch:
        folder = pathlib.Path(scratch, "train/good")
        folder.mkdir(parents=True)
        for path in data.glob("train/good/*"):
            Image.fromarray(changed.read(path, changed.cropped())).save(folder / f"{path.stem}.png", compress_level=1)
        return trained(pathlib.Path(scratch), [], run)


def _rejected(model: Any, paths: Paths, ways: Sequence[Sequence[changed.Change]]) -> int:
    images = (changed.read(path, *way) for path, way in zip(paths, itertools.cycle(ways)))
    return sum(found.is_anomaly for found in model.stream(images))


def adapt(args: argparse.Namespace) -> None:
    """The new normals are good test images, since a changed training image is nearly known. They are not judged."""
    for data in args.sets:
        run, (good, bad) = model_of(args, data), split_of(args, data)
        normals, good = good[:ADAPTED_ON], good[ADAPTED_ON:]
        if not good:
            sys.exit(f"{data} needs more than {ADAPTED_ON} good test images.")
        common.show("adapt", set=data.name, change="none", **judged(run, good, bad))
        for name in args.changes:
            with tempfile.TemporaryDirectory() as scratch:
                folder, out = pathlib.Path(scratch, "normals"), pathlib.Path(scratch, "out")
                folder.mkdir()
                for path in normals:
                    Image.fromarray(changed.read(path, changed.LARGE[name])).save(folder / f"{path.stem}.png")
                seconds = common.measure(*common.OFFNORM, "adapt", run, folder, "--out", out).seconds
                figures = judged(out, good, bad, changed.LARGE[name])
            common.show("adapt", set=data.name, change=name, seconds=seconds, **figures)


def dirty(args: argparse.Namespace) -> None:
    """Defective test images make up 5% of the training images. Both models are judged on the others."""
    for data in args.sets:
        train, (good, bad) = sorted(data.glob("train/good/*")), split_of(args, data)
        moved, folder = round(len(train) / 19), args.work / f"{data.name}-dirty-data"
        common.link_all([*train, *bad[:moved]], folder / "train/good")
        run = trained(folder, [], args.work / f"{data.name}-dirty")
        for count, model in ((0, model_of(args, data)), (moved, run)):
            common.show("dirty", set=data.name, defects=count, **judged(model, good, bad[moved:]))


def products(args: argparse.Namespace) -> None:
    """The last product is kept from training, to see whether it is flagged as unknown."""

    def product_of(path: pathlib.Path) -> str:
        return re.search(args.pattern, path.name)[1]

    for data in args.sets:
        train, folder = sorted(data.glob("train/good/*")), args.work / f"{data.name}-products-data"
        unknown = max(map(product_of, train))
        folder.mkdir(parents=True, exist_ok=True)
        for path in train:
            if product_of(path) != unknown:
                (folder / path.name).write_bytes(path.read_bytes())
        run = trained(folder, [f"data.product_pattern={args.pattern}"], args.work / f"{data.name}-products")
        model, counts = offnorm.load(run), collections.defaultdict(collections.Counter)
        for label, paths in zip(("good", "bad"), split_of(args, data), strict=True):
            for path, found in zip(paths, model.predict(paths), strict=True):
                name = product_of(path)
                is_right = found.product == ("" if name == unknown else name)
                counts[name].update({label: 1, f"{label}_flagged": found.is_anomaly, f"{label}_recognised": is_right})
        for name, counted in sorted(counts.items()):
            threshold = None if name == unknown else round(model.card.thresholds.of(name).image, 2)
            common.show("products", set=data.name, product=name, threshold=threshold, **counted)


def stream(args: argparse.Namespace) -> None:
    """Streams of good test images, drawn with replacement: false warnings, and how soon a change is named."""
    from offnorm.runtime.images import properties, reading
    from offnorm.runtime.model.drift import DriftWatch

    for data in args.sets:
        model, (good, _) = offnorm.load(model_of(args, data)), split_of(args, data)
        for name, change in {"none": changed.EVERYDAY["unchanged"], **changed.LARGE}.items():
            images = [changed.read(path, change) for path in good]
            results = [
                (found.p_value, found.properties | properties.position(reading.from_array(image)))
                for image, found in zip(images, model.predict(images), strict=True)
            ]
            watch, draws = (
                DriftWatch(model.card),
                random.Random(0).choices(results, k=args.stream if name == "none" else 50),
            )
            warnings = [(at, drift) for at, result in enumerate(draws, 1) if (drift := watch.add(*result))]
            first = {"after": warnings[0][0], "last_said": warnings[-1][1].describe()} if warnings else {}
            common.show("stream", set=data.name, change=name, images=len(draws), warnings=len(warnings), **first)


def main() -> None:
    cases = {case.__name__: case for case in (everyday, camera, adapt, dirty, products, stream)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=cases)
    parser.add_argument("sets", nargs="+", type=pathlib.Path, help="folders in the MVTec AD layout")
    parser.add_argument("--work", type=pathlib.Path, required=True, help="as for accuracy.py, whose models are reused")
    parser.add_argument("--images", type=int, help="the most good, and the most defective, test images of a set")
    parser.add_argument("--changes", nargs="+", choices=changed.LARGE, default=list(changed.LARGE), help="for adapt")
    parser.add_argument("--pattern", default="^([^_]+)_", help="finds the product in a file's name")
    parser.add_argument("--stream", type=int, default=100_000, help="the length of the unchanged stream")
    args = parser.parse_args()
    cases[args.case](args)


if __name__ == "__main__":
    main()
