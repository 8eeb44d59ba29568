"""Hooks into the training loop."""

import dataclasses
from collections.abc import Mapping

import numpy as np


@dataclasses.dataclass(frozen=True)
class Position:
    """How much is done: `step` and `epoch` within the stage, and `run_step` over all stages."""

    stage: str
    step: int
    epoch: int
    run_step: int


@dataclasses.dataclass(frozen=True)
class Validation:
    mean: float
    deviation: float
    count: int
    pictures: np.ndarray | None


class Callback:
    """Override what you need. Set `network` to a network's name to get its own loss terms alone."""

    network: str | None = None

    def on_start(self, position: Position) -> None:
        """Training starts, resumes, or has rolled back to here."""

    def on_stage_start(self, position: Position) -> None:
        """Also when a stage is resumed."""

    def on_steps(self, position: Position, losses: Mapping[str, float], images_per_s: float) -> None:
        """After each call into the graph, with the mean of each `network/term` over its steps."""

    def on_validation(self, position: Position, validation: Validation) -> None:
        """With the errors on held-out normal images."""

    def on_epoch_end(self, position: Position) -> None:
        """After that epoch's validation, if it has one."""

    def on_stage_end(self, position: Position) -> None:
        """Before the stage's checkpoint."""

    def on_checkpoint(self, position: Position, folder: str) -> None:
        """The checkpoint in `folder` is complete."""

    def on_end(self, position: Position) -> None:
        """All stages are done."""
