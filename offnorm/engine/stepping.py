"""A stage's steps as one graph: many steps for each call, and one read of the losses at its end."""

import contextlib
import dataclasses
import functools
import gc
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from offnorm.engine import replicas
from offnorm.engine.optimizers import Optimizer
from offnorm.engine.stages import Network, Stage, Step, Turn

MOST_TERMS = 64
Gradients = dict[str, list[tf.Tensor | None]]


class State(tf.Module):
    """Everything but the model that a checkpoint holds. Random numbers and data order follow from it."""

    def __init__(self, networks: Sequence[Network]) -> None:
        self.optimizers = {network.name: Optimizer(network) for network in networks}
        self.step = tf.Variable(0, dtype=tf.int64, trainable=False)  # within the stage
        self.seed = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.loss_scale = tf.Variable(2.0**10, trainable=False)
        self.totals = tf.Variable(tf.zeros([2, MOST_TERMS]), trainable=False)  # each term's sum and count


@dataclasses.dataclass(frozen=True)
class Mode:
    dtype: tf.DType
    xla: bool
    eager: bool


class Place(NamedTuple):
    """Where a stage lies in the run. The graph takes it as an argument, so that stages can share one."""

    stage: tf.Tensor
    before: tf.Tensor  # the steps of earlier stages
    steps: tf.Tensor


class Stepper:
    def __init__(
        self,
        stages: Sequence[Stage],
        index: int,
        networks: Sequence[Network],
        state: State,
        strategy: tf.distribute.Strategy,
        mode: Mode,
    ) -> None:
        self._stages, self._total = stages, sum(stage.steps for stage in stages)
        self._stage = stage = stages[index]
        self.move_to(index)
        self._state, self._strategy, self._mode = state, strategy, mode
        self._every = {net.name: net.settings.every for net in networks if state.optimizers[net.name].weights}
        self._turns = [turn for turn in stage.turns if not turn.networks or self._every.keys() & turn.networks]
        self._terms: list[str] = []
        self._run = self._steps if mode.eager else tf.function(self._steps, autograph=False)

    def suits(self, stage: Stage) -> bool:
        return stage.turns is self._stage.turns and stage.batch_size == self._stage.batch_size

    def move_to(self, index: int) -> None:
        before = sum(stage.steps for stage in self._stages[:index])
        self._place = Place(*(tf.constant(value, tf.int64) for value in (index, before, self._stages[index].steps)))

    def run(self, batches: Any, count: int) -> dict[str, float]:
        """Take `count` steps, and return the mean of each loss term."""
        self._state.totals.assign(tf.zeros([2, MOST_TERMS]))
        with _without_collection():
            self._run(batches, tf.constant(count), self._place)
        sums, counts = self._state.totals.numpy()
        return {name: float(sums[at] / counts[at]) for at, name in enumerate(self._terms) if counts[at]}

    def gradients(self, batch: Any) -> Gradients:
        """Each network's gradient from its first turn, without an update."""

        def compute(batch: Any) -> Gradients:
            found: Gradients = {}
            for index, turn in enumerate(self._turns):
                found = self._differentiate(index, turn, batch, self._place)[0] | found
            return found

        found = tf.function(lambda batch: self._strategy.run(compute, (batch,)), autograph=False)(batch)
        return self._strategy.experimental_local_results(found)[0]

    def _steps(self, batches: Any, count: tf.Tensor, place: Place) -> None:
        plays = [functools.partial(self._play, index, turn) for index, turn in enumerate(self._turns)]
        if self._mode.xla:
            plays = [tf.function(play, jit_compile=True, autograph=False) for play in plays]

        def step(done: tf.Tensor) -> tuple[tf.Tensor]:
            batch = next(batches)
            for turn, play in zip(self._turns, plays, strict=True):
                self._when_due(self._period(turn), functools.partial(self._strategy.run, _plain(play), (batch, place)))
            self._state.step.assign_add(1)
            return (done + 1,)

        tf.while_loop(lambda done: done < count, step, (tf.constant(0),), parallel_iterations=1)

    def _period(self, turn: Turn) -> int:
        return turn.every * max(1, math.gcd(*(self._every.get(name, 0) for name in turn.networks)))

    def _when_due(self, every: int, action: Callable[[], Any]) -> None:
        if every == 1:
            action()
        else:
            _only_if(self._state.step % every == 0, action)

    def _play(self, index: int, turn: Turn, batch: Any, place: Place) -> None:
        state = self._state
        gradients, terms = self._differentiate(index, turn, batch, place)
        progress = tf.cast(place.before + state.step + 1, tf.float32) / self._total

        def update() -> None:
            for name, found in gradients.items():
                every = 1 if self._period(turn) % self._every[name] == 0 else self._every[name]
                self._when_due(every, functools.partial(state.optimizers[name].apply, found, progress))

        if self._mode.dtype == tf.float16 and gradients:
            # An overflow means that the loss scale is too large, so that step is skipped.
            finite = tf.math.is_finite(tf.linalg.global_norm(tf.nest.flatten(gradients)))
            _only_if(finite, update)
            scale = state.loss_scale * tf.where(finite, 2 ** (1 / 1000), 0.5)
            replicas.assign(state.loss_scale, tf.clip_by_value(scale, 2.0**-10, 2.0**16))
        else:
            update()
        self._record(terms)

    def _differentiate(
        self, index: int, turn: Turn, batch: Any, place: Place
    ) -> tuple[Gradients, dict[str, tf.Tensor]]:
        state, size = self._state, self._stage.batch_size
        seed = tf.stack([tf.convert_to_tensor(state.seed), ((place.before + state.step) * 16 + index) * 1024])
        progress = tf.cast(state.step, tf.float32) / tf.cast(tf.maximum(place.steps - 1, 1), tf.float32)
        scale = tf.convert_to_tensor(state.loss_scale) if self._mode.dtype == tf.float16 else None
        # With several workers, the iterator hides the batch size.
        share = size // self._strategy.num_replicas_in_sync
        batch = tf.nest.map_structure(lambda part: tf.ensure_shape(part, [share, *part.shape[1:]]), batch)
        terms: dict[str, tf.Tensor] = {}
        objectives = []
        with tf.GradientTape(persistent=True) as tape:
            for loss in turn.losses(batch, Step(progress, seed, size, self._mode.dtype, place.stage)):
                # Over the global batch, so that the sum over replicas is the mean.
                own = {name: tf.reduce_sum(values) / size for name, values in loss.terms.items()}
                names = [name for name in loss.networks if name in self._every]
                own |= self._penalties(names, tape)
                terms |= {f"{loss.networks[0] if loss.networks else 'data'}/{name}": own[name] for name in own}
                if names and own:
                    objective = tf.add_n(list(own.values()))
                    objectives.append((names, objective if scale is None else objective * scale))
        gradients: Gradients = {}
        for names, objective in objectives:
            gradients |= tape.gradient(objective, {name: list(state.optimizers[name].weights) for name in names})
        flat = tf.nest.flatten(gradients)
        present = [tf.convert_to_tensor(value) for value in flat if value is not None]
        summed = iter(replicas.sum_over_replicas([*present, *terms.values()]) if present or terms else [])
        flat = [None if value is None else next(summed) if scale is None else next(summed) / scale for value in flat]
        return tf.nest.pack_sequence_as(gradients, flat), dict(zip(terms, summed, strict=True))

    def _penalties(self, names: Sequence[str], tape: tf.GradientTape) -> Mapping[str, tf.Tensor]:
        # The tape may see this replica's copy of a weight, where the optimizer has the mirrored one.
        watched = {id(_container(variable)) for variable in tape.watched_variables()}
        found = {}
        for name in names:
            optimizer = self._state.optimizers[name]
            penalty = optimizer.penalty([weight for weight in optimizer.weights if id(weight) in watched])
            if penalty is not None:
                found[f"{name}_weights"] = penalty / self._strategy.num_replicas_in_sync
        return found

    def _record(self, terms: Mapping[str, tf.Tensor]) -> None:
        if not terms:
            return
        self._terms += [name for name in terms if name not in self._terms]
        places = [self._terms.index(name) for name in terms]
        added = tf.stack([tf.stack(list(terms.values())), tf.ones(len(terms))], 1)
        spread = tf.scatter_nd([[place] for place in places], added, [MOST_TERMS, 2])
        replicas.assign(self._state.totals, self._state.totals + tf.transpose(spread))


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    """Tracing makes objects by the million that all stay alive, so collecting garbage meanwhile is wasted time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _container(variable: tf.Variable) -> tf.Variable:
    return tf.distribute.get_strategy().extended.value_container(variable)


def _plain(play: Callable[[Any, Place], None]) -> Callable[[Any, Place], None]:
    return tf.autograph.experimental.do_not_convert(lambda batch, place: play(batch, place))


def _only_if(condition: tf.Tensor, action: Callable[[], Any]) -> None:
    def act() -> None:
        action()

    tf.cond(condition, act, lambda: None)
