"""Verdicts on decoded images by a model that has not been exported yet, or has other thresholds than its graph."""

import hashlib
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np
import tensorflow as tf

from offnorm.calibration import passes
from offnorm.export.saved_model.model import Model
from offnorm.export.saved_model.parts import Parts
from offnorm.export.saved_model.verdicts import PRODUCT
from offnorm.images import geometry
from offnorm.reconstructors.descriptors import SUMMARY
from offnorm.runtime.model import judge
from offnorm.runtime.model.frame import Frame
from offnorm.runtime.model.thresholds import Thresholds

ErrorsOf = Callable[[np.ndarray, int | None], passes.Arrays]  # as `passes.Reconstructing.errors_of`
Result = TypeVar("Result")


def remembering(of_image: Callable[[np.ndarray], Result]) -> Callable[[np.ndarray, int | None], Result]:
    """For a model without folds. Each image's result is computed once, however many inspectors share it."""
    known: dict[str, Result] = {}

    def result_of(image: np.ndarray, _: int | None) -> Result:
        key = hashlib.sha256(image.tobytes()).hexdigest()
        if key not in known:
            known[key] = of_image(image)
        return known[key]

    return result_of


class Scored(NamedTuple):
    score: float
    anomaly_map: np.ndarray
    product: str | None = None  # as in a `Prediction`


class Verdict(NamedTuple):
    rejected: bool
    outlined: np.ndarray  # like the map


class Inspector(NamedTuple):
    """`score` takes decoded RGB, and the fold that the model must do without."""

    score: Callable[[np.ndarray, int | None], Scored]
    thresholds: Thresholds
    frame: Frame
    region: np.ndarray | None = None

    @classmethod
    def of_model(cls, model: Model) -> "Inspector":
        """By the graph that was exported."""
        thresholds = model.card.thresholds

        def score(image: np.ndarray) -> Scored:
            found = model.graph.score_image(tf.constant(image, tf.float32))
            product = judge.product_named(thresholds, found.get(PRODUCT))
            return Scored(float(found["score"]), found["anomaly_map"].numpy(), product)

        return cls(remembering(score), thresholds, model.card.frame, model.region)

    @classmethod
    def of_parts(cls, parts: Parts, errors_of: ErrorsOf) -> "Inspector":
        """As the graph will that these parts are exported to."""
        scored = passes.Judge(parts.distribution, parts.trained.frame)

        def score(image: np.ndarray, fold: int | None) -> Scored:
            found = errors_of(image, fold)
            return Scored(*scored(found), parts.product_of(found[SUMMARY]) if parts.recogniser else None)

        return cls(score, parts.thresholds, parts.trained.frame, parts.distribution.roi)

    def decode(self, data: bytes) -> np.ndarray:
        return np.asarray(geometry.decode(tf.constant(data), self.frame))

    def __call__(self, image: np.ndarray, fold: int | None = None) -> Verdict:
        score, anomaly_map, product = self.score(image, fold)
        rejected = judge.is_rejected(self.thresholds, score, product) or not judge.are_numbers(anomaly_map)
        return Verdict(rejected, anomaly_map > self.thresholds.of(product).pixel)
