"""The layout of a run folder, and the results that are put at its top."""

import os
from typing import ClassVar

import yaml

from offnorm.base import files
from offnorm.base.errors import OffnormError
from offnorm.base.outputs import install_model
from offnorm.base.terminal import LOG
from offnorm.config import Config
from offnorm.migrations.stored import Stored

METADATA = "tfx/metadata.sqlite"
RESULTS = ("metrics.json", "report.html")
PART = "part.png"
NAMES = ("model", "serving", "tfx", "checkpoints", "config.yaml", "run.json", LOG, PART, *RESULTS)


class RunState(Stored):
    """Pushing changes the served model, which is in Evaluator's cache key. An unchanged run keeps the old key."""

    FILE: ClassVar[str] = "run.json"

    inputs: str = ""
    baseline: str = "none"


def require(run: str) -> None:
    """Refuse a folder that `offnorm train` did not write, or that a newer offnorm did."""
    if not RunState.is_in(run):
        raise OffnormError(f"{run} is not a run folder. Name the --out of `offnorm train`.")
    RunState.load(run)


def publish(run: str, config: Config, examples: str, evaluation: str, served: str | None) -> None:
    """Put a finished run's report, settings and, if it was blessed, its model at the top of the run folder."""
    for name in RESULTS:
        files.copy(os.path.join(evaluation, name), os.path.join(run, name))
    files.remove(os.path.join(run, PART))
    if config.part.example:
        files.copy(os.path.join(examples, PART), os.path.join(run, PART))
    files.write(
        os.path.join(run, "config.yaml"),
        yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, allow_unicode=True),
    )
    if served:
        install_model(served, os.path.join(run, "model"))
