"""What a few verdicts teach: harmless marks, new conditions and kinds of defect; and which slips are caught."""

import argparse
import collections
import functools
import pathlib
import tempfile
from collections.abc import Callable, Sequence

import changed
import common
import marks
import numpy as np
from PIL import Image

import offnorm
from offnorm.base.machine import side_by_side
from offnorm.export.saved_model.parts import Parts
from offnorm.runtime.datasets.entries import UNKNOWN_KIND, Entry
from offnorm.runtime.images import reading
from offnorm.runtime.model import onnx_model
from offnorm.scoring import naming
from offnorm.updating import examining, learning
from offnorm.updating.inspecting import Inspector

VERDICTS, OF_A_KIND = 10, 5
CONDITIONS = {
    "dim": changed.gain(0.55),
    "side_light": lambda image: image * np.linspace(0.5, 1.15, image.shape[1])[:, None],
    "blurred": changed.blurred(2),
}
Paths = Sequence[pathlib.Path]
Draw = Callable[[pathlib.Path], np.ndarray]


def as_it_is(path: pathlib.Path) -> np.ndarray:
    return np.asarray(Image.open(path))


def defect_of(path: pathlib.Path) -> np.ndarray | None:
    mask = path.parents[2] / "ground_truth" / path.parent.name / f"{path.stem}_mask.png"
    return np.asarray(Image.open(mask).convert("L")) > 0 if mask.exists() else None


class Trials:
    """One set and its model. The first good test images get the verdicts, and the others give the figures."""

    def __init__(self, data: pathlib.Path, args: argparse.Namespace, scratch: str) -> None:
        run = args.work / f"{data.name}-default-0"
        if not (run / "model").exists():
            common.fit(data, "default", ["threshold.paint_defects=false"], run)
        self.name, self.model, self.scratch = data.name, offnorm.load(run), pathlib.Path(scratch)
        self.examiner = examining.Examiner.of(Parts.of(self.model))
        self.old, self.random = self.examiner.inspector(self.examiner.parts), np.random.default_rng(args.seed)
        paths = self.random.permutation(sorted(data.glob("test/*/*"))).tolist()
        self.all_good = good = [one for one in paths if one.parent.name == "good"]
        self.all_bad = [one for one in paths if one.parent.name != "good"]
        self.judged, self.bad = good[:VERDICTS], self.all_bad[: args.images]
        self.good, self.drawn_on = good[VERDICTS:][: args.images], (good[VERDICTS:] * args.images)[: args.images]

    def entries(self, paths: Paths, draw: Draw = as_it_is, is_bad: bool = False) -> list[Entry]:
        folder = pathlib.Path(tempfile.mkdtemp(dir=self.scratch))
        entries = []
        for path in paths:
            name = f"{path.parent.name}-{path.stem}.png"
            Image.fromarray(draw(path)).save(folder / name, compress_level=1)
            entries.append(Entry(str(folder / name), name, anomalous=is_bad, kind=path.parent.name if is_bad else ""))
        return entries

    def study(self, entries: Sequence[Entry]) -> learning.Studied:
        return learning.study(self.examiner, self.model.card, entries)

    def rejected(self, model: Inspector, paths: Paths, draw: Draw = as_it_is) -> int:
        images = [reading.from_array(draw(path)).encoded() for path in paths]
        return sum(side_by_side(lambda image: model(model.decode(image)).rejected, images))

    def generalising(self, case: str, name: str, draw: Draw) -> None:
        """Each pair of figures is a count of rejected images, before learning and after."""
        studied = self.study(self.entries(self.judged, draw))
        new, (good, bad) = studied.inspector, self.unchanged
        common.show(
            case,
            set=self.name,
            learned=name,
            in_doubt=len(studied.doubts),
            judged_rejected=sum(one.plain.score > self.old.thresholds.image for one in studied.cases.values()),
            good=len(self.drawn_on),
            good_like_them=self.rejected(new, self.drawn_on, draw),
            different_good=len(self.good),
            good_unchanged=[good, self.rejected(new, self.good) if good else 0],
            bad=len(self.bad),
            bad_like_them=self.rejected(new, self.bad, draw),
            bad_unchanged=[bad, self.rejected(new, self.bad)],
        )

    @functools.cached_property
    def unchanged(self) -> tuple[int, int]:
        return self.rejected(self.old, self.good), self.rejected(self.old, self.bad)

    def marking(self, name: str) -> Draw:
        return lambda path: marks.marked(path, marks.MARKS[name], self.random, defect_of(path))

    @functools.cached_property
    def found(self) -> dict[str, examining.Examined]:
        """The defects that the model rejects, by their paths. The others have no region to name."""
        given, _ = examining.read(
            [Entry(str(path), path.name, anomalous=True) for path in self.all_bad], self.model.card
        )
        examined = examining.for_each("scoring", self.examiner, given)
        limit = self.model.card.thresholds.image
        return {one.entry.path: examined[one.digest] for one in given if examined[one.digest].score > limit}


def harmless_marks(trials: Trials, args: argparse.Namespace) -> None:
    for name in args.marks:
        trials.generalising("marks", name, trials.marking(name))


def ordinary(trials: Trials, args: argparse.Namespace) -> None:
    """What it costs to judge many unmarked good images, false alarms included."""
    new = trials.study(trials.entries(trials.all_good)).inspector
    before, after = (trials.rejected(model, trials.all_bad) for model in (trials.old, new))
    common.show(
        "ordinary", set=trials.name, verdicts=len(trials.all_good), bad=len(trials.all_bad), found=[before, after]
    )


def conditions(trials: Trials, args: argparse.Namespace) -> None:
    for name in args.conditions:
        trials.generalising("conditions", name, functools.partial(changed.read, change=CONDITIONS[name]))


def slips(trials: Trials, args: argparse.Namespace) -> None:
    """Ten bad verdicts, good ones on ten stamped and ten plain parts, and some defects that are judged good."""
    found = list(map(pathlib.Path, trials.found))
    sound = trials.entries(found[:VERDICTS], is_bad=True) + trials.entries(trials.good[:VERDICTS])
    sound += trials.entries(trials.judged, trials.marking("stamp"))
    wrong = trials.entries(found[VERDICTS:][: args.slips])
    doubted = {doubt.entry for doubt in trials.study(sound + wrong).doubts}
    scores = {
        entry.name: [round(trials.found[str(path)].score, 1), entry in doubted]
        for entry, path in zip(wrong, found[VERDICTS:], strict=False)
    }
    common.show("slips", set=trials.name, sound=len(sound), doubted=len(doubted & set(sound)), score_and_caught=scores)


def kinds(trials: Trials, args: argparse.Namespace) -> None:
    """By the look of each image's worst spot. Every kind is also left out in turn, to be met as a new one."""
    looks, usual = np.array([one.look for one in trials.found.values()]), trials.examiner.usual
    truth = np.array([pathlib.Path(path).parent.name for path in trials.found])
    counts: collections.Counter[str] = collections.Counter()

    def named(judged: dict[str, np.ndarray], rows: np.ndarray) -> np.ndarray:
        namer, _ = naming.Namer.fit({kind: looks[own] for kind, own in judged.items()}, usual)
        return np.array(namer.words)[np.int32(namer.named(usual.evened(looks[rows]) @ namer.directions))]

    for _ in range(args.draws):
        judged = {
            kind: trials.random.permutation(np.flatnonzero(truth == kind))[:OF_A_KIND] for kind in np.unique(truth)
        }
        rest = np.setdiff1d(np.arange(len(truth)), np.concatenate(list(judged.values())))
        names, commonest = named(judged, rest), np.unique(truth[rest], return_counts=True)[1].max()
        counts.update(
            rest=len(rest), right=sum(names == truth[rest]), unknown=sum(names == UNKNOWN_KIND), commonest=commonest
        )
        for kind in judged:
            as_new = named({other: own for other, own in judged.items() if other != kind}, truth == kind)
            counts.update(new=len(as_new), new_unknown=sum(as_new == UNKNOWN_KIND))
    shares = {name: round(100 * counts[name] / counts["rest"], 1) for name in ("right", "unknown", "commonest")}
    new_unknown = round(100 * counts["new_unknown"] / counts["new"], 1)
    common.show("kinds", set=trials.name, found=len(truth), of=len(trials.all_bad), **shares, new_unknown=new_unknown)


def command(trials: Trials, args: argparse.Namespace) -> None:
    """Stamps and kinds at once, through `offnorm learn`, and then the light runtime on what that has released."""
    by_kind = collections.defaultdict(list)
    for path in map(pathlib.Path, trials.found):
        by_kind[path.parent.name].append(path)
    bad, stamping = [path for own in by_kind.values() for path in own[:OF_A_KIND]], trials.marking("stamp")
    rows = [
        f"{one.path},{one.kind or 'good'}"
        for one in trials.entries(trials.judged, stamping) + trials.entries(bad, is_bad=True)
    ]
    folder = trials.scratch
    (folder / "verdicts.csv").write_text("\n".join(["path,label", *rows]))
    learned = common.measure(
        *common.OFFNORM,
        "learn",
        trials.model.folder,
        folder / "verdicts.csv",
        "--out",
        folder / "new",
        "--release",
        folder / "line",
    )
    released, rest = onnx_model.load(folder / "line"), [path for own in by_kind.values() for path in own[OF_A_KIND:]]
    names = [found.regions[0].kind if found.regions else None for found in released.predict(rest)]
    common.show(
        "command",
        set=trials.name,
        seconds=learned.seconds,
        stamped=[len(trials.drawn_on), sum(one.is_anomaly for one in released.predict(map(stamping, trials.drawn_on)))],
        defects=len(rest),
        passed=names.count(None),
        named_rightly=sum(name == path.parent.name for name, path in zip(names, rest, strict=True)),
        said=learned.output,
    )


CASES = {
    "marks": harmless_marks,
    "ordinary": ordinary,
    "conditions": conditions,
    "slips": slips,
    "kinds": kinds,
    "command": command,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=pathlib.Path, help="folders in the MVTec AD layout")
    parser.add_argument("--work", type=pathlib.Path, required=True, help="models are kept here, as by accuracy.py")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=["marks"])
    parser.add_argument("--marks", nargs="+", choices=marks.MARKS, default=["stamp", "sticker", "stain"])
    parser.add_argument("--conditions", nargs="+", choices=CONDITIONS, default=list(CONDITIONS))
    parser.add_argument("--images", type=int, default=40, help="good ones, and as many bad ones, for each figure")
    parser.add_argument("--slips", type=int, default=4)
    parser.add_argument("--draws", type=int, default=40, help="of the verdicts on kinds")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    for data in args.sets:
        with tempfile.TemporaryDirectory() as scratch:
            trials = Trials(data, args, scratch)
            for case in args.cases:
                CASES[case](trials, args)


if __name__ == "__main__":
    main()
