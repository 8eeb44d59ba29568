"""What verdicts gain. They come from one half of a set's test images, and the figures from the other half."""

import argparse
import csv
import dataclasses
import pathlib
import re
import tempfile

import common
import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics import roc_auc_score

import offnorm
from offnorm.base.machine import side_by_side
from offnorm.calibration import confirming, observed, passes
from offnorm.calibration.judged import Judged
from offnorm.config.scoring import ThresholdSettings
from offnorm.export.saved_model.parts import Parts
from offnorm.runtime.images import reading
from offnorm.runtime.model import card
from offnorm.scoring.lesson import Lesson
from offnorm.updating import teaching

CASES = ("curve", "wrong", "kinds", "command")
USUAL = 10  # bad verdicts, and as many good ones


def describe_tests(data: pathlib.Path, run: pathlib.Path) -> dict[str, np.ndarray]:
    """Each test image's name, score and descriptors. They and the model are kept in `run`."""
    kept = run / "described.npz"
    if not card.is_model(str(run / "model")):
        common.fit(data, "default", ["threshold.paint_defects=false"], run)
    if not kept.exists():
        parts, paths = Parts.of(offnorm.load(run)), sorted(map(str, data.glob("test/*/*")))
        steps = passes.Reconstructing(parts.trained), passes.Judge(parts.distribution, parts.trained.frame)
        found = list(side_by_side(lambda path: confirming.describe(reading.read(path).encoded(), *steps), paths))
        tables = {name: [own[name] for _, own in found] for name in found[0][1]}
        np.savez(kept, name=paths, score=np.float32([score for score, _ in found]), **tables)
    return dict(np.load(kept))


@dataclasses.dataclass(frozen=True)
class Result:
    """On the half without verdicts, in per cent. Each array has the figure before learning, and after."""

    auroc: np.ndarray
    false_alarms: np.ndarray
    recall: np.ndarray
    declined: bool
    confirmed_flagged: int


class Trials:
    """One set and its model. Every trial goes through the product's own `teach`."""

    def __init__(self, data: pathlib.Path, args: argparse.Namespace) -> None:
        self.name, self.model = data.name, str(args.work / f"{data.name}-default-0/model")
        self.tests = describe_tests(data, pathlib.Path(self.model).parent)
        self.paths = [pathlib.Path(name) for name in self.tests["name"]]
        self.kinds = np.array([path.parent.name for path in self.paths])
        self.is_bad, self.scores = self.kinds != "good", self.tests["score"]
        self.groups = [re.match(args.group_pattern, path.name) for path in self.paths]
        self.record = observed.load_record(f"{self.model}/{card.PARTS}")
        self.thresholds, self.random_good = card.Card.load(self.model).thresholds, args.random_good

    def halves(self, seed: int) -> np.ndarray:
        """Which images may get verdicts: half of the groups, or else half of each kind."""
        random = np.random.default_rng(seed)
        if all(self.groups):
            groups = [found[0] for found in self.groups]
            names = random.permutation(sorted(set(groups)))
            return np.isin(groups, names[: (len(names) + seed % 2) // 2])
        shuffled = [random.permutation(np.flatnonzero(self.kinds == kind)) for kind in np.unique(self.kinds)]
        return np.isin(np.arange(len(self.kinds)), np.concatenate([rows[: len(rows) // 2] for rows in shuffled]))

    def verdicts(self, seed: int, count: int, kind: str = "", wrong: int = 0) -> dict[int, bool]:
        """By row, whether the image is called bad. The bad ones are drawn, and the good ones score highest."""
        random, offered = np.random.default_rng([seed, 1]), self.halves(seed)
        bad = random.permutation(np.flatnonzero(offered & (self.kinds == kind if kind else self.is_bad)))
        good = random.permutation(np.flatnonzero(offered & ~self.is_bad))
        rows = [*bad[:count], *(good if self.random_good else good[np.argsort(-self.scores[good])])[:count]]
        mistaken = random.choice(rows, wrong, replace=False)
        return {row: bool(self.is_bad[row]) != (row in mistaken) for row in rows}

    def learn(self, verdicts: dict[int, bool]) -> tuple[teaching.Taught, np.ndarray]:
        """With every test image's new score."""
        described = {name: self.tests[name] for name in self.tests if self.tests[name].ndim == 2}
        images = [
            Judged.of(str(row), is_bad, float(self.scores[row]), {name: own[row] for name, own in described.items()})
            for row, is_bad in verdicts.items()
        ]
        rule = ThresholdSettings(**self.thresholds.settings.model_dump())
        taught = teaching.teach(images, self.record, self.thresholds, Lesson(), rule)
        return taught, np.asarray(taught.lesson(self.scores, described))

    def run(self, seed: int, count: int, kind: str = "", wrong: int = 0) -> Result:
        """Given a `kind`, the bad verdicts are all of it, and the figures are on the other kinds."""
        verdicts = self.verdicts(seed, count, kind, wrong)
        taught, scores = self.learn(verdicts)
        counted = ~self.halves(seed) & (self.kinds != kind)
        is_bad, both = self.is_bad[counted], np.array([self.scores, scores])[:, counted]
        flags = both > np.array([[self.thresholds.image], [taught.thresholds.image]])
        return Result(
            100 * np.array([roc_auc_score(is_bad, own) for own in both]),
            100 * flags[:, ~is_bad].mean(1),
            100 * flags[:, is_bad].mean(1),
            bool(taught.declined),
            sum(int(scores[row] > taught.thresholds.image) for row, called_bad in verdicts.items() if not called_bad),
        )


def mean(results: list[Result], figure: str) -> np.ndarray:
    return np.mean([getattr(result, figure) for result in results], 0)


def report(case: str, trials: Trials, results: list[Result], **facts: object) -> np.ndarray:
    """Prints the means, and returns AUROC's."""
    means = {name: mean(results, name).round(1).tolist() for name in ("auroc", "false_alarms", "recall")}
    worst = min(result.auroc[1] - result.auroc[0] for result in results)
    counts = {name: sum(getattr(result, name) for result in results) for name in ("declined", "confirmed_flagged")}
    common.show(case, set=trials.name, **facts, **means, worst_trial=round(worst, 1), **counts)
    return mean(results, "auroc")


def curve(sets: list[Trials], args: argparse.Namespace) -> None:
    auroc = np.array(
        [
            [report("curve", one, [one.run(seed, n) for seed in args.seeds], verdicts=n) for n in args.verdicts]
            for one in sets
        ]
    )
    errors = 100 - np.hstack([auroc[:, :1, 0], auroc[:, :, 1]])
    counts = [0, *args.verdicts]
    common.show("curve", verdicts=counts, mean_error=errors.mean(0).round(2).tolist())
    if args.plot:
        figure = Figure((7, 4), layout="constrained")
        panel = figure.add_subplot(xlabel="bad verdicts, and as many good ones", ylabel="100 - image AUROC")
        for one, own in zip(sets, errors, strict=True):
            panel.plot(counts, own, ".-", linewidth=1, label=one.name)
        panel.plot(counts, errors.mean(0), "ko-", linewidth=2.5, label="mean")
        panel.set(xticks=counts, ylim=(0, None))
        panel.spines[["top", "right"]].set_visible(False)
        figure.legend(loc="outside right upper", frameon=False)
        figure.savefig(args.plot)


def through_the_command(trials: Trials, count: int) -> None:
    """Times `offnorm learn`, and compares its model's scores, through `predict`, with those of `Trials`."""
    verdicts, rows = trials.verdicts(0, count), np.flatnonzero(~trials.halves(0))
    with tempfile.TemporaryDirectory() as scratch:
        folder = pathlib.Path(scratch)
        for name, wanted in (("good", False), ("bad", True)):
            chosen = [trials.paths[row] for row, is_bad in verdicts.items() if is_bad == wanted]
            common.link_all(chosen, folder / "verdicts" / name)
        learned = common.measure(*common.OFFNORM, "learn", trials.model, folder / "verdicts", "--out", folder / "new")
        common.measure(
            *common.OFFNORM, "predict", folder / "new", *(trials.paths[row] for row in rows), "--out", folder / "scores"
        )
        with open(folder / "scores/predictions.csv", newline="") as file:
            by_path = {row["path"]: float(row["score"]) for row in csv.DictReader(file)}
    scores = np.array([by_path[str(trials.paths[row])] for row in rows])
    common.show(
        "command",
        set=trials.name,
        verdicts=len(verdicts),
        seconds=learned.seconds,
        peak_mib=learned.peak_mib,
        auroc=[round(100 * roc_auc_score(trials.is_bad[rows], own), 1) for own in (trials.scores[rows], scores)],
        largest_difference=float(np.abs(scores - trials.learn(verdicts)[1][rows]).max()),
        said=learned.output,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=pathlib.Path, help="folders in the MVTec AD layout")
    parser.add_argument("--work", type=pathlib.Path, required=True, help="models are kept here, as by accuracy.py")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES[:3])
    parser.add_argument("--verdicts", nargs="+", type=int, default=[3, 5, 10, 25], help="`command` takes the last")
    parser.add_argument("--seeds", nargs="+", type=int, default=list(range(5)))
    parser.add_argument("--random-good", action="store_true", help="draw the good verdicts, whatever their scores")
    parser.add_argument("--group-pattern", default=r"(slide|kos)\d+", help="a name's start that keeps images together")
    parser.add_argument("--plot", type=pathlib.Path, help="a file for the curve, such as curve.svg")
    args = parser.parse_args()
    sets = [Trials(data, args) for data in args.sets]
    if "curve" in args.cases:
        curve(sets, args)
    for one in sets if "wrong" in args.cases else ():
        report("wrong", one, [one.run(seed, USUAL, wrong=2) for seed in args.seeds])
    for one in sets if "kinds" in args.cases else ():
        kinds = np.unique(one.kinds[one.is_bad]).tolist()
        for kind in kinds if len(kinds) > 1 else ():
            report("kinds", one, [one.run(seed, USUAL, kind) for seed in args.seeds], learned=kind)
    for one in sets if "command" in args.cases else ():
        through_the_command(one, args.verdicts[-1])


if __name__ == "__main__":
    main()
