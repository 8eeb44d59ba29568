"""offnorm's artifact types.

Kubeflow wants a TYPE_NAME with one dot that it can import, and no declared properties.
"""

from tfx import types


class Choices(types.Artifact):
    TYPE_NAME = "offnorm.Choices"


class TrainedReconstructor(types.Artifact):
    TYPE_NAME = "offnorm.TrainedReconstructor"


class ErrorDistribution(types.Artifact):
    TYPE_NAME = "offnorm.ErrorDistribution"


class Thresholds(types.Artifact):
    TYPE_NAME = "offnorm.Thresholds"


class Evaluation(types.Artifact):
    TYPE_NAME = "offnorm.Evaluation"


class Scores(types.Artifact):
    TYPE_NAME = "offnorm.Scores"


class SlideOutlines(types.Artifact):
    TYPE_NAME = "offnorm.SlideOutlines"
