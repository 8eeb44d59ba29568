"""Reconstructors map images to errors. Subclass `Reconstructor` to plug in your own."""

from offnorm.reconstructors.base import Context, Reconstruction, Reconstructor
from offnorm.reconstructors.training_data import TrainingData

__all__ = ["Context", "Reconstruction", "Reconstructor", "TrainingData"]
