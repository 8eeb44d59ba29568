"""Learn what normal looks like from good images, then find and outline whatever is not."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from offnorm.base import quiet
from offnorm.base.errors import OffnormError
from offnorm.base.version import VERSION

if TYPE_CHECKING:
    from offnorm.export.saved_model.model import Model

__version__ = VERSION
__all__ = ["OffnormError", "load"]

# TensorFlow reads this when it is imported, and leaves oneDNN off on AMD processors otherwise.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

_ARTIFACT_TYPES = (
    "Choices",
    "TrainedReconstructor",
    "ErrorDistribution",
    "Thresholds",
    "Evaluation",
    "Scores",
    "SlideOutlines",
)


def load(
    model: "str | os.PathLike[str]",
    *,
    false_alarm_rate: float | None = None,
    threshold: float | None = None,
    min_area: float = 0,
    check_rate: float | None = None,
) -> "Model":
    """Open a run folder or a SavedModel folder for scoring.

    `false_alarm_rate` sets the thresholds anew from the stored calibration scores, and `threshold` gives one outright.
    A region of fewer than `min_area` pixels does not count. `check_rate`, a higher rate, gives each result an `answer`.
    """
    from offnorm.runtime.model.options import Options

    options = Options(false_alarm_rate, threshold, min_area, check_rate)
    with quiet.tensorflow_start():
        from offnorm.export.saved_model.model import Model

    return Model(os.fspath(model), options)


def __getattr__(name: str) -> Any:
    # Kubeflow imports an artifact type by its TYPE_NAME, which may hold only one dot.
    if name in _ARTIFACT_TYPES:
        return getattr(importlib.import_module("offnorm.components.artifacts"), name)
    raise AttributeError(f"module 'offnorm' has no attribute {name!r}")
