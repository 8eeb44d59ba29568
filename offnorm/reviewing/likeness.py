"""The most similar good image: where to find good images, and how to compare."""

import itertools
import posixpath
from collections.abc import Sequence

import numpy as np

from offnorm.base import access, files
from offnorm.reviewing.scores import ScoredImage
from offnorm.runtime.model import card

TRAINING_IMAGES = 200


def unpack_training_images(model: str, folder: str) -> dict[str, str]:
    """Copies some to `folder`, if the model lies in its run folder. Returns each copy's path with its old name."""
    examples = _newest(model, "DataPrep/examples", "summary.json")
    if examples is None:
        return {}
    from offnorm.data import records, splitting
    from offnorm.reconstructors.stored import Description

    trained = _newest(model, "ReconstructionTrainer/reconstructor", Description.FILE)
    suspects = set(Description.load(trained).suspects) if trained else set()
    seen, names = set(card.Seen.by(model)), {}
    for values in itertools.islice(records.Examples(examples).values(splitting.RECONSTRUCTION), TRAINING_IMAGES):
        name, digest, image = (bytes(values[key]) for key in ("path", "digest", records.IMAGE))  # type: ignore[arg-type]
        # A later training, on other data, may have failed.
        if name.decode() not in suspects and (not seen or digest.decode() in seen):
            path = files.join(folder, digest.decode())
            if not files.exists(path):
                files.write(path, image, access.PRIVATE)
            names[path] = name.decode()
    return names


def _newest(model: str, artifact: str, marker: str) -> str | None:
    """The last finished artifact of that kind in the run that holds `model`, as RUN/model or RUN/serving/N."""
    parent = posixpath.dirname(model)
    run = posixpath.dirname(parent) if posixpath.basename(parent) == "serving" else parent
    folder = files.join(run, "tfx", artifact)
    numbers = [int(name) for name in files.names(folder) if name.isdecimal()]
    finished = [number for number in numbers if files.exists(files.join(folder, str(number), marker))]
    return files.join(folder, str(max(finished))) if finished else None


def nearest(image: ScoredImage, candidates: Sequence[ScoredImage]) -> ScoredImage | None:
    """The model's summary finds the same kind of thing, and the pixels the same pose. Both count equally."""
    others = [other for other in candidates if other.key != image.key]
    others = [other for other in others if other.product == image.product] or others
    if not others:
        return None
    total = np.zeros(len(others))
    for name in ("look", "summary"):
        offsets = np.array([getattr(other, name) for other in others], np.float32) - getattr(image, name)
        distances = np.linalg.norm(offsets, axis=1)
        total += distances / max(np.median(distances), 1e-9)
    return others[int(total.argmin())]
