"""New thresholds for a trained model, from new normal images."""

from collections.abc import Sequence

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
    chosen = thresholds.choose(settings, observed)
    reference = {name: [image[name] for image in properties[: export.DRIFT_IMAGES]] for name in WORDS}
    card = model.card.model_copy(update={"thresholds": chosen, "properties": reference})
    export.save_as_new_model(model.graph, card, out)
    return chosen
