"""Checkpoints: writing them whole, keeping a few, and finding the one that the user means."""

import dataclasses
from typing import ClassVar

import tensorflow as tf

from offnorm.base import files, text
from offnorm.base.errors import OffnormError
from offnorm.config.training import CheckpointSettings
from offnorm.engine.callbacks import Position
from offnorm.migrations.stored import Stored
from offnorm.storage import copies


class Marker(Stored):
    """Written last, so a folder without it is no checkpoint."""

    FILE: ClassVar[str] = "checkpoint.json"

    position: Position
    ends_stage: bool
    ends_epoch: bool
    rollbacks: int


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    folder: str
    marker: Marker

    @property
    def name(self) -> str:
        return self.folder.rpartition("/")[2]

    def restore(self, **objects: tf.Module) -> None:
        """Set the objects' variables to the stored values."""
        try:
            with copies.readable(self.folder) as folder:
                status = tf.train.Checkpoint(**objects).read(files.join(folder, "variables"))
                status.expect_partial().assert_nontrivial_match()
        except (ValueError, AssertionError, tf.errors.OpError) as error:
            raise OffnormError(
                f"The checkpoint {self.folder} is damaged, or is of networks with other sizes. "
                "Use the settings that it was trained with, or delete it."
            ) from error

    def matches(self, wanted: str) -> bool:
        marker, stage = self.marker, self.marker.position.stage
        at_epoch = marker.ends_epoch and wanted == f"{stage}:{marker.position.epoch}"
        return wanted in (self.name, "latest") or (marker.ends_stage and wanted == stage) or at_epoch


def listed(folder: str) -> list[Checkpoint]:
    """Oldest first."""
    paths = (files.join(folder, name) for name in files.names(folder) if name.startswith("step-"))
    return [Checkpoint(path, Marker.load(path)) for path in paths if Marker.is_in(path)]


def save(folder: str, marker: Marker, settings: CheckpointSettings, **objects: tf.Module) -> str:
    """Write a checkpoint, delete those beyond the number to keep, and return its folder."""
    path = files.join(folder, f"step-{marker.position.run_step:09d}")
    files.remove(files.join(path, Marker.FILE))
    files.make_folder(path)
    with copies.writable(path) as writable:
        tf.train.Checkpoint(**objects).write(files.join(writable, "variables"))
    marker.save(path)
    earlier = [checkpoint for checkpoint in listed(folder) if checkpoint.folder != path]
    for ends_stage, keep in ((False, settings.keep), (True, settings.keep_stages)):
        kind = [checkpoint for checkpoint in earlier if checkpoint.marker.ends_stage == ends_stage]
        for checkpoint in kind[: max(0, len(kind) - keep + (marker.ends_stage == ends_stage))]:
            files.remove(files.join(checkpoint.folder, Marker.FILE))
            files.remove(checkpoint.folder)
    return path


def find(wanted: str, root: str, setting: str) -> Checkpoint:
    """`wanted` is a checkpoint's folder, a run's folder, or a name among the trainings below `root`."""
    if Marker.is_in(wanted):
        return Checkpoint(wanted, Marker.load(wanted))
    if files.is_folder(files.join(wanted, "checkpoints")):
        root, wanted = files.join(wanted, "checkpoints"), "latest"
    known = [checkpoint for name in files.names(root) for checkpoint in listed(files.join(root, name))]
    known.sort(key=_when_written, reverse=True)
    for checkpoint in known:
        if checkpoint.matches(wanted):
            return checkpoint
    choices = [f"{c.name} ({c.marker.position.stage}:{c.marker.position.epoch})" for c in known]
    remedy = f"Choose from {text.some(choices, 12)}." if known else "There are none yet, so train first."
    raise OffnormError(f"training.{setting}: no checkpoint is '{wanted}'. {remedy}")


def _when_written(checkpoint: Checkpoint) -> tuple[int, int]:
    """The step breaks ties, since a bucket's times are in whole seconds."""
    _, changed = files.stat(files.join(checkpoint.folder, Marker.FILE))
    return changed, checkpoint.marker.position.run_step
