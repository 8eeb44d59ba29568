"""offnorm's TFX components. Each takes channels and the `Config`, of which it keeps only its own part."""

from offnorm.components import display
from offnorm.components.adapter import Adapter
from offnorm.components.chooser import Chooser
from offnorm.components.data_checks import ExampleValidator, SchemaGen, StatisticsGen
from offnorm.components.data_prep import DataPrep
from offnorm.components.error_distribution_trainer import ErrorDistributionTrainer
from offnorm.components.evaluator import Evaluator
from offnorm.components.exporter import Exporter
from offnorm.components.learner import Learner
from offnorm.components.pusher import Pusher
from offnorm.components.reconstruction_trainer import ReconstructionTrainer
from offnorm.components.scorers import BatchScorer, SlideScorer
from offnorm.components.threshold_trainer import ThresholdTrainer

__all__ = [
    "Adapter",
    "BatchScorer",
    "Chooser",
    "DataPrep",
    "ErrorDistributionTrainer",
    "Evaluator",
    "ExampleValidator",
    "Exporter",
    "Learner",
    "Pusher",
    "ReconstructionTrainer",
    "SchemaGen",
    "SlideScorer",
    "StatisticsGen",
    "ThresholdTrainer",
]

display.register()
