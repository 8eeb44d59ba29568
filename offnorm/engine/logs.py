"""The training log: JSON Lines, sample pictures and TensorBoard events."""

import contextlib
import dataclasses
import json
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from offnorm import storage
from offnorm.base import files
from offnorm.engine.callbacks import Callback, Position, Validation
from offnorm.engine.stages import Network
from offnorm.runtime.images.reading import encode_png

LOG_FILE = "log.jsonl"
SAMPLES = "samples"
FLUSH_S = 20


def read_log(folder: str) -> list[dict[str, Any]]:
    path = files.join(folder, LOG_FILE)
    return [json.loads(line) for line in files.read(path).splitlines()] if files.exists(path) else []


def parameter_summary(networks: Sequence[Network]) -> str:
    counts = {
        f"{network.name}/{name}": sum(weight.shape.num_elements() for weight in part.trainable_variables)
        for network in networks
        for name, part in network.parts.items()
    }
    return "".join(f"{name:<28}{count:>14,}\n" for name, count in (counts | {"total": sum(counts.values())}).items())


class TrainingLog(Callback):
    """Keeps the log of one training in its folder."""

    def __init__(self, folder: str, tensorboard: bool) -> None:
        self._folder, self._flushed = folder, time.monotonic()
        self._records = read_log(folder)
        self._events_folder = files.join(folder, "tensorboard")
        # TensorFlow cannot write to S3, so there the events are gathered here and uploaded at each flush.
        self._scratch = tempfile.TemporaryDirectory(prefix="offnorm-") if storage.is_s3(folder) else None
        writable = self._scratch.name if self._scratch else self._events_folder
        self._events = tf.summary.create_file_writer(writable) if tensorboard else None

    def on_start(self, position: Position) -> None:
        self._records = [record for record in self._records if record["run_step"] <= position.run_step]

    def on_steps(self, position: Position, losses: Mapping[str, float], images_per_s: float) -> None:
        self._add(position, {**losses, "images_per_s": images_per_s})

    def on_validation(self, position: Position, validation: Validation) -> None:
        self._add(position, {f"validation/{key}": getattr(validation, key) for key in ("mean", "deviation", "count")})
        if validation.pictures is not None:
            sheet = (np.concatenate(validation.pictures, 1).clip(0, 1) * 255).round().astype(np.uint8)
            files.write(files.join(self._folder, SAMPLES, f"{position.stage}.png"), encode_png(sheet))
            with self._at(position):
                tf.summary.image("samples", sheet[None])

    def on_checkpoint(self, position: Position, folder: str) -> None:
        self._flush()

    def on_end(self, position: Position) -> None:
        self._flush()

    def histograms(self, position: Position, values: Mapping[str, tf.Tensor]) -> None:
        with self._at(position):
            for name, value in values.items():
                tf.summary.histogram(name, value)

    @contextlib.contextmanager
    def _at(self, position: Position) -> Iterator[None]:
        with (self._events or tf.summary.create_noop_writer()).as_default(position.run_step):
            yield

    def _add(self, position: Position, values: Mapping[str, float]) -> None:
        self._records.append(dataclasses.asdict(position) | dict(values))
        with self._at(position):
            for name, value in values.items():
                tf.summary.scalar(name, value)
        if time.monotonic() - self._flushed > FLUSH_S:
            self._flush()

    def _flush(self) -> None:
        # Rewritten whole, since object stores cannot append.
        files.write(files.join(self._folder, LOG_FILE), "".join(json.dumps(record) + "\n" for record in self._records))
        if self._events:
            self._events.flush()
        if self._scratch:
            files.copy(self._scratch.name, self._events_folder)
        self._flushed = time.monotonic()
