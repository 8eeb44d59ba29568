"""Writing a model's ONNX folder, once the copy has been compared with the SavedModel."""

from collections.abc import Sequence

import numpy as np

from offnorm.base import files
from offnorm.base.errors import OffnormError
from offnorm.runtime import card, onnx_scorer
from offnorm.serving import agreement
from offnorm.serving.agreement import Agreement
from offnorm.serving.model import Model
from offnorm.serving.onnx import conversion
from offnorm.serving.onnx.builder import Builder

NAMES = (onnx_scorer.FILE, card.EXTRA, Agreement.FILE)  # what the folder holds
# Rounding moves a score by about 1e-5, or by more where it changes which of two neighbours is the nearer.
TOLERANCE, RELATIVE_TOLERANCE = 0.05, 1e-3


def export(model: Model, images: Sequence[str | bytes], out: str) -> Agreement:
    """`images` are paths or files' bytes. Nothing is written unless the two models agree on them."""
    converted = conversion.convert(model.graph, model.card, Builder())
    session = onnx_scorer.open_session(converted)
    expected, scores, same = [], [], 0
    for found, picture in agreement.references(model, agreement.spread(images)):
        score, flag = session.run(["score", "is_anomaly"], onnx_scorer.feed(picture))
        expected.append(found.score)
        scores.append(float(score[0]))
        same += bool(flag[0]) == found.is_anomaly
    differences = np.abs(np.subtract(scores, expected))
    if not np.allclose(scores, expected, RELATIVE_TOLERANCE, TOLERANCE):
        raise OffnormError(f"The ONNX copy's scores are off by up to {differences.max():.2g}. Serve the SavedModel.")
    result = Agreement(
        model_id=model.card.id,
        quantised=False,
        input_shape=[1, -1, -1, -1],
        megabytes=round(len(converted) / 1e6, 1),
        images=len(scores),
        largest_score_difference=differences.max(),
        mean_score_difference=differences.mean(),
        same_verdicts=same,
        format="onnx",
    )
    files.write(files.join(out, onnx_scorer.FILE), converted)
    model.card.save(out)
    result.save(out)
    return result
