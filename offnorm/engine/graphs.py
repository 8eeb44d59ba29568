"""Small tools for TensorFlow graphs that several parts need."""

import contextlib
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import tensorflow as tf

from offnorm.base import files
from offnorm.base.errors import OffnormError, is_out_of_memory
from offnorm.base.machine import cores
from offnorm.engine import devices
from offnorm.storage import copies

IMAGES_AT_ONCE = 4


def favour_many_images() -> None:
    """Give each image its own cores, which is half again as fast as sharing them all in every op.

    It does nothing if the user has chosen a number of threads, or once TensorFlow has started.
    """
    threading = tf.config.threading
    if not threading.get_intra_op_parallelism_threads() and "TF_NUM_INTRAOP_THREADS" not in os.environ:
        with contextlib.suppress(RuntimeError):
            threading.set_intra_op_parallelism_threads(max(1, cores() // IMAGES_AT_ONCE))


def for_each(function: Callable[[Any], Any], batch: Any) -> Any:
    """Map over a batch of images of any sizes. They run side by side, and none affects another's result."""
    spec = tf.nest.map_structure(lambda part: tf.TensorSpec(part.shape[1:], part.dtype), batch)
    concrete = tf.function(function, autograph=False).get_concrete_function(spec)
    types = tf.nest.map_structure(lambda output: output.dtype, concrete.structured_outputs)
    one = tf.autograph.experimental.do_not_convert(lambda item: concrete(item))
    with _unordered_passes():
        return tf.map_fn(one, batch, fn_output_signature=types, parallel_iterations=IMAGES_AT_ONCE)


@contextlib.contextmanager
def _unordered_passes() -> Iterator[None]:
    """Lets the passes of a loop that is built in this block overlap. The loop must write no variable.

    TensorFlow chains the passes of a loop that reads variables, in case it writes them too, and images would then
    be scored one after another. No public option turns that off, so this is the one place that sets the private one.
    """
    graph = tf.compat.v1.get_default_graph()
    before = graph._add_control_dependencies
    graph._add_control_dependencies = False
    try:
        yield
    finally:
        graph._add_control_dependencies = before


def save(folder: str, functions: Mapping[str, Any], signatures: Collection[str] = (), **variables: Any) -> None:
    """A SavedModel of concrete functions with just the variables that they read, and so without a critic."""
    module = tf.Module()
    for name, value in {**functions, **variables}.items():
        setattr(module, name, value)
    module.weights = list({id(v): v for function in functions.values() for v in function.variables}.values())
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    # Written here first, since TensorFlow leaves empty folder objects in a bucket.
    with files.uploading(folder) as local:
        tf.saved_model.save(module, local, {name: functions[name] for name in signatures}, options)


def load(folder: str) -> Any:
    """Open a SavedModel for scoring. This switches TF32 off for the process."""
    favour_many_images()
    devices.prepare()
    readable = copies.kept(folder)
    try:
        return tf.saved_model.load(readable)
    except Exception as error:  # a damaged file surfaces as anything from DecodeError to IndexError
        if is_out_of_memory(error):
            raise MemoryError from error
        raise OffnormError(f"The SavedModel {folder} is damaged. Restore it from a copy, or train again.") from error
