"""What bad images among the good ones do to `adapt` and `recalibrate`, and that real changes still go through.

    python benchmarks/updates.py MODEL SET [--commands adapt recalibrate] [--cases one_bad dim ...]

SET has the MVTec AD layout, and MODEL has seen none of its test images. Without SET, it is new images like the
demo's. The first 20 good test images update the model. The others, and 30 defective ones, judge it.
"""

import argparse
import pathlib
import subprocess
import tempfile
from typing import NamedTuple

import changed
import common
import numpy as np
from PIL import Image

import offnorm
from offnorm.data import synthetic

JUDGED = 30


class Case(NamedTuple):
    good: int
    bad: int = 0
    change: changed.Change = changed.gain(1)
    blank: int = 0


CASES = {
    "clean": Case(20),
    "ten_clean": Case(10),
    "one_bad": Case(19, 1),
    "three_bad": Case(17, 3),
    "one_bad_of_ten": Case(9, 1),
    "blank": Case(19, blank=1),
    "mostly_bad": Case(6, 14),
    "all_bad": Case(0, 20),
    "dim": Case(20, change=changed.gain(0.6)),
    "dim_one_bad": Case(19, 1, changed.gain(0.6)),
    "blurred": Case(20, change=changed.blurred(3)),
    "moved": Case(20, change=changed.moved(0.06)),
    "moved_three_bad": Case(17, 3, changed.moved(0.06)),
}


def update(command: str, model: str, images: list[np.ndarray], scratch: pathlib.Path) -> tuple[int, str]:
    """The command's exit status, and what it said."""
    (scratch / "new").mkdir()
    for number, image in enumerate(images):
        Image.fromarray(image).save(scratch / "new" / f"{number:02}.png")
    process = subprocess.run(
        [*common.OFFNORM, command, model, scratch / "new", "--out", scratch / "out"], capture_output=True, text=True
    )
    return process.returncode, process.stdout + process.stderr


def judged(model: str, good: list[np.ndarray], bad: list[np.ndarray]) -> dict[str, object]:
    loaded = offnorm.load(model)
    found, alarms = (sum(bool(one.is_anomaly) for one in loaded.predict(images)) for images in (bad, good))
    threshold = round(loaded.card.thresholds.image, 2)
    return {"threshold": threshold, "found": f"{found} of {len(bad)}", "false_alarms": f"{alarms} of {len(good)}"}


def run(args: argparse.Namespace, data: pathlib.Path) -> None:
    good = sorted(data.glob("test/good/*"))
    defective = sorted(set(data.glob("test/*/*")) - set(good))
    bad = [defective[at] for at in np.linspace(0, len(defective) - 1, JUDGED).round().astype(int)]
    slipped_in = [path for path in defective if path not in bad]

    def judging(change: changed.Change) -> list[list[np.ndarray]]:
        return [[changed.read(path, change) for path in paths] for paths in (good[20 : 20 + JUDGED], bad)]

    common.show("updates", command="none", **judged(args.model, *judging(changed.gain(1))))
    for name in args.cases:
        case = CASES[name]
        images = [changed.read(path, case.change) for path in [*good[: case.good], *slipped_in[: case.bad]]]
        images += [changed.read(good[0], changed.gain(0))] * case.blank
        for command in args.commands:
            with tempfile.TemporaryDirectory() as scratch:
                status, said = update(command, args.model, images, pathlib.Path(scratch))
                figures = {} if status else judged(f"{scratch}/out", *judging(case.change))
            common.show("updates", command=command, case=name, status=status, **figures, said=said)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("set", nargs="?", type=pathlib.Path)
    parser.add_argument("--commands", nargs="+", choices=["adapt", "recalibrate"], default=["adapt", "recalibrate"])
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as like_the_demo:
        if not args.set:
            synthetic.write_set(like_the_demo, train=0, test=30, seed=1)
        run(args, args.set or pathlib.Path(like_the_demo))


if __name__ == "__main__":
    main()
