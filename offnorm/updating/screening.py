"""Finding the images of an update that show defects and no new condition, even if those are all of them."""

from collections.abc import Sequence

import numpy as np

from offnorm.calibration import calibrating, passes
from offnorm.export.saved_model.parts import Parts
from offnorm.runtime.images import properties
from offnorm.updating import normals, novelty
from offnorm.updating.normals import NewImage, Sieve


def leave_out_novel(
    images: Sequence[NewImage], found: Sequence[passes.Arrays], products: Sequence[str], old: Parts, sieve: Sieve
) -> None:
    """`found` has their errors under the codebooks of `old`."""
    frame = old.trained.frame
    errors = np.concatenate([calibrating.as_a_batch(one, frame)[0] for one in found])
    new = novelty.find(errors, products, old.distribution, frame, old.thresholds, _is_refocused(images, old))
    sieve.leave_out(images, _are_foreign(images, found, old), normals.FOREIGN)
    sieve.leave_out(images, new.has_own_spot, normals.SPOTTED)
    sieve.leave_out(images, new.has_common_spot, normals.MARKED)


def _are_foreign(images: Sequence[NewImage], found: Sequence[passes.Arrays], old: Parts) -> list[bool]:
    """A model that undoes no change of light finds a new lamp foreign too, so it gets a second look under the old."""
    frame = old.trained.frame
    at_first = [novelty.is_foreign(one, old.distribution, old.trained) for one in found]
    brightness = np.median([image.properties["brightness"] for image in images])
    if frame.light or frame.levels.measured or brightness <= 0 or not any(at_first):
        return at_first
    gain, reconstructing = np.median(old.properties["brightness"]) / brightness, passes.Reconstructing(old.trained)

    def is_foreign_when_relit(image: NewImage) -> bool:
        relit = reconstructing.decode(image.encoded()) * float(gain)
        return novelty.is_foreign(reconstructing.errors_of(relit, None), old.distribution, old.trained)

    return [is_foreign and is_foreign_when_relit(image) for image, is_foreign in zip(images, at_first, strict=True)]


def _is_refocused(images: Sequence[NewImage], old: Parts) -> bool:
    usual = float(np.median(old.properties["sharpness"]))
    change = np.median([image.properties["sharpness"] for image in images]) - usual
    return bool(abs(change) > properties.least_change("sharpness", usual))
