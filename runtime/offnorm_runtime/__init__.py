"""Score images with an exported offnorm model, without TensorFlow.

The packages `base` and `runtime` are offnorm's own, which the build puts here.
"""

from .base.errors import OffnormError
from .base.version import VERSION
from .runtime.model.onnx_model import load

__version__ = VERSION
__all__ = ["OffnormError", "load"]
