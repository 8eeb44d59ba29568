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


def ranking_metrics(data: pathlib.Path, preset: str, settings: Sequence[str], run: pathlib.Path) -> dict[str, Any]:
    """The components' library calls without TFX. Thresholds move no AUROC, so they get no cross-fitted images."""
    from offnorm.calibration import training as calibration
    from offnorm.config import parts
    from offnorm.data import preparation, records
    from offnorm.evaluation import evaluator
    from offnorm.pipeline import load_config
    from offnorm.reconstructors import training
    from offnorm.serving import export, model

    config = load_config(preset, None, settings)
    train, test = (
        preparation.Outputs(records.Examples(f"{run}/{name}"), records.Examples(f"{run}/{name}-p")) for name in "ab"
    )
    preparation.prepare(str(data), parts.PrepSettings.for_training(config), None, train)
    preparation.prepare(str(data), parts.PrepSettings.for_eval(config), train, test)
    made = [f"{run}/{name}" for name in ("reconstructor", "distribution", "thresholds")]
    training.train(train.examples, parts.TrainerSettings.of(config), f"{run}/checkpoints", "", made[0])
    calibration.fit_distribution(train.examples, made[0], parts.ErrorSettings.of(config), made[1])
    calibration.fit_thresholds(
        train.examples, None, made[0], made[1], parts.CalibrationSettings(most_images=0), made[2]
    )
    export.export(*made, train.properties, (), f"{run}/model")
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
