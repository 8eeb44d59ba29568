"""Learn what normal looks like from good images, then find and outline whatever is not."""

import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

from offnorm.base import moved
from offnorm.base.errors import OffnormError

if TYPE_CHECKING:
    from offnorm.serving.model import Model

__version__ = "0.2.0"
__all__ = ["OffnormError", "load"]

# TensorFlow reads this when it is imported, and leaves oneDNN off on AMD processors otherwise.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

sys.meta_path.append(moved.OldPaths())

_ARTIFACT_TYPES = (
    "Choices",
    "TrainedReconstructor",
    "ErrorDistribution",
    "Thresholds",
    "Evaluation",
    "Scores",
    "SlideOutlines",
)


def load(model: "str | os.PathLike[str]") -> "Model":
    """Open a run folder or a SavedModel folder for scoring."""
    from offnorm.serving.model import Model

    return Model(os.fspath(model))


def __getattr__(name: str) -> Any:
    # Kubeflow imports an artifact type by its TYPE_NAME, which may hold only one dot.
    if name in _ARTIFACT_TYPES:
        return getattr(importlib.import_module("offnorm.components.artifacts"), name)
    raise AttributeError(f"module 'offnorm' has no attribute {name!r}")
