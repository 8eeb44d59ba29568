"""A part that lies loose on a belt, beside the same set without one: false alarms, recall and the added time.

Each image is laid on a larger frame, moved and turned. Only the test images get dirt, and only beside the part.
"""

import argparse
import collections
import pathlib
import shutil
import time
from collections.abc import Sequence
from typing import Any

import common
import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage
from sklearn.metrics import roc_auc_score

import offnorm

MOVE = 0.15  # of the image's side, along each axis
FRAME = 1.5  # times the image's side, which leaves room for the move and the turn
FADE = 0.02  # of that side: over this, the image's own background passes into the belt
CRUMBS, CRUMB_RADII, CLEARANCE = 12, (0.005, 0.02), 0.03  # the last two of the side
WITHOUT_A_WHOLE_PART, TIMED = 10, 20  # images
COARSE = 4  # pixels: distances and silhouettes need be no finer
CUT_SHARE = 0.25  # of the part's width


def silhouette_of(image: Image.Image) -> Image.Image:
    """White on the largest piece that differs much from the image's rim."""
    differences = np.abs(np.asarray(image.reduce(COARSE)) - _rim_colour(image)).max(-1)
    pieces, _ = ndimage.label(ndimage.binary_opening(differences > 0.3 * differences.max()))
    largest = ndimage.binary_fill_holes(pieces == 1 + np.bincount(pieces.ravel())[1:].argmax())
    return Image.fromarray(largest * np.uint8(255)).resize(image.size, Image.Resampling.BILINEAR)


def _rim_colour(image: Image.Image) -> np.ndarray:
    pixels = np.asarray(image)
    return np.median(np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]]), 0)


def on_a_belt(path: pathlib.Path, degrees: float, shift: Sequence[float]) -> tuple[Image.Image, np.ndarray]:
    """The frame, and where the part is in it. The belt has the colour of the image's rim."""
    image = Image.open(path).convert("RGB")
    side, part, colour = image.width, silhouette_of(image), tuple(_rim_colour(image).astype(int))
    to_the_edge = np.minimum(np.arange(side), np.arange(side)[::-1])
    fading = np.minimum(np.minimum.outer(to_the_edge, to_the_edge) / (FADE * side), 1)
    opacity = Image.fromarray(np.maximum(255 * fading, part).astype(np.uint8))

    def laid(picture: Image.Image, on: Any, resampling: Image.Resampling) -> Image.Image:
        frame = Image.new(picture.mode, (round(FRAME * side),) * 2, on)
        frame.paste(picture, ((frame.width - side) // 2,) * 2, opacity)
        return frame.rotate(degrees, resampling, translate=tuple(np.multiply(shift, side)), fillcolor=on)

    return laid(image, colour, Image.Resampling.BICUBIC), np.asarray(laid(part, 0, Image.Resampling.NEAREST)) > 127


def littered(frame: Image.Image, part: np.ndarray, random: np.random.Generator) -> Image.Image:
    """Half of the crumbs lie about as near to the part as the clearance allows."""
    side, distances = frame.width / FRAME, COARSE * ndimage.distance_transform_edt(~part[::COARSE, ::COARSE])
    for number in range(CRUMBS):
        radius = random.uniform(*CRUMB_RADII) * side
        room = distances - radius - CLEARANCE * side
        y, x = COARSE * random.choice(np.argwhere((room > 0) & (room < (CLEARANCE * side if number % 2 else np.inf))))
        colour = tuple(random.integers(20, 140) * np.array([4, 3, 2]) // 4)
        ImageDraw.Draw(frame).ellipse([x - radius, y - radius, x + radius, y + radius], colour)
    return frame


def write_belt(data: pathlib.Path, out: pathlib.Path, turn: float, seed: int) -> None:
    """The set in its own layout, with `example.png`, a box as `mask.png`, and frames that show no whole part."""
    random, train = np.random.default_rng(seed), sorted(data.glob("train/good/*"))

    def save(frame: Image.Image, name: pathlib.Path | str) -> None:
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        frame.save((out / name).with_suffix(".jpg"), quality=97, subsampling=0)

    for path in [*train, *sorted(data.glob("test/*/*"))]:
        frame, part = on_a_belt(path, random.uniform(-turn, turn), random.uniform(-MOVE, MOVE, 2))
        save(frame if path in train else littered(frame, part, random), path.relative_to(data))
    for number, path in enumerate(sorted(data.glob("test/good/*"))[:WITHOUT_A_WHOLE_PART]):
        degrees = random.uniform(-turn, turn)
        frame, part = on_a_belt(path, degrees, (0, 0))
        columns = np.flatnonzero(part.any(0))
        shift = -(columns[0] + CUT_SHARE * len(columns)) * FRAME / frame.width
        save(on_a_belt(path, degrees, (shift, 0))[0], f"cut_off/{number}")
        save(littered(on_a_belt(path, 0, (2 * FRAME, 0))[0], part, random), f"empty/{number}")
    frame, part = on_a_belt(train[0], 0, (0, 0))
    box = np.zeros_like(part)
    box[ndimage.find_objects(ndimage.binary_dilation(part, iterations=8).astype(int))[0]] = True
    frame.save(out / "example.png")
    Image.fromarray(box).save(out / "mask.png")


def judged(run: pathlib.Path, data: pathlib.Path) -> dict[str, Any]:
    model, paths = offnorm.load(run), sorted(data.glob("test/*/*"))
    is_bad, found = np.array([path.parent.name != "good" for path in paths]), model.predict(paths)
    flags = np.array([one.is_anomaly for one in found])
    groups = {"good": [one for one, bad in zip(found, is_bad, strict=True) if not bad]}
    groups |= {"bad": [one for one, bad in zip(found, is_bad, strict=True) if bad]}
    groups |= {name: model.predict(sorted(data.glob(f"{name}/*"))) for name in ("empty", "cut_off")}
    reasons = {name: collections.Counter(one.error for one in own if one.error) for name, own in groups.items()}
    return {
        "size": model.card.frame.tile,
        "false_alarms": f"{flags[~is_bad].sum()} of {np.sum(~is_bad)}",
        "recall": round(100 * flags[is_bad].mean(), 1),
        "image_auroc": round(100 * roc_auc_score(is_bad, [one.score for one in found]), 1),
        "reasons": {name: counts for name, counts in reasons.items() if counts},
    }


def milliseconds(runs: dict[str, pathlib.Path], data: pathlib.Path) -> dict[str, float]:
    """Of CPU time on one thread in ONNX Runtime, for the same decoded frames. The models take turns."""
    from offnorm.export.onnx import onnx_export
    from offnorm.runtime.model import onnx_model

    paths, models, times = sorted(data.glob("test/good/*"))[:TIMED], {}, collections.defaultdict(list)
    for name, run in runs.items():
        if not (run / "onnx").exists():
            onnx_export.export(offnorm.load(run), list(map(str, paths)), str(run / "onnx"))
        models[name] = onnx_model.load(run / "onnx", threads=1, device="cpu")
    for image in [np.asarray(Image.open(path)) for path in paths] * 2:
        for name, model in models.items():
            began = time.process_time()
            model.predict(image)
            times[name].append(time.process_time() - began)
    return {name: round(1000 * float(np.median(own)), 1) for name, own in times.items()}


def trained(data: pathlib.Path, settings: Sequence[str], run: pathlib.Path) -> pathlib.Path:
    if not (run / "model").exists():
        common.fit(data, "default", ["threshold.paint_defects=false", *settings], run)
        shutil.rmtree(run / "examples")
    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=pathlib.Path, help="in the MVTec AD layout, with square images")
    parser.add_argument("--work", type=pathlib.Path, required=True, help="as for accuracy.py, whose models are reused")
    parser.add_argument("--turns", nargs="*", type=int, default=[20, 180], help="the largest turn of each belt")
    parser.add_argument("--seed", type=int, default=0, help="of the belts and the training")
    parser.add_argument("--set", action="append", default=[], help="a further setting for every model")
    parser.add_argument("--only-belts", action="store_true", help="leave out the sets as they are")
    parser.add_argument("--time", action="store_true", help="export both models, which should be of one size")
    args = parser.parse_args()
    for data in args.sets:
        plain, settings = args.work / f"{data.name}-default-{args.seed}", [f"seed={args.seed}", *args.set]
        if not args.only_belts:
            common.show("belts", set=data.name, turn=None, **judged(trained(data, settings, plain), data))
        for turn in args.turns:
            belt = args.work / f"{data.name}-belt-{turn}-{args.seed}"
            if not (belt / "mask.png").exists():
                write_belt(data, belt, turn, args.seed)
            part = [f"part.{name}={belt / name}.png" for name in ("example", "mask")]
            run = trained(belt / "train", [*settings, *part], belt.with_name(f"{belt.name}-run"))
            common.show("belts", set=data.name, turn=turn, **judged(run, belt))
            if args.time:
                common.show("belts, ms", set=data.name, turn=turn, **milliseconds({"plain": plain, "part": run}, belt))


if __name__ == "__main__":
    main()
