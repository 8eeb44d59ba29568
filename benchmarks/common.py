"""Running the product and measuring it."""

import contextlib
import dataclasses
import json
import os
import pathlib
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import Any

OFFNORM = (sys.executable, "-m", "offnorm.pipeline")
JUDGE = str(pathlib.Path(__file__).with_name("judge.py"))
PEERS = ("padim", "patchcore", "anomalydino")
os.environ.setdefault("NO_GCE_CHECK", "true")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


@dataclasses.dataclass(frozen=True)
class Measured:
    seconds: float
    peak_mib: int  # of the largest process
    output: str

    def last_json(self) -> Any:
        return json.loads(self.output.strip().splitlines()[-1])


def measure(*command: object) -> Measured:
    began = time.perf_counter()
    process = subprocess.Popen(
        [str(part) for part in command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    assert process.stdout is not None
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{output[-3000:]}")
    return Measured(round(time.perf_counter() - began, 2), usage.ru_maxrss // 1024, output)


def fit(data: pathlib.Path, preset: str, settings: Sequence[str], run: pathlib.Path) -> None:
    """The components' library calls up to `run/model`, without TFX."""
    from offnorm.calibration import calibrating as calibration
    from offnorm.choosing import chooser
    from offnorm.config import by_component
    from offnorm.data import preparation, records
    from offnorm.export.saved_model import building
    from offnorm.pipeline import load_config
    from offnorm.reconstructors import training

    config = load_config(preset, None, settings)
    prepared = preparation.Outputs(records.Examples(f"{run}/examples"), records.Examples(f"{run}/properties"))
    preparation.prepare(str(data), by_component.PrepSettings.for_training(config), None, prepared)
    examples, trainer_settings = prepared.examples, by_component.TrainerSettings.of(config)
    trained, distribution, thresholds = (f"{run}/{name}" for name in ("reconstructor", "distribution", "thresholds"))
    choices = chooser.choose(examples, trainer_settings)
    choices.save(trained)
    training.train(examples, choices.applied_to(trainer_settings), f"{run}/checkpoints", "", trained)
    calibration.fit_distribution(examples, trained, by_component.ErrorSettings.of(config), distribution)
    calibration.fit_thresholds(
        examples, None, trained, distribution, by_component.CalibrationSettings.of(config), thresholds
    )
    building.export(trained, distribution, thresholds, prepared.properties, (), f"{run}/model")


def ranking_metrics(data: pathlib.Path, preset: str, settings: Sequence[str], run: pathlib.Path) -> dict[str, Any]:
    """Evaluator's figures for a model that `fit` makes."""
    from offnorm.config import by_component
    from offnorm.data import preparation, records
    from offnorm.evaluation import evaluator
    from offnorm.export.saved_model import model

    fit(data, preset, settings, run)
    train, test = (
        preparation.Outputs(records.Examples(f"{folder}/examples"), records.Examples(f"{folder}/properties"))
        for folder in (run, run / "test")
    )
    preparation.prepare(str(data), by_component.PrepSettings(), train, test)
    return evaluator.measure(model.Model(str(run)), test.examples).metrics.model_dump()


def sets(assignments: Sequence[str]) -> list[str]:
    return [part for assignment in assignments for part in ("--set", assignment)]


def link_all(paths: Sequence[pathlib.Path], folder: pathlib.Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for path in paths:
        with contextlib.suppress(FileExistsError):
            (folder / f"{path.parent.name}-{path.name}").symlink_to(path.resolve())


def show(name: str, **figures: object) -> None:
    print(json.dumps({"benchmark": name, **figures}), flush=True)
