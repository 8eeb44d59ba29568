"""Writing a model's ONNX folder, once the copy has been compared with the SavedModel."""

import uuid
from collections.abc import Sequence

import numpy as np

from offnorm.base import files, progress
from offnorm.base.errors import OffnormError
from offnorm.export import agreement
from offnorm.export.agreement import Agreement, Image, Reference
from offnorm.export.onnx import conversion, shifting
from offnorm.export.onnx.builder import Builder
from offnorm.export.onnx.int8 import Int8Builder
from offnorm.export.saved_model.model import Model
from offnorm.runtime.model import onnx_scorer
from offnorm.runtime.model.card import Card

# Rounding moves a float32 score by about 1e-5, or by more where it changes which of two neighbours is the nearer.
TOLERANCE, RELATIVE_TOLERANCE = 0.05, 1e-3


def export(model: Model, images: Sequence[Image], out: str, int8: bool = False) -> Agreement:
    """Writes `model.onnx`, the card and `agreement.json`, but only if the two models agree on `images`."""
    compared = agreement.references(model, agreement.spread(images))
    card = _calibrated(model, compared) if int8 else model.card
    converted = conversion.convert(model.graph, card, Int8Builder() if int8 else Builder())
    scores, _, flags = _results(converted, compared, model.card)
    expected = np.array([reference.score for reference in compared])
    differences = np.abs(scores - expected)
    if not int8 and not np.allclose(scores, expected, RELATIVE_TOLERANCE, TOLERANCE):
        raise OffnormError(f"The ONNX copy's scores are off by up to {differences.max():.2g}. Serve the SavedModel.")
    remedy = "Export it without --precision." if int8 else "Serve the SavedModel."
    agreement.require_no_misses(compared, flags.tolist(), model.card.thresholds, remedy)
    result = Agreement(
        model_id=model.card.id,
        quantised=int8,
        input_shape=[1, -1, -1, -1],
        megabytes=round(len(converted) / 1e6, 1),
        images=len(compared),
        largest_score_difference=differences.max(),
        mean_score_difference=differences.mean(),
        same_verdicts=int(np.sum(flags == [reference.is_anomaly for reference in compared])),
        format="onnx",
    )
    files.write(files.join(out, onnx_scorer.FILE), converted)
    card.save(out)
    result.save(out)
    return result


def _calibrated(model: Model, compared: Sequence[Reference]) -> Card:
    """For the copy, which has scores and thresholds of its own, and so an id of its own."""
    builder = Int8Builder()
    converted = conversion.convert(model.graph, model.card, builder)
    if not builder.products:
        progress.warn("This model has no layer that is large enough for int8, so the copy is no faster for it.")
    scores, peaks, _ = _results(converted, compared, model.card)
    rises = [
        shifting.Rise(score - reference.score, peak - reference.peak, reference.product)
        for score, peak, reference in zip(scores, peaks, compared, strict=True)
    ]
    thresholds = shifting.shifted(model.card.thresholds, compared, rises)
    return model.card.model_copy(update={"id": uuid.uuid4().hex, "thresholds": thresholds})


def _results(converted: bytes, compared: Sequence[Reference], card: Card) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The copy's score, the peak of its map, and its verdict, for each image."""
    scores, peaks, flags = [], [], []
    try:
        session = onnx_scorer.open_session(converted)
        for picture in agreement.pictures(compared, card):
            score, anomaly_map, flag = session.run(["score", "anomaly_map", "is_anomaly"], onnx_scorer.feed(picture))
            scores.append(score[0])
            peaks.append(anomaly_map.max())
            flags.append(flag[0])
    except (OffnormError, MemoryError):
        raise
    except Exception as error:  # ONNX Runtime's errors share no base class
        reason = " ".join(str(error).split())[-200:]
        raise OffnormError(f"ONNX Runtime cannot run the copy ({reason}). Serve the SavedModel.") from error
    if not np.isfinite(scores).all():
        raise OffnormError("The ONNX copy gives scores that are not numbers. Serve the SavedModel.")
    return np.array(scores, np.float64), np.array(peaks, np.float64), np.array(flags)
