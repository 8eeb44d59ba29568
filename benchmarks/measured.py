"""Heights, depths and temperatures: AUROC, recall and false alarms on generated sets.

python benchmarks/measured.py OUT [--only kelvin heights] [--preset fast] [--set KEY=VALUE]
"""

import argparse
import dataclasses
import pathlib
from collections.abc import Callable

import common
import numpy as np
import tifffile
from scipy import ndimage
from sklearn import metrics

SIDE, TRAIN, GOOD, BAD = 160, 40, 30, 12
Random = np.random.Generator
Fault = Callable[[np.ndarray, Random], np.ndarray]
ROWS, COLUMNS = np.indices((SIDE, SIDE)) / SIDE


def waves(random: Random, width: float) -> np.ndarray:
    smooth = ndimage.gaussian_filter(random.normal(size=(SIDE, SIDE)), width, mode="wrap")
    return smooth / smooth.std()


def disc(random: Random, radius: float) -> np.ndarray:
    """1 within `radius` pixels of a place in the middle of the image, with a soft edge."""
    row, column = random.uniform(0.3, 0.7, 2)
    return np.clip((radius - SIDE * np.hypot(ROWS - row, COLUMNS - column)) / 2 + 0.5, 0, 1)


def board(random: Random) -> np.ndarray:
    """22 to 32 °C: a board with three warm parts."""
    places = ((0.3, 0.3, 8), (0.35, 0.7, 5), (0.7, 0.5, 6))
    row, column = random.normal(0, 0.005, 2)
    warm = sum(rise * np.exp(-((ROWS - y - row) ** 2 + (COLUMNS - x - column) ** 2) / 0.015) for y, x, rise in places)
    return 23 + random.uniform(-0.6, 0.6) + warm + 0.15 * waves(random, 10) + random.normal(0, 0.05, ROWS.shape)


def cap(random: Random) -> np.ndarray:
    """592 to 600 mm from the sensor: a slightly tilted dome, with NaN for 2% of the pixels and in a few holes."""
    tilt = random.normal(0, 0.3, 2)
    dome = 7 * np.exp(-((ROWS - 0.5) ** 2 + (COLUMNS - 0.5) ** 2) / 0.1)
    depth = 599.5 - dome + tilt[0] * (ROWS - 0.5) + tilt[1] * (COLUMNS - 0.5) + random.normal(0, 0.05, ROWS.shape)
    return np.where((random.random(ROWS.shape) < 0.02) | (waves(random, 2) > 2.6), np.nan, depth)


def on_belt(random: Random) -> np.ndarray:
    """The same, above a belt at 900 mm."""
    return np.where(np.hypot(ROWS - 0.5, COLUMNS - 0.5) < 0.42, cap(random), random.normal(900, 0.1, ROWS.shape))


def filled(fill: float) -> Callable[[np.ndarray], np.ndarray]:
    return lambda values: np.nan_to_num(values, nan=fill).astype(np.float32)


def whole(fill: int) -> Callable[[np.ndarray], np.ndarray]:
    return lambda values: np.nan_to_num(values, nan=fill).round().astype(np.uint16)


def raised(by: float, radius: float) -> Fault:
    return lambda values, random: values + by * disc(random, radius)


def lost(values: np.ndarray, random: Random) -> np.ndarray:
    return np.where(disc(random, 16) > 0.5, np.nan, values)


@dataclasses.dataclass(frozen=True)
class Form:
    scene: Callable[[Random], np.ndarray]
    stored: Callable[[np.ndarray], np.ndarray]
    faults: dict[str, Fault]


HEAT = {"40 K hotter": raised(40, 1e3), "4 K hotter": raised(4, 1e3), "spot of 3 K, 8 px": raised(3, 4)}
SHAPE = {"dent of 1 mm, 14 px": raised(1, 7), "missing, 32 px": lost, "5 mm further": raised(5, 1e3)}
FORMS = {
    "kelvin": Form(board, lambda celsius: whole(0)(100 * (celsius + 273.15)), HEAT),
    "celsius": Form(board, filled(0), HEAT),
    "heights": Form(cap, filled(0), SHAPE),
    "heights-nan": Form(cap, filled(np.nan), SHAPE),
    "negative": Form(cap, lambda depth: filled(-9999)(596 - depth), SHAPE),
    "belt": Form(on_belt, filled(0), SHAPE),
    "whole-mm": Form(cap, whole(65535), SHAPE | {"dent of 3 mm, 14 px": raised(3, 7)}),
}


def write_set(form: Form, folder: pathlib.Path) -> None:
    random = np.random.default_rng(0)
    kinds = {"train/good": (TRAIN, None), "test/good": (GOOD, None)}
    for name, (count, fault) in (kinds | {f"test/{name}": (BAD, fault) for name, fault in form.faults.items()}).items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            values = form.scene(random)
            tifffile.imwrite(folder / name / f"{number}.tif", form.stored(fault(values, random) if fault else values))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=pathlib.Path)
    parser.add_argument("--only", nargs="+", choices=FORMS, default=list(FORMS))
    parser.add_argument("--preset", default="fast")
    parser.add_argument("--set", action="append", default=[])
    args = parser.parse_args()
    import offnorm

    for name in args.only:
        data, run = args.out / name / "data", args.out / name / "run"
        write_set(FORMS[name], data)
        common.fit(data, args.preset, args.set, run)
        model = offnorm.load(run)
        good = model.predict(sorted(data.glob("test/good/*")))
        figures = {}
        for fault in FORMS[name].faults:
            bad = model.predict(sorted((data / "test" / fault).iterdir()))
            auroc = metrics.roc_auc_score([0] * len(good) + [1] * len(bad), [one.score for one in good + bad])
            figures[fault] = {"auroc": round(100 * auroc, 1), "found": f"{sum(one.is_anomaly for one in bad)}/{BAD}"}
        painted = model.card.thresholds.sensitivity
        alarms = f"{sum(one.is_anomaly for one in good)}/{GOOD}"
        common.show(name, false_alarms=alarms, painted=painted and painted.model_dump(), **figures)


if __name__ == "__main__":
    main()
