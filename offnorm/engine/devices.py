"""How offnorm uses a GPU: that it is there when it was asked for, and how exactly it multiplies."""

import contextlib
import os
from collections.abc import Iterator

import tensorflow as tf

from offnorm.base.errors import OffnormError

# A compiled pipeline sets this variable on each task that asks for a GPU.
REQUIRE_GPU = "OFFNORM_REQUIRE_GPU"


def prepare() -> None:
    """Call this before computing features or scores. It starts no device, so multi-worker training can follow.

    Recent GPUs round float32 products to TF32 by default. That moves scores, so that thresholds from one
    machine would not hold on another.
    """
    tf.config.experimental.enable_tensor_float_32_execution(False)
    if os.environ.get(REQUIRE_GPU, "0") not in ("", "0") and not tf.config.list_physical_devices("GPU"):
        raise OffnormError(
            f"A GPU was asked for ({REQUIRE_GPU} is set), and TensorFlow sees none. Use an image built with "
            "--build-arg VARIANT=gpu on a machine with NVIDIA's driver, or ask for no accelerator."
        )


@contextlib.contextmanager
def tf32(enabled: bool) -> Iterator[None]:
    """Switch TF32 for a block. It is faster, and good enough for gradients."""
    before = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(enabled)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(before)
