"""Finding the images of an update that show defects and no new condition, even if those are all of them."""

from collections.abc import Sequence

import numpy as np

from offnorm.calibration import novelty, passes, training
from offnorm.runtime import properties
from offnorm.serving import normals
from offnorm.serving.normals import NewImage, Sieve
from offnorm.serving.parts import Parts


def leave_out_novel(
    images: Sequence[NewImage], found: Sequence[passes.Arrays], products: Sequence[str], old: Parts, sieve: Sieve
) -> None:
    """`found` has their errors under the codebooks of `old`."""
    frame, kinds = old.trained.frame, old.trained.description.diffuse_parts
    errors = np.concatenate([training.as_a_batch(one, frame)[0] for one in found])
    new = novelty.find(errors, products, old.distribution, frame, old.thresholds, _is_refocused(images, old))
    sieve.leave_out(images, [novelty.is_foreign(one, old.distribution, kinds) for one in found], normals.FOREIGN)
    sieve.leave_out(images, new.has_own_spot, normals.SPOTTED)
    sieve.leave_out(images, new.has_common_spot, normals.MARKED)


def _is_refocused(images: Sequence[NewImage], old: Parts) -> bool:
    usual = float(np.median(old.properties["sharpness"]))
    change = np.median([image.properties["sharpness"] for image in images]) - usual
    return bool(abs(change) > properties.least_change("sharpness", usual))
