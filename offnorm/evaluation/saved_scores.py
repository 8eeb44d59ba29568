"""Scoring test images through a folder of saved results, so that an interrupted evaluation loses none."""

import io
import itertools
import json
from collections.abc import Callable, Iterable, Iterator

import numpy as np

import offnorm
from offnorm.base import digests, files, progress, text
from offnorm.export.saved_model.model import Model
from offnorm.runtime.model.prediction import Prediction

FIELDS = (
    "score",
    "p_value",
    "is_anomaly",
    "properties",
    "error",
    "product",
)  # with the map, all that an evaluation needs


def stream(model: Model, images: Callable[[], Iterable[bytes]], total: int, folder: str) -> Iterator[Prediction]:
    """Like `model.stream(images())`. Results are found by the model and the image's bytes, so none can be stale."""

    def name_of(image: bytes) -> str:
        return digests.key_of(offnorm.__version__, model.card.id, image, length=32)

    saved = set(files.names(folder))
    earlier = sum(name_of(image) in saved for image in images()) if saved else 0
    if earlier:
        progress.say(f"Going on after {text.count(earlier, 'image')} scored earlier.")
    to_name, to_score = itertools.tee(image for image in images() if name_of(image) not in saved)
    for done, (image, prediction) in enumerate(zip(to_name, model.stream(to_score), strict=True), earlier + 1):
        _save(files.join(folder, name_of(image)), prediction)
        progress.advance("scoring", done, total)
    for image in images():
        yield _load(files.join(folder, name_of(image)))


def _save(path: str, prediction: Prediction) -> None:
    fields = json.dumps({name: getattr(prediction, name) for name in FIELDS})
    anomaly_map = np.zeros(0) if prediction.anomaly_map is None else prediction.anomaly_map
    buffer = io.BytesIO()
    np.savez(buffer, fields=fields, anomaly_map=anomaly_map)
    files.write(path, buffer.getvalue())


def _load(path: str) -> Prediction:
    with np.load(io.BytesIO(files.read(path))) as stored:
        anomaly_map = stored["anomaly_map"]
        return Prediction(anomaly_map=anomaly_map if anomaly_map.size else None, **json.loads(str(stored["fields"])))
