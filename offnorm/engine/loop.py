"""The training loop: stages, epochs and steps, with checkpoints and rollbacks."""

import dataclasses
import math
import textwrap
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from offnorm.base import files, progress
from offnorm.base.errors import OffnormError
from offnorm.config.training import TrainingSettings
from offnorm.engine import checkpoints, devices, feeding, logs, replicas, signals
from offnorm.engine.callbacks import Callback, Position, Validation
from offnorm.engine.stages import Network, Stage, steps_before
from offnorm.engine.stepping import Mode, State, Stepper

SAMPLE_PICTURES = 8


@dataclasses.dataclass(frozen=True)
class Job:
    weights: tf.Module  # all of the model that training changes
    networks: Sequence[Network]
    stages: Sequence[Stage]
    settings: TrainingSettings
    seed: int
    folder: str  # this training's checkpoints and logs; its siblings are the run's other trainings
    callbacks: Sequence[Callback] = ()


class _Diverged(Exception):
    pass


class _FailedUnderXla(Exception):
    pass


class Trainer:
    """Runs a job's stages under a strategy, from its latest checkpoint if it has one."""

    def __init__(self, job: Job, strategy: tf.distribute.Strategy) -> None:
        self._job, self._strategy, self._settings = job, strategy, job.settings
        with strategy.scope():
            self._state = State(job.networks)
        self._mode = Mode(
            tf.as_dtype(job.settings.precision), replicas.wants_xla(job.settings, strategy), job.settings.eager
        )
        self._starts = steps_before(job.stages)
        self._log = logs.TrainingLog(job.folder, job.settings.log.tensorboard and bool(job.networks))
        self._callbacks = [self._log, *job.callbacks]
        self._measures: dict[str, Any] = {}
        self._stepper: Stepper | None = None
        self._index = self._step = self._rollbacks = 0

    def train(self) -> None:
        devices.prepare()
        if not self._job.stages:
            return
        files.write(files.join(self._job.folder, "parameters.txt"), logs.parameter_summary(self._job.networks))
        self._begin()
        if self._settings.evaluate_only:
            self._validate()
        else:
            with signals.deferred() as received:
                self._train_to_the_end(received)
        self._tell("on_end")

    def stepper(self, index: int) -> Stepper:
        """What takes the steps of stage `index`. It is the last one again if that one's graph will do."""
        job = self._job
        if self._stepper is None or not self._stepper.suits(job.stages[index]):
            self._stepper = Stepper(job.stages, index, job.networks, self._state, self._strategy, self._mode)
        self._stepper.move_to(index)
        return self._stepper

    def _train_to_the_end(self, received: list[int]) -> None:
        while True:
            try:
                return self._attempt(received)
            except _Diverged:
                self._roll_back()
            except _FailedUnderXla as failure:
                self._give_up_xla(failure)

    def _attempt(self, received: list[int]) -> None:
        """Train on from the current position. `received` holds the signals that ask for a stop."""
        self._state.seed.assign(self._seed)
        self._tell("on_start")
        for index in range(self._index, len(self._job.stages)):
            if index > self._index:
                self._index, self._step = index, 0
            if self._step < self._stage.steps:
                self._train_stage(received)

    def _train_stage(self, received: list[int]) -> None:
        stage, settings = self._stage, self._settings
        if self._step == 0:
            for optimizer in self._state.optimizers.values():
                optimizer.reset()
        self._state.step.assign(self._step)
        stepper = self.stepper(self._index)
        batches = feeding.batches(stage, self._step, self._seed + self._index, self._strategy)
        self._tell("on_stage_start")
        while self._step < stage.steps:
            self._take_steps(stepper, batches)
            position, ends_stage = self._position, self._step == stage.steps
            ends_epoch = self._step % stage.epoch_steps == 0
            if ends_stage or (ends_epoch and _due(position.epoch, settings.log.validate_every_epochs)):
                self._validate()
                if settings.log.histograms:
                    self._histograms(stepper)
            if ends_epoch:
                self._tell("on_epoch_end")
            if ends_stage:
                self._tell("on_stage_end")
            stopping = replicas.largest_over_workers(self._strategy, len(received))
            scheduled = _due(position.run_step, settings.checkpoints.every_steps) or (
                ends_epoch and _due(position.epoch, settings.checkpoints.every_epochs)
            )
            if stopping or scheduled or (ends_stage and self._job.networks):
                self._checkpoint()
            if stopping:
                progress.warn(f"Stopped at step {position.run_step:,}, with a checkpoint.")
                raise KeyboardInterrupt

    def _take_steps(self, stepper: Stepper, batches: Any) -> None:
        stage, run_step = self._stage, self._position.run_step
        interval = self._settings.checkpoints.every_steps or 2**62
        count = min(
            self._settings.steps_per_call,
            stage.steps - self._step,
            stage.epoch_steps - self._step % stage.epoch_steps,
            interval - run_step % interval,
        )
        began = time.perf_counter()
        try:
            losses = stepper.run(batches, count)
        except tf.errors.OpError as error:
            if stepper.uses_xla and not isinstance(error, tf.errors.ResourceExhaustedError):
                raise _FailedUnderXla(f"Stage {stage.name} failed under XLA ({_reason(error)})") from error
            raise
        rate = count * stage.batch_size / (time.perf_counter() - began)
        self._step += count
        if not all(map(math.isfinite, losses.values())):
            raise _Diverged
        for callback in self._callbacks:
            own = {name: value for name, value in losses.items() if callback.network in (None, name.split("/")[0])}
            if own or callback.network is None:
                callback.on_steps(self._position, own, rate)
        progress.advance(stage.name, run_step + count, self._starts[-1])

    def _begin(self) -> None:
        job, settings = self._job, self._settings
        root = job.folder.rpartition("/")[0]
        # Workers may have been killed between their checkpoints, so they agree on the latest that all have.
        own = checkpoints.listed(job.folder)
        agreed = -replicas.largest_over_workers(self._strategy, -own[-1].marker.position.run_step if own else 1)
        own = [checkpoint for checkpoint in own if checkpoint.marker.position.run_step <= agreed]
        if own:
            self._restore(own[-1])
            self._rollbacks = own[-1].marker.rollbacks
            progress.say(f"Resuming from step {self._position.run_step:,}.")
            return
        if settings.start_from or (settings.evaluate_only and not settings.warm_start):
            setting = "start_from" if settings.start_from else "evaluate_only"
            self._restore(checkpoints.find(settings.start_from or "latest", root, setting))
        elif settings.warm_start:
            checkpoints.find(settings.warm_start, root, "warm_start").restore(model=job.weights)
            self._index = len(job.stages) - 1 if settings.evaluate_only else 0
        if job.networks and not settings.evaluate_only:
            self._checkpoint()

    def _restore(self, checkpoint: checkpoints.Checkpoint) -> None:
        names, position = [stage.name for stage in self._job.stages], checkpoint.marker.position
        if position.stage not in names:
            raise OffnormError(f"{checkpoint.folder} is from stage {position.stage}. Choose one of {', '.join(names)}.")
        checkpoint.restore(model=self._job.weights, state=self._state)
        self._index = names.index(position.stage)
        self._step = min(position.step, self._stage.steps)

    def _roll_back(self) -> None:
        failed, good = self._position, checkpoints.listed(self._job.folder)
        where = f"The loss became NaN or infinite by step {failed.run_step:,} (stage {failed.stage})"
        if self._rollbacks >= self._settings.max_rollbacks or not good:
            kept = f" The last good checkpoint is {files.absolute(good[-1].folder)}." if good else ""
            raise OffnormError(
                f"{where}, after {self._rollbacks} rollbacks (training.max_rollbacks). "
                f"Lower the learning rate, set clip_norm, or use float32.{kept}"
            )
        self._rollbacks += 1
        self._restore(good[-1])
        progress.warn(f"{where}. Going back to step {self._position.run_step:,}, with other random numbers.")

    def _give_up_xla(self, failure: _FailedUnderXla) -> None:
        """Only running a step shows whether XLA can compile it. A fault that is not XLA's comes back without it."""
        if self._settings.xla != "auto":
            raise OffnormError(f"{failure}. Set training.xla to auto or false.") from failure
        self._mode, self._stepper = dataclasses.replace(self._mode, xla=False), None
        # Turns before the one that failed have made their updates.
        self._restore(checkpoints.listed(self._job.folder)[-1])
        progress.warn(f"{failure}. Going on without it from step {self._position.run_step:,}.")

    def _checkpoint(self) -> None:
        # The losses of a step say nothing of the update that ends it.
        if not all(np.isfinite(v.numpy()).all() for v in self._job.weights.variables if v.dtype.is_floating):
            raise _Diverged
        marker = checkpoints.Marker(
            position=self._position,
            ends_stage=self._step == self._stage.steps,
            ends_epoch=self._step % self._stage.epoch_steps == 0,
            rollbacks=self._rollbacks,
        )
        job = self._job
        self._tell(
            "on_checkpoint",
            checkpoints.save(job.folder, marker, job.settings.checkpoints, model=job.weights, state=self._state),
        )

    def _validate(self) -> None:
        stage = self._stage
        if stage.review is None:
            return
        data = stage.review.data().batch(stage.batch_size)
        if stage.name not in self._measures:
            self._measures = {stage.name: tf.function(stage.review.measure, [data.element_spec], autograph=False)}
        errors, pictures = [], None
        for batch in data:
            values, shown = self._measures[stage.name](batch)
            errors.extend(values.numpy())
            if pictures is None and shown is not None:
                pictures = shown[:SAMPLE_PICTURES].numpy()
        if not np.isfinite(errors).all():
            raise _Diverged
        self._tell("on_validation", Validation(float(np.mean(errors)), float(np.std(errors)), len(errors), pictures))

    def _histograms(self, stepper: Stepper) -> None:
        # The probe must leave no trace in running statistics.
        kept = [(variable, variable.numpy()) for variable in self._job.weights.variables if not variable.trainable]
        gradients = stepper.gradients(next(feeding.batches(self._stage, 0, self._seed, self._strategy)))
        for variable, value in kept:
            variable.assign(value)
        for name, found in gradients.items():
            for index, (weight, gradient) in enumerate(zip(self._state.optimizers[name].weights, found, strict=True)):
                if gradient is not None:
                    values = {f"weights/{name}/{index}": weight, f"gradients/{name}/{index}": gradient}
                    self._log.histograms(self._position, values)

    def _tell(self, event: str, *arguments: Any) -> None:
        for callback in self._callbacks:
            getattr(callback, event)(self._position, *arguments)

    @property
    def _stage(self) -> Stage:
        return self._job.stages[self._index]

    @property
    def _seed(self) -> int:
        return self._job.seed * 1009 + self._rollbacks * 101

    @property
    def _position(self) -> Position:
        stage = self._stage
        return Position(stage.name, self._step, self._step // stage.epoch_steps, self._starts[self._index] + self._step)


def _due(count: int, every: int) -> bool:
    return every > 0 and count % every == 0


def _reason(error: tf.errors.OpError) -> str:
    """The line of TensorFlow's long message that names the fault."""
    framing = (" ", "\t", "Graph execution error", "Detected at node", "<stack traces")
    causes = [line for line in error.message.splitlines() if line and not line.startswith(framing)]
    return textwrap.shorten(causes[0] if causes else type(error).__name__, 300)
