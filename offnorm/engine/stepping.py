"""A stage's steps as one graph: many steps for each call, and one read of the losses at its end."""

import contextlib
import dataclasses
import functools
import gc
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from offnorm.engine import devices, replicas
from offnorm.engine.optimizers import Optimizer
from offnorm.engine.stages import Network, Stage, Step, Turn, steps_before

MOST_TERMS = 64
# Each draw of random numbers has a number of its own, made of the run's step, the turn and the draw within the turn.
MOST_TURNS, MOST_DRAWS = 16, 1024
# In float16 the loss scale doubles over a thousand good steps, and halves at each overflow.
SCALE_GROWTH, SCALE_CUT, SCALE_RANGE = 2 ** (1 / 1000), 0.5, (2.0**-10, 2.0**16)

Gradients = dict[str, list[tf.Tensor | None]]  # by network, one for each weight; None where it is not in use
Terms = dict[str, tf.Tensor]  # scalars, by names such as `critic/adversarial`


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
    """How steps are computed. `dtype` is that of activations."""

    dtype: tf.DType
    xla: bool
    eager: bool


class Place(NamedTuple):
    """Where a stage lies in the run. The graph takes it as an argument, so that stages can share one."""

    stage: tf.Tensor
    before: tf.Tensor  # the steps of earlier stages
    steps: tf.Tensor


class Objective(NamedTuple):
    """A scalar to lower, and the networks that lower it."""

    networks: list[str]
    value: tf.Tensor


class Stepper:
    """Takes the steps of stage `index`, and of later stages that it `suits`."""

    def __init__(
        self,
        stages: Sequence[Stage],
        index: int,
        networks: Sequence[Network],
        state: State,
        strategy: tf.distribute.Strategy,
        mode: Mode,
    ) -> None:
        self._stages, self._starts, self._stage = stages, steps_before(stages), stages[index]
        self.move_to(index)
        self._state, self._strategy, self._mode = state, strategy, mode
        # The step ratio of each network that has weights to update.
        self._every = {net.name: net.settings.every for net in networks if state.optimizers[net.name].weights}
        self._turns = [turn for turn in self._stage.turns if not turn.networks or self._every.keys() & turn.networks]
        self._terms: list[str] = []  # the names of the columns of `state.totals`
        self._run = self._steps if mode.eager else tf.function(self._steps, autograph=False)

    @property
    def uses_xla(self) -> bool:
        return any(map(self._compiles, self._turns))

    def suits(self, stage: Stage) -> bool:
        """Whether the same graph can take that stage's steps."""
        return stage.turns is self._stage.turns and stage.batch_size == self._stage.batch_size

    def move_to(self, index: int) -> None:
        """Take the next steps as those of stage `index`."""
        self._place = Place(
            stage=tf.constant(index, tf.int64),
            before=tf.constant(self._starts[index], tf.int64),
            steps=tf.constant(self._stages[index].steps, tf.int64),
        )

    def run(self, batches: Any, count: int) -> dict[str, float]:
        """Take `count` steps, and return the mean of each loss term."""
        self._state.totals.assign(tf.zeros([2, MOST_TERMS]))
        # What a turn gathers is later compared with what scoring computes, so it must be as exact.
        only_gradients = all(turn.networks for turn in self._turns)
        with _without_collection(), devices.tf32(only_gradients):
            self._run(batches, tf.constant(count), self._place)
            sums, counts = self._state.totals.numpy()
        return {name: float(sums[at] / counts[at]) for at, name in enumerate(self._terms) if counts[at]}

    def gradients(self, batch: Any) -> Gradients:
        """Each network's gradient from its first turn, without an update."""

        def compute(batch: Any) -> Gradients:
            found: Gradients = {}
            for index, turn in enumerate(self._turns):
                gradients, _ = self._differentiate(index, turn, batch, self._place)
                found = gradients | found
            return found

        found = tf.function(lambda batch: self._strategy.run(compute, (batch,)), autograph=False)(batch)
        return self._strategy.experimental_local_results(found)[0]

    def _compiles(self, turn: Turn) -> bool:
        """A turn that only gathers may decode images or loop over sizes that vary, which XLA cannot."""
        return self._mode.xla and bool(turn.networks)

    def _steps(self, batches: Any, count: tf.Tensor, place: Place) -> None:
        plays = []
        for index, turn in enumerate(self._turns):
            play = functools.partial(self._play, index, turn)
            plays.append(tf.function(play, jit_compile=True, autograph=False) if self._compiles(turn) else play)

        def step(done: tf.Tensor) -> tuple[tf.Tensor]:
            batch = next(batches)
            for turn, play in zip(self._turns, plays, strict=True):
                self._when_due(self._period(turn), functools.partial(self._strategy.run, _plain(play), (batch, place)))
            self._state.step.assign_add(1)
            return (done + 1,)

        tf.while_loop(lambda done: done < count, step, (tf.constant(0),), parallel_iterations=1)

    def _period(self, turn: Turn) -> int:
        """A turn is played on one step in this many: on those where one of its networks may be due."""
        ratios = [self._every[name] for name in turn.networks if name in self._every]
        return turn.every * (math.gcd(*ratios) if ratios else 1)

    def _when_due(self, every: int, action: Callable[[], Any]) -> None:
        if every == 1:
            action()
        else:
            _only_if(self._state.step % every == 0, action)

    def _play(self, index: int, turn: Turn, batch: Any, place: Place) -> None:
        """One turn on one replica: find the gradients, update the networks that are due, and note the losses."""
        state = self._state
        gradients, terms = self._differentiate(index, turn, batch, place)
        run_progress = tf.cast(place.before + state.step + 1, tf.float32) / self._starts[-1]

        def update() -> None:
            for name, found in gradients.items():
                always_due = self._period(turn) % self._every[name] == 0
                apply = functools.partial(state.optimizers[name].apply, found, run_progress)
                self._when_due(1 if always_due else self._every[name], apply)

        if self._mode.dtype == tf.float16 and gradients:
            # An overflow means that the loss scale is too large, so that step is skipped.
            finite = tf.math.is_finite(tf.linalg.global_norm(tf.nest.flatten(gradients)))
            _only_if(finite, update)
            scale = state.loss_scale * tf.where(finite, SCALE_GROWTH, SCALE_CUT)
            replicas.assign(state.loss_scale, tf.clip_by_value(scale, *SCALE_RANGE))
        else:
            update()
        self._record(terms)

    def _differentiate(self, index: int, turn: Turn, batch: Any, place: Place) -> tuple[Gradients, Terms]:
        """The gradients and loss terms of a turn, both for the whole batch of all replicas."""
        # Small gradients vanish in float16, so the loss is scaled up and the gradients are scaled back.
        scale = tf.convert_to_tensor(self._state.loss_scale) if self._mode.dtype == tf.float16 else None
        step = self._step_of(index, place)
        with tf.GradientTape(persistent=True) as tape:
            objectives, terms = self._forward(turn, self._with_size(batch), step, tape)
            if scale is not None:
                objectives = [Objective(networks, value * scale) for networks, value in objectives]
        gradients: Gradients = {}
        for networks, value in objectives:
            weights = {name: list(self._state.optimizers[name].weights) for name in networks}
            gradients |= tape.gradient(value, weights)
        gradients, terms = _sum_over_replicas((gradients, terms))
        if scale is not None:
            gradients = tf.nest.map_structure(lambda value: None if value is None else value / scale, gradients)
        return gradients, terms

    def _step_of(self, index: int, place: Place) -> Step:
        """What turn `index` is told of the current step."""
        state = self._state
        run_step = place.before + state.step
        first_draw = (run_step * MOST_TURNS + index) * MOST_DRAWS
        seed = tf.stack([tf.convert_to_tensor(state.seed), first_draw])
        last_step = tf.maximum(place.steps - 1, 1)
        stage_progress = tf.cast(state.step, tf.float32) / tf.cast(last_step, tf.float32)
        return Step(stage_progress, seed, self._stage.batch_size, self._mode.dtype, place.stage)

    def _with_size(self, batch: Any) -> Any:
        """With several workers, the iterator hides the size of a replica's share of the batch."""
        share = self._stage.batch_size // self._strategy.num_replicas_in_sync
        return tf.nest.map_structure(lambda part: tf.ensure_shape(part, [share, *part.shape[1:]]), batch)

    def _forward(self, turn: Turn, batch: Any, step: Step, tape: tf.GradientTape) -> tuple[list[Objective], Terms]:
        """This replica's part of each objective and term."""
        objectives: list[Objective] = []
        all_terms: Terms = {}
        for loss in turn.losses(batch, step):
            # Divided by the whole batch's size, so that the sum over replicas is the mean.
            terms = {name: tf.reduce_sum(values) / self._stage.batch_size for name, values in loss.terms.items()}
            trained = [name for name in loss.networks if name in self._every]
            terms |= self._penalties(trained, tape)
            if trained and terms:
                objectives.append(Objective(trained, tf.add_n(list(terms.values()))))
            owner = loss.networks[0] if loss.networks else "data"
            all_terms |= {f"{owner}/{name}": value for name, value in terms.items()}
        return objectives, all_terms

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

    def _record(self, terms: Terms) -> None:
        """Add each term to its sum in `state.totals`, and one to its count."""
        if not terms:
            return
        self._terms += [name for name in terms if name not in self._terms]
        columns = [[self._terms.index(name)] for name in terms]
        values_and_ones = tf.stack([tf.stack(list(terms.values())), tf.ones(len(terms))], 1)  # [terms, 2]
        added = tf.transpose(tf.scatter_nd(columns, values_and_ones, [MOST_TERMS, 2]))  # [2, MOST_TERMS]
        replicas.assign(self._state.totals, self._state.totals + added)


def _sum_over_replicas(structure: Any) -> Any:
    """Sum every tensor of a nested structure in one exchange. None stays None."""
    flat = tf.nest.flatten(structure)
    present = [at for at, value in enumerate(flat) if value is not None]
    if present:
        sums = replicas.sum_over_replicas([tf.convert_to_tensor(flat[at]) for at in present])
        for at, total in zip(present, sums, strict=True):
            flat[at] = total
    return tf.nest.pack_sequence_as(structure, flat)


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
    """Keeps `strategy.run` from passing the turn through AutoGraph, which is slow."""
    return tf.autograph.experimental.do_not_convert(lambda batch, place: play(batch, place))


def _only_if(condition: tf.Tensor, action: Callable[[], Any]) -> None:
    def act() -> None:
        action()

    tf.cond(condition, act, lambda: None)
