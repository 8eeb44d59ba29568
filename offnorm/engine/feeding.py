"""Batches as a function of seed and step, so that a resumed run sees what an unbroken one would."""

import math
from typing import Any

import tensorflow as tf

from offnorm.base.errors import OffnormError
from offnorm.engine.stages import Stage

SHUFFLE_BYTES = 256 << 20


def batches(stage: Stage, step: int, seed: int, strategy: tf.distribute.Strategy) -> Any:
    """An iterator over the stage's batches from `step` on, shared out among the replicas."""
    count = strategy.num_replicas_in_sync
    if stage.batch_size % count:
        raise OffnormError(
            f"Stage {stage.name} has a batch size of {stage.batch_size}, which {count} replicas cannot share. "
            f"Set it to a multiple of {count}."
        )
    examples = stage.data()
    specs = tf.nest.flatten(examples.element_spec)
    buffer = min(stage.size, max(64, SHUFFLE_BYTES // sum(4 * (spec.shape.num_elements() or 1) for spec in specs)))

    def epoch(number: tf.Tensor) -> tf.data.Dataset:
        ordered = examples.shuffle(buffer, 1 + seed * 100_003 + number, False) if stage.shuffle else examples
        return ordered.repeat().take(stage.epoch_steps * stage.batch_size)

    def for_worker(context: tf.distribute.InputContext) -> tf.data.Dataset:
        first, done = divmod(step, stage.epoch_steps)
        stream = tf.data.Dataset.range(first, math.ceil(stage.steps / stage.epoch_steps) + 1).flat_map(epoch)
        shares = stream.skip(done * stage.batch_size).batch(stage.batch_size // count, drop_remainder=True)
        if context.num_input_pipelines > 1:
            local = count // context.num_input_pipelines
            own = shares.batch(local, drop_remainder=True).shard(context.num_input_pipelines, context.input_pipeline_id)
            shares = own.unbatch()
        return shares.prefetch(2)

    return iter(strategy.distribute_datasets_from_function(for_worker))
