"""What each mechanism of the score is worth. A set is trained once, and only what a mechanism touches is done again."""

import argparse
import dataclasses
import functools
import itertools
import pathlib
import random
import runpy
import shutil
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any
from unittest import mock

import changed
import common
import feature_cache
import numpy as np
import tensorflow as tf
from PIL import Image
from sklearn.metrics import roc_auc_score

from offnorm.calibration import calibrating, passes
from offnorm.calibration.cases import Case
from offnorm.choosing import chooser
from offnorm.config import by_component
from offnorm.data import preparation, records
from offnorm.images import changes, geometry
from offnorm.pipeline import load_config
from offnorm.reconstructors import stored, training
from offnorm.reconstructors.choices import Choices
from offnorm.reconstructors.codebook import kinds, relative
from offnorm.reconstructors.codebook.kind import ErrorKind, Material
from offnorm.runtime.images import reading
from offnorm.runtime.model.thresholds import Thresholds
from offnorm.scoring.distribution import Distribution

CHANGED_IMAGES = 42


def without_doubt(kind: ErrorKind, material: Material) -> Material:
    return dataclasses.replace(material, doubtful=np.zeros_like(material.doubtful))


def without_orientations(kind: ErrorKind, material: Material) -> Material:
    return dataclasses.replace(material, tables=[table[:, :1] for table in material.tables])


def without_power(kind: ErrorKind, material: Material) -> Material:
    mock.patch.object(relative, "POWER", 1).start()
    return material


# What is changed before a kind of error is fitted again, by the kind's name; or else a setting.
WITHOUT: dict[str, dict[str, Callable[[ErrorKind, Material], Material]] | str] = {
    "nothing": {},
    "doubt": {"local": without_doubt, "whole": without_doubt},
    "orientations": {"whole": without_orientations},
    "power": {"whole": without_power},
    "background": "distribution.background=0",
    "layout": "distribution.layout_weight=0",
    "whole": "distribution.diffuse_weight=0",
}


class Model:
    """A codebook that is never saved. It stands in for a stored reconstructor, and for the passes through one."""

    def __init__(self, examples: records.Examples, settings: by_component.TrainerSettings, folder: str) -> None:
        self._fitted: dict[str, tuple[Material, dict[str, Any]]] = {}
        for kind in kinds.KINDS:
            mock.patch.object(kind, "fit", self._noting(kind.fit)).start()
        save = mock.patch.object(stored, "save").start()
        training.train(examples, settings, f"{folder}/checkpoints", "", folder)
        mock.patch.stopall()
        self._codebook, self.description, _ = save.call_args.args
        self.frame, self._changes = self.description.frame, {kind.kind: () for kind in self._codebook.kinds}
        self._errors: dict[tuple[str, Any, str], Any] = {}
        self._tiles: dict[str, tf.Tensor] = {}
        self._functions: dict[str, Any] = {}
        self.trained = self

        @tf.function(input_signature=[tf.TensorSpec([], tf.string), tf.TensorSpec([], tf.int64)], autograph=False)
        def tiles_of(data: tf.Tensor, copy: tf.Tensor) -> tf.Tensor:
            image = geometry.decode(data, self.frame)
            seen = tf.cond(copy < 0, lambda: image, lambda: changes.to_calibrate(image, self.frame, copy))
            return geometry.fit(seen, self.frame)[None]

        self._tiles_of = tiles_of

    def _noting(self, fit: Callable[..., None]) -> Callable[..., None]:
        def noted(kind: ErrorKind, material: Material, generator: np.random.Generator) -> None:
            self._fitted[kind.kind] = material, generator.bit_generator.state
            fit(kind, material, generator)

        return noted

    def change(self, variants: Sequence[dict[str, Callable[[ErrorKind, Material], Material]]]) -> None:
        mock.patch.stopall()
        self._changes = {name: tuple(one[name] for one in variants if name in one) for name in self._changes}
        self._functions = {}

    def _function(self, kind: ErrorKind) -> Any:
        """Fits the kind again if it is changed, with the same random numbers."""
        if kind.kind not in self._functions:
            if self._changes[kind.kind]:
                (material, state), generator = self._fitted[kind.kind], np.random.default_rng()
                generator.bit_generator.state = state
                kind.fit(functools.reduce(lambda m, f: f(kind, m), self._changes[kind.kind], material), generator)
            book = self._codebook

            def errors(tiles: tf.Tensor, fold: tf.Tensor | None) -> Any:
                found = kind.errors(book._described(tiles), fold)
                cells = tf.shape(tiles)[1:3] // self.frame.stride
                maps, term_maps = ([tf.image.resize(one[..., None], cells)[0] for one in own] for own in found[::2])
                return maps, found.numbers, term_maps

            self._functions[kind.kind] = tf.function(errors, autograph=False, reduce_retracing=True)
        return self._functions[kind.kind]

    def errors_of(self, case: Case) -> passes.Arrays:
        maps, numbers, term_maps = [], [], []
        for kind in self._codebook._useful():
            key = kind.kind, self._changes[kind.kind], case.key
            if key not in self._errors:
                if case.key not in self._tiles:
                    self._tiles[case.key] = self._tiles_of(case.data, -1 if case.copy is None else case.copy)
                fold = None if case.fold is None else tf.constant(case.fold, tf.int64)
                self._errors[key] = self._function(kind)(self._tiles[case.key], fold)
            maps += self._errors[key][0]
            numbers += self._errors[key][1]
            term_maps += self._errors[key][2]
        found = {"errors": maps, "diffuse": numbers, "term_maps": term_maps}
        return {name: np.concatenate(values, -1) for name, values in found.items() if values}

    def over(self, cases: Iterable[Case], *_: object) -> Iterator[tuple[Case, passes.Arrays]]:
        return ((case, self.errors_of(case)) for case in cases)


class Bench:
    """One set, in the MVTec AD layout."""

    def __init__(self, data: pathlib.Path, source: pathlib.Path, args: argparse.Namespace) -> None:
        """`source` is the set that has the masks."""
        self._args, self._folder = args, str(args.work / f"run-{data.name}")
        shutil.rmtree(self._folder, ignore_errors=True)
        config = load_config(args.preset, None, args.settings)
        prepared = preparation.Outputs(*(records.Examples(f"{self._folder}/{name}") for name in ("images", "more")))
        preparation.prepare(str(data), by_component.PrepSettings.for_training(config), None, prepared)
        self._examples, settings = prepared.examples, by_component.TrainerSettings.of(config)
        kept = str(args.work / f"choices-{source.name}-{args.preset}")
        choices = Choices.load(kept) if Choices.is_in(kept) else chooser.choose(self._examples, settings)
        choices.save(kept)
        choices.save(self._folder)
        self._model = Model(self._examples, choices.applied_to(settings), self._folder)

        paths = sorted(data.glob("test/*/*"))
        self._tests = [Case(tf.constant(path.read_bytes()), name=str(path)) for path in paths]
        self._is_bad = np.array([path.parent.name != "good" for path in paths])
        good = list(itertools.compress(paths, ~self._is_bad))[:CHANGED_IMAGES]
        everyday = itertools.cycle(change for name, change in changed.EVERYDAY.items() if name != "unchanged")
        self._changed = [
            Case(tf.constant(reading.encode_png(changed.read(path, change))), name=f"changed-{path}")
            for path, change in zip(good, everyday, strict=False)
        ]
        self._judge = types.SimpleNamespace(**runpy.run_path(args.judge))
        has_masks = (source / "ground_truth").exists()
        self._masks = np.stack([self._judge.read_mask(source, path) for path in paths]) if has_masks else None

    def measure(self, variant: str) -> dict[str, float]:
        """`variant` joins names of `WITHOUT` by `+`."""
        wanted, folder, model = [WITHOUT[name] for name in variant.split("+")], self._folder, self._model
        model.change([one for one in wanted if isinstance(one, dict)])
        settings = [*self._args.settings, *(one for one in wanted if isinstance(one, str))]
        config = load_config(self._args.preset, None, [*settings, "threshold.paint_defects=false"])
        errors, calibration = by_component.ErrorSettings.of(config), by_component.CalibrationSettings.of(config)
        with mock.patch.object(passes, "opened", lambda _: model):
            calibrating.fit_distribution(self._examples, folder, errors, folder)
            calibrating.fit_thresholds(self._examples, None, folder, folder, calibration, folder)
        judge, threshold = passes.Judge(Distribution.load(folder), model.frame), Thresholds.load(folder).image
        scores, maps = zip(*(judge(model.errors_of(case)) for case in self._tests), strict=True)
        flags = np.array(scores) > threshold
        shares = {
            "image_auroc": roc_auc_score(self._is_bad, scores),
            "recall": flags[self._is_bad].mean(),
            "false_alarms": flags[~self._is_bad].mean(),
            "when_changed": np.mean([judge(model.errors_of(case))[0] > threshold for case in self._changed]),
        }
        if self._masks is not None:
            resized = [Image.fromarray(one).resize(self._judge.SIZE, Image.Resampling.BILINEAR) for one in maps]
            shares["aupro"] = self._judge.aupro(self._masks, np.stack(resized))
        return {name: round(100 * float(share), 2) for name, share in shares.items()}


def with_defects(data: pathlib.Path, folder: pathlib.Path) -> pathlib.Path:
    """The same set, with defective test images moved into the training images, of which they make up 5%."""
    train, test = sorted(data.glob("train/good/*")), sorted(data.glob("test/*/*"))
    moved = random.Random(0).sample([path for path in test if path.parent.name != "good"], round(len(train) / 19))
    shutil.rmtree(folder, ignore_errors=True)
    mixed = random.Random(0).sample([*train, *moved], len(train) + len(moved))
    links = {f"train/good/{number}{path.suffix}": path for number, path in enumerate(mixed)}
    links |= {str(path.relative_to(data)): path for path in test if path not in moved}
    for name, path in links.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to(path.resolve())
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=pathlib.Path, help="folders in the MVTec AD layout, of untiled images")
    parser.add_argument("--judge", default=common.JUDGE, help="another script with the functions of judge.py")
    parser.add_argument("--work", type=pathlib.Path, required=True, help="the features stay here: about 1.5 GB a set")
    parser.add_argument("--preset", default="default")
    parser.add_argument("--set", action="append", default=[], dest="settings")
    parser.add_argument("--without", nargs="+", required=True, help=f"{', '.join(WITHOUT)}, or a+b for both")
    parser.add_argument("--dirty", action="store_true", help="make 5%% of the training images defective")
    args = parser.parse_args()
    feature_cache.keep_in(args.work / f"features-{args.preset}")
    for data in args.sets:
        bench = Bench(with_defects(data, args.work / f"{data.name}-dirty") if args.dirty else data, data, args)
        for variant in dict.fromkeys(["nothing", *args.without]):  # which must come first, since later ones refit
            common.show("ablation", set=data.name, dirty=args.dirty, without=variant, **bench.measure(variant))
        mock.patch.stopall()


if __name__ == "__main__":
    main()
