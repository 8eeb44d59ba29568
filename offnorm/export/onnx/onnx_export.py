"""Writing a model's ONNX folder, once the copy has been compared with the SavedModel."""

import functools
import uuid
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from offnorm.base import errors, files, progress
from offnorm.base.errors import OffnormError
from offnorm.export import agreement
from offnorm.export.agreement import Agreement, Image, Reference
from offnorm.export.onnx import conversion, shifting
from offnorm.export.onnx.builder import Builder, UnsupportedError
from offnorm.export.onnx.int8 import Int8Builder
from offnorm.export.onnx.layouts import LayoutBuilder
from offnorm.export.saved_model.model import Model
from offnorm.runtime.images.picture import Picture
from offnorm.runtime.model import engines, examples, inputs
from offnorm.runtime.model.card import EXTRA, Card
from offnorm.runtime.model.examples import RELATIVE_TOLERANCE, TOLERANCE, Example, Examples
from offnorm.runtime.model.onnx_scorer import FILE, FIXED_FILE

WRITTEN = (FILE, FIXED_FILE, Examples.FILE, EXTRA)


class Result(NamedTuple):
    score: float
    anomaly_map: np.ndarray
    is_anomaly: bool


Scorer = Callable[[Picture], Result]


def export(model: Model, images: Sequence[Image], out: str, int8: bool = False) -> Agreement:
    """Writes `WRITTEN` and `agreement.json`, but only if the graphs agree with the SavedModel on `images`."""
    compared = agreement.references(model, agreement.spread(images))
    card = _calibrated(model, compared) if int8 else model.card
    graphs = {FILE: conversion.convert(model.graph, card, Int8Builder() if int8 else Builder())}
    score = _scorer(graphs[FILE], inputs.feed)
    found = list(map(score, agreement.pictures(compared, model.card)))
    differences = _checked(found, compared, model.card, int8)
    made_up = [Example.made_up(seed) for seed in range(examples.COUNT)]
    made_up = [one.with_results(*score(one.picture(card.frame))[:2]) for one in made_up]
    del score  # which holds the weights several times over
    # A second graph in int8 would round otherwise, and the thresholds were set on the first.
    graphs |= {} if int8 else _fixed(model, compared)
    result = Agreement(
        model_id=model.card.id,
        quantised=int8,
        input_shape=[1, -1, -1, -1],
        megabytes=round(len(graphs[FILE]) / 1e6, 1),
        images=len(compared),
        largest_score_difference=differences.max(),
        mean_score_difference=differences.mean(),
        same_verdicts=sum(one.is_anomaly == other.is_anomaly for one, other in zip(found, compared, strict=True)),
        format="onnx",
    )
    files.remove(files.join(out, FIXED_FILE))  # an earlier model's
    for name, graph in graphs.items():
        files.write(files.join(out, name), graph)
    checksums = {name: examples.checksum(graph) for name, graph in graphs.items()}
    Examples(model_id=card.id, is_int8=int8, checksums=checksums, examples=made_up).save(out)
    card.save(out)
    result.save(out)
    return result


def _checked(found: Sequence[Result], compared: Sequence[Reference], card: Card, int8: bool) -> np.ndarray:
    """Refuses a copy that disagrees. Returns how far each score is off."""
    scores, expected = (np.array([one.score for one in some]) for some in (found, compared))
    differences = np.abs(scores - expected)
    if not int8 and not np.allclose(scores, expected, RELATIVE_TOLERANCE, TOLERANCE):
        raise OffnormError(f"The ONNX copy's scores are off by up to {differences.max():.2g}. Serve the SavedModel.")
    remedy = "Export it without --precision." if int8 else "Serve the SavedModel."
    agreement.require_no_misses(compared, [one.is_anomaly for one in found], card.thresholds, remedy)
    return differences


def _fixed(model: Model, compared: Sequence[Reference]) -> dict[str, bytes]:
    """The fixed graph, if there can be one. It is checked on the images that fit it, or else on a made-up one."""
    frame = model.card.frame
    try:
        graph = conversion.convert_fixed(model.graph, model.card, LayoutBuilder())
    except UnsupportedError as error:
        progress.warn(f"The model uses {error}, so there is no {FIXED_FILE} for OpenCV and TensorRT.")
        return {}
    score = _scorer(graph, lambda picture: inputs.feed_fixed(picture, frame))
    pairs = zip(compared, agreement.pictures(compared, model.card), strict=True)
    fitting = [(score(picture), reference) for reference, picture in pairs if inputs.fits_fixed(picture, frame)]
    if not fitting:
        picture = Example.made_up(0).picture(frame, frame.scene)
        (expected,) = model.predict(picture.pixels)
        assert expected.score is not None
        fitting = [(score(picture), Reference(b"", expected.score, 0, expected.is_anomaly, expected.product))]
    _checked([found for found, _ in fitting], [reference for _, reference in fitting], model.card, int8=False)
    return {FIXED_FILE: graph}


def _calibrated(model: Model, compared: Sequence[Reference]) -> Card:
    """For the copy, which has scores and thresholds of its own, and so an id of its own."""
    builder = Int8Builder()
    converted = conversion.convert(model.graph, model.card, builder)
    if not builder.products:
        progress.warn("This model has no layer that is large enough for int8, so the copy is no faster for it.")
    found = map(_scorer(converted, inputs.feed), agreement.pictures(compared, model.card))
    rises = [
        shifting.Rise(one.score - reference.score, one.anomaly_map.max() - reference.peak, reference.product)
        for one, reference in zip(found, compared, strict=True)
    ]
    thresholds = shifting.shifted(model.card.thresholds, compared, rises)
    return model.card.model_copy(update={"id": uuid.uuid4().hex, "thresholds": thresholds})


def _scorer(graph: bytes, feed: Callable[[Picture], inputs.Feed]) -> Scorer:
    session = functools.cache(lambda: engines.open_session(graph))

    def score(picture: Picture) -> Result:
        try:
            scores, maps, flags = session().run(["score", "anomaly_map", "is_anomaly"], feed(picture))
        except Exception as error:  # ONNX Runtime's errors share no base class
            if isinstance(error, OffnormError):
                raise
            if errors.is_out_of_memory(error):
                raise MemoryError from error
            raise OffnormError(
                f"ONNX Runtime cannot run the copy ({errors.reason(error)}). Serve the SavedModel."
            ) from error
        if not np.isfinite(scores).all():
            raise OffnormError("The ONNX copy gives scores that are not numbers. Serve the SavedModel.")
        return Result(float(scores[0]), maps[0], bool(flags[0]))

    return score
