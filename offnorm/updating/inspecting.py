"""Verdicts on decoded images by a model that has not been exported yet, or has other thresholds than its graph."""

import hashlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from offnorm.calibration import passes
from offnorm.calibration.products import UNKNOWN
from offnorm.export.saved_model.model import Model
from offnorm.export.saved_model.parts import Parts
from offnorm.images import geometry
from offnorm.runtime.model.frame import Frame
from offnorm.runtime.model.thresholds import Thresholds
from offnorm.scoring.descriptors import SUMMARY

ErrorsOf = Callable[[np.ndarray, int | None], passes.Arrays]  # as `passes.Reconstructing.errors_of`


def remembering(reconstructing: passes.Reconstructing) -> ErrorsOf:
    """The errors by the whole model, which are computed once however many inspectors share them."""
    known: dict[str, passes.Arrays] = {}

    def errors_of(image: np.ndarray, _: int | None) -> passes.Arrays:
        key = hashlib.sha256(image.tobytes()).hexdigest()
        if key not in known:
            known[key] = reconstructing.errors_of(image, None)
        return known[key]

    return errors_of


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
    def of_parts(cls, parts: Parts, errors_of: ErrorsOf) -> "Inspector":
        frame, products = parts.trained.frame, list(parts.thresholds.products)
        judge = passes.Judge(parts.distribution, frame)

        def score(image: np.ndarray, fold: int | None) -> Scored:
            found = errors_of(image, fold)
            if not parts.recogniser:
                return Scored(*judge(found))
            number = int(parts.recogniser(found[SUMMARY]))
            return Scored(*judge(found), "" if number == UNKNOWN else products[number])

        return cls(score, parts.thresholds, frame, parts.distribution.roi)

    @classmethod
    def of_graph(cls, model: Model) -> "Inspector":
        """For a model of release 0.1, which has no parts."""

        def score(image: np.ndarray, _: int | None) -> Scored:
            found = model.predict_decoded(image)
            if found.score is None or found.anomaly_map is None:
                return Scored(np.inf, np.full(model.card.frame.map_size, np.inf))
            return Scored(found.score, found.anomaly_map)

        return cls(score, model.card.thresholds, model.card.frame)

    def decode(self, data: bytes) -> np.ndarray:
        return np.asarray(geometry.decode(tf.constant(data), self.frame))

    def __call__(self, image: np.ndarray, fold: int | None = None) -> Verdict:
        score, anomaly_map, product = self.score(image, fold)
        own = self.thresholds.of(product)
        return Verdict(product == "" or not score <= own.image, anomaly_map > own.pixel)
