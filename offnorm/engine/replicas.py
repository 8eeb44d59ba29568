"""Choosing a `tf.distribute` strategy, and the few things that replicas do together."""

import functools
import os
from typing import Any

import tensorflow as tf

from offnorm.base import progress
from offnorm.base.errors import OffnormError
from offnorm.config.training import TrainingSettings
from offnorm.engine import devices


@functools.cache
def _multi_worker() -> tf.distribute.Strategy:
    if "TF_CONFIG" not in os.environ:
        raise OffnormError("training.strategy is multi_worker, but TF_CONFIG is not set. Set it on every worker.")
    return tf.distribute.MultiWorkerMirroredStrategy()


@functools.cache
def _mirrored() -> tf.distribute.Strategy:
    """One for the process, since a second would reuse the first one's keys for its collective ops."""
    found = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    if len(found) == 1 and found[0].device_type == "CPU":
        progress.warn("training.strategy is mirrored, but TensorFlow sees no GPU, so training runs on the CPU.")
    return tf.distribute.MirroredStrategy([device.name for device in found])


def create_strategy(settings: TrainingSettings) -> tf.distribute.Strategy:
    """The strategy that the settings name. Call it before any other op."""
    devices.prepare()
    if settings.strategy == "multi_worker":
        return _multi_worker()
    if settings.strategy == "mirrored":
        return _mirrored()
    if settings.strategy == "tpu":
        try:
            return tf.distribute.TPUStrategy(tf.distribute.cluster_resolver.TPUClusterResolver.connect(settings.tpu))
        except (ValueError, RuntimeError, ImportError, tf.errors.OpError) as error:
            raise OffnormError(
                f"training.tpu: no TPU answers as '{settings.tpu}'. "
                "Run on a TPU VM, in an image built with --build-arg VARIANT=tpu, or change training.strategy."
            ) from error
    return tf.distribute.get_strategy()


def worker_name(strategy: tf.distribute.Strategy) -> str:
    """Empty for the chief, which is the one whose results count."""
    if not isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy) or strategy.extended.should_checkpoint:
        return ""
    return f"{strategy.cluster_resolver.task_type}-{strategy.cluster_resolver.task_id}"


def wants_xla(settings: TrainingSettings, strategy: tf.distribute.Strategy) -> bool:
    """TPUStrategy compiles by itself, and on a CPU oneDNN is faster than XLA."""
    on_gpu = bool(tf.config.list_logical_devices("GPU"))
    if settings.eager or settings.strategy == "tpu":
        return False
    if settings.xla is True and strategy.num_replicas_in_sync > 1 and not on_gpu:
        progress.warn("training.xla is ignored: XLA cannot add up gradients across CPU replicas.")
        return False
    return on_gpu if settings.xla == "auto" else settings.xla


def sum_over_replicas(values: Any) -> Any:
    replica = tf.distribute.get_replica_context()
    return values if replica is None or replica.num_replicas_in_sync == 1 else replica.all_reduce("SUM", values)


def assign(variable: tf.Variable, value: tf.Tensor) -> None:
    """Set this replica's copy. Every replica must pass the same value, so none need talk to another."""
    tf.raw_ops.AssignVariableOp(resource=variable.handle, value=tf.convert_to_tensor(value, variable.dtype))


def largest_over_workers(strategy: tf.distribute.Strategy, value: int) -> int:
    if not isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):
        return value
    values = strategy.experimental_distribute_values_from_function(lambda _: tf.constant([value], tf.int64))
    return int(tf.reduce_max(strategy.gather(values, axis=0)))
