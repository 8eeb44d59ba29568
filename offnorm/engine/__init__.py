"""The training engine. A reconstructor describes its networks and stages with these classes."""

import os

from offnorm.engine.callbacks import Callback, Position
from offnorm.engine.stages import Loss, Network, Stage, Step, Turn

__all__ = ["Callback", "Loss", "Network", "Position", "Stage", "Step", "Turn"]

# TensorFlow reads this when it first uses a GPU, and otherwise takes all of its memory from other workers.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
