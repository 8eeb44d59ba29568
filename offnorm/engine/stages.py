"""What the engine is told about a model: its networks, its stages, and the turns that make a step."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from offnorm.config.training import NetworkSettings


@dataclasses.dataclass(frozen=True)
class Network:
    """Weights that share an optimizer. Each named part can have a learning rate of its own."""

    name: str
    parts: Mapping[str, tf.Module]
    settings: NetworkSettings


@dataclasses.dataclass(frozen=True)
class Loss:
    """Named terms, one value for each example. Their sum trains `networks`."""

    networks: tuple[str, ...]
    terms: Mapping[str, tf.Tensor]


class Step:
    """What a turn knows of the step that it is in."""

    def __init__(
        self, progress: tf.Tensor, seed: tf.Tensor, batch_size: int, dtype: tf.DType, stage: tf.Tensor | int = 0
    ) -> None:
        self.stage = stage  # its number in the run, from 0
        self.progress = progress  # through the stage, from 0 at its first step to 1 at its last
        self.dtype = dtype  # of activations; weights and losses are float32
        self._seed, self._batch_size, self._draws = seed, batch_size, 0

    def uniform(self, *shape: int) -> tf.Tensor:
        """[this replica's examples, *shape]. An example gets the same numbers however many replicas there are."""
        return self._own(tf.random.stateless_uniform([self._batch_size, *shape], self._next_seed()))

    def normal(self, *shape: int) -> tf.Tensor:
        return self._own(tf.random.stateless_normal([self._batch_size, *shape], self._next_seed()))

    def permutation(self, length: int) -> tf.Tensor:
        """One for the whole batch."""
        return tf.argsort(tf.random.stateless_uniform([length], self._next_seed()))

    def _next_seed(self) -> tf.Tensor:
        self._draws += 1
        return self._seed + tf.constant([0, self._draws], tf.int64)

    def _own(self, values: tf.Tensor) -> tf.Tensor:
        replica = tf.distribute.get_replica_context()
        if replica is None or replica.num_replicas_in_sync == 1:
            return values
        shares = tf.reshape(values, [replica.num_replicas_in_sync, -1, *values.shape[1:]])
        return tf.gather(shares, replica.replica_id_in_sync_group)


@dataclasses.dataclass(frozen=True)
class Turn:
    """One forward pass, and an update of `networks`.

    With no networks it only gathers statistics. It is then never compiled with XLA, and may hold any op.
    """

    networks: tuple[str, ...]
    losses: Callable[[Any, Step], Sequence[Loss]]
    every: int = 1


@dataclasses.dataclass(frozen=True)
class Review:
    """Validation on held-out normals: `measure` gives each one's error, and pictures in [0, 1] or None."""

    data: Callable[[], tf.data.Dataset]
    measure: Callable[[Any], tuple[tf.Tensor, tf.Tensor | None]]


@dataclasses.dataclass(frozen=True)
class Stage:
    """A step takes one batch of `data` and plays each turn that is due on it.

    Given the very `turns` and the batch size of the stage before, a stage shares that one's graph.
    """

    name: str
    data: Callable[[], tf.data.Dataset]  # `size` single examples, always in the same order
    size: int
    batch_size: int
    turns: Sequence[Turn]
    epochs: int = 1
    max_steps: int | None = None
    shuffle: bool = True
    review: Review | None = None

    @property
    def epoch_steps(self) -> int:
        """The last batch is filled from the start, so that shapes stay static."""
        return math.ceil(self.size / self.batch_size)

    @property
    def steps(self) -> int:
        return min(self.epochs * self.epoch_steps, self.max_steps or 2**62)


def steps_before(stages: Sequence[Stage]) -> list[int]:
    """For each stage, the steps of all earlier ones. One more entry holds the steps of the whole run."""
    return list(itertools.accumulate((stage.steps for stage in stages), initial=0))
