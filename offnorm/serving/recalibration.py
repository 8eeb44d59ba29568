"""New thresholds for a trained model, from new normal images."""

import uuid
from collections.abc import Sequence

import tensorflow as tf

from offnorm.base import progress, text
from offnorm.base.errors import OffnormError
from offnorm.calibration import thresholds
from offnorm.config.scoring import ThresholdSettings
from offnorm.data.splitting import MIN_IMAGES
from offnorm.runtime.properties import WORDS
from offnorm.serving import export
from offnorm.serving.model import Model


def recalibrate(model: Model, paths: Sequence[str], settings: ThresholdSettings, out: str) -> thresholds.Thresholds:
    """Writes a copy whose scores are the same, and whose verdicts, p-values and drift reference are new."""
    observed, properties, skipped = thresholds.Observed(), [], []
    for done, found in enumerate(model.stream(paths), 1):
        progress.advance("scoring", done, len(paths))
        if found.score is None or found.anomaly_map is None:
            skipped.append(f"{found.path} ({found.error})")
        elif found.score not in observed.normal:  # a copy of an image is no new evidence
            observed.add(found.score, found.anomaly_map)
            properties.append(found.properties)
    if skipped:
        progress.warn(f"Skipped {text.some(skipped, 10)}.")
    if len(observed.normal) < MIN_IMAGES:
        raise OffnormError(
            f"Recalibration needs {MIN_IMAGES} different normal images, and found {len(observed.normal)}. Add more."
        )
    chosen, graph = thresholds.choose(settings, observed), model.graph
    graph.image_threshold.assign(chosen.image)
    graph.pixel_threshold.assign(chosen.pixel)
    graph.calibration_scores.assign(chosen.scores)
    tf.saved_model.save(graph, out, graph.signatures)
    reference = {name: [image[name] for image in properties[: export.DRIFT_IMAGES]] for name in WORDS}
    export.write_extras(
        model.card.model_copy(update={"id": uuid.uuid4().hex, "thresholds": chosen, "properties": reference}), out
    )
    return chosen
