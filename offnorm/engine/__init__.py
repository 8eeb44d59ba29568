"""The training engine. A reconstructor describes its networks and stages with these classes."""

from offnorm.engine.callbacks import Callback, Position
from offnorm.engine.stages import Loss, Network, Stage, Step, Turn

__all__ = ["Callback", "Loss", "Network", "Position", "Stage", "Step", "Turn"]
