"""Telling a new condition from defects, by the errors that images have under the model of the old one.

A condition changes all images alike, so it shows in each cell's median over them. A defect is what one image has
beyond that. This holds however many of the images are defective, unless all are so at one place.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from scipy import ndimage

from offnorm.calibration.passes import Arrays
from offnorm.reconstructors.base import WHOLE
from offnorm.reconstructors.codebook import relative
from offnorm.reconstructors.descriptors import SUMMARY
from offnorm.reconstructors.stored import Trained
from offnorm.runtime.model.frame import Frame
from offnorm.runtime.model.thresholds import Thresholds
from offnorm.scoring.distribution import Distribution
from offnorm.updating import suspects

MOST_REACH = 0.65  # of a single good image's: where most images lie beyond this, they are not good
WIDESPREAD = 0.9  # a defect covers less than a tenth of an image, so this quantile of its distances shows no defect
USUAL_WIDESPREAD = 1.3  # of distances that are standard normal
# Another scene has a whole-image error above both: so many usual ones, and this share of its summary's length.
FOREIGN_TIMES, FOREIGN_SHARE = 4.5, 0.22
RELATIVE_SHARE = 0.35  # for a relative book, whose summary is by default the mean alone, and so is shorter


@dataclasses.dataclass(frozen=True)
class Novelty:
    """Each array has a value for each image."""

    has_own_spot: np.ndarray
    has_common_spot: np.ndarray  # something small and new that most images have at one place


def find(
    errors: np.ndarray, products: Sequence[str], fitted: Distribution, frame: Frame, usual: Thresholds, refocused: bool
) -> Novelty:
    """`errors` is [images, rows, columns, channels]. `refocused` says that the images' sharpness has changed."""
    distances = np.stack([fitted.distances(tf.constant(one)).numpy() for one in errors])

    def score(spots: np.ndarray) -> float:
        if refocused:  # which changes a part that lies anywhere in the image, but all of it
            spots = spots - max(np.quantile(spots, WIDESPREAD) - USUAL_WIDESPREAD, 0)
        return float(fitted.score(tf.constant(spots, tf.float32), None, frame))

    found = Novelty(*np.zeros((2, len(errors)), bool))
    for name, among in suspects.peers(products).items():
        is_own, scores = np.array(products) == name, usual.of(name).scores
        centre, reach = np.median(scores), suspects.reach(scores)
        common = np.maximum(np.median(distances[among], 0), 0)
        own = np.array([score(one - common) for one in distances[among]])
        doubtful = own > centre + MOST_REACH * reach
        is_spotted = doubtful if doubtful.mean() > 0.5 else suspects.standing_out(own, scores) & doubtful
        found.has_own_spot[is_own] = is_spotted[is_own[among]]
        found.has_common_spot[is_own] = score(_away_from_the_edge(common)) > centre + reach
    return found


def is_foreign(found: Arrays, fitted: Distribution, trained: Trained) -> bool:
    """Whether an image lies further from all training images than a change of condition takes one."""
    if not fitted.fit.diffuse or WHOLE not in trained.description.diffuse_parts:
        return False
    error, (usual, _), summary = found["diffuse"][0], fitted.fit.diffuse[0], found[SUMMARY]
    if error <= FOREIGN_TIMES * usual:
        return False
    book = {name: trained.adaptable.get(f"{WHOLE}_0.{name}") for name in ("entries", "closeness", "usual")}
    if book["usual"] is None:
        return bool(error > FOREIGN_SHARE * np.linalg.norm(summary))
    entries, closeness = np.asarray(book["entries"]), np.asarray(book["closeness"])
    feature = summary[: entries.shape[1]]
    return bool(relative.plain_error(entries, closeness, feature) > RELATIVE_SHARE * np.linalg.norm(feature))


def _away_from_the_edge(distances: np.ndarray) -> np.ndarray:
    """Without the high areas that reach the image's edge, where a moved camera sees what it never saw."""
    areas, _ = ndimage.label(distances > distances.max() / 3, np.ones((3, 3)))
    at_the_edge = np.concatenate([areas[0], areas[-1], areas[:, 0], areas[:, -1]])
    return np.where(np.isin(areas, at_the_edge) | (areas == 0), 0, distances)
