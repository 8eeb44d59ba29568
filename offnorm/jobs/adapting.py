"""Adapting a model to a new normal condition, from a few good images and without its training data."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf

from offnorm.base import progress, text
from offnorm.base.errors import OffnormError
from offnorm.base.machine import side_by_side
from offnorm.calibration import descriptors, fitting, observed, passes, thresholds, training
from offnorm.calibration.cases import Case
from offnorm.config.scoring import ThresholdSettings
from offnorm.images import changes, geometry, light
from offnorm.reconstructors import extending, robust
from offnorm.reconstructors.sampling import TILES_SAMPLED
from offnorm.reconstructors.stored import Trained
from offnorm.runtime.card import Card
from offnorm.runtime.entries import Entry
from offnorm.serving import export, normals
from offnorm.serving.parts import Parts

LEARNED_IMAGES = 40  # any further images only calibrate
MOST_IMAGES = 1000
FOLDS = 10
FEATURES_OF_AN_IMAGE = 1024


def adapt(model: str, entries: Sequence[Entry], settings: ThresholdSettings, out: str) -> Card:
    """Writes to `out` a copy of the model for which images like `entries` are normal."""
    parts = Parts.open(model, "adapt")
    if not parts.trained.adaptable:
        raise OffnormError(
            f"{model} is a {parts.trained.description.kind}, and only a codebook can adapt. Train it again on images "
            "of the new condition, or move its threshold with `offnorm recalibrate`."
        )
    images = normals.read(entries, parts.seen, "Adapting")[:MOST_IMAGES]
    learned = _with_folds(images[:LEARNED_IMAGES])
    _follow_the_lamp(parts.trained, learned)
    extension = _extend_books(parts.trained, learned)
    others = (_case(image, None) for image in images[LEARNED_IMAGES:])
    scored = list(_cross_fitted(parts.trained, extension, learned, others, len(images)))

    frame = parts.trained.frame
    parts.distribution = fitting.refit(
        parts.distribution, [training.as_a_batch(found, frame) for _, found in scored], frame
    )
    normal = training.observe(scored, passes.Judge(parts.distribution, frame))
    normal.grouped = any(image.entry.group for image in images)
    _warn_of_defects(normal)
    products = list(parts.thresholds.products)
    if parts.recogniser:
        numbers = [parts.recogniser.nearest(image.descriptors[descriptors.SUMMARY]) for image in normal.images]
        pairs = zip(normal.images, numbers, strict=True)
        normal.images = [dataclasses.replace(image, product=products[number]) for image, number in pairs]
        parts.recogniser = parts.recogniser.extended(normal.images, numbers)
    parts.thresholds = thresholds.choose(settings, normal, products=products)
    parts.record = parts.record and observed.record_of(normal.images, products)
    parts.properties = normals.drift_reference(images)
    parts.seen += [image.digest for image in images[:LEARNED_IMAGES]]
    return export.export_parts(parts, out)


def _case(image: normals.NewImage, fold: int | None) -> Case:
    return Case(tf.constant(image.encoded()), fold, name=image.entry.name, block=image.entry.group)


def _with_folds(images: Sequence[normals.NewImage]) -> list[Case]:
    """Groups stay whole, unless there is only one."""
    blocks = [image.entry.group or image.digest for image in images]
    numbers = np.unique(blocks, return_inverse=True)[1] if len(set(blocks)) > 1 else np.arange(len(images))
    return [_case(image, int(number) % FOLDS) for image, number in zip(images, numbers, strict=True)]


def _follow_the_lamp(trained: Trained, cases: Sequence[Case]) -> None:
    frame = trained.frame
    if frame.light:
        frame.light = light.recentred(frame.light, geometry.light_levels((case.data for case in cases), frame))


def _extend_books(trained: Trained, cases: Sequence[Case]) -> extending.Extension:
    """Each image is learned as it is, and once more as a changed copy if the model tolerates changes."""
    frame = trained.frame

    @tf.function(input_signature=[tf.TensorSpec([], tf.string), tf.TensorSpec([], tf.int64)], autograph=False)
    def look_up(data: tf.Tensor, copy: tf.Tensor) -> dict[str, tf.Tensor]:
        original = geometry.decode(data, frame)
        image = tf.cond(copy < 0, lambda: original, lambda: changes.to_learn(original, frame, copy))
        tiles = geometry.tiles_of(geometry.fit(image, frame), frame)
        found = trained(tiles[:: 1 + tf.shape(tiles)[0] // TILES_SAMPLED])
        return {name: value for name, value in found.items() if descriptors.is_feature(name)}

    def features_of(work: tuple[Case, int]) -> dict[str, np.ndarray]:
        case, copy = work
        return {name: _thinned(value.numpy()) for name, value in look_up(case.data, copy).items()}

    work = [(case, -1) for case in cases]
    if frame.tolerance.needs_copies:
        work += [(case, number) for number, case in enumerate(cases)]
    features = []
    for done, found in enumerate(side_by_side(features_of, work), 1):
        progress.advance("learning", done, len(work))
        features.append(found)
    return extending.Extension(trained.adaptable, features, np.array([case.fold for case, _ in work]))


def _thinned(features: np.ndarray) -> np.ndarray:
    """A local view's [tiles, rows, columns, width] as a bounded sample, so that large images fit in memory."""
    if features.ndim < 4:
        return features
    return np.random.default_rng(0).permutation(features.reshape(-1, features.shape[-1]))[:FEATURES_OF_AN_IMAGE].copy()


def _cross_fitted(
    trained: Trained, extension: extending.Extension, learned: Sequence[Case], others: Iterator[Case], count: int
) -> Iterator[tuple[Case, passes.Arrays]]:
    """Each image's errors, from books that lack it. Afterwards the books are whole."""
    reconstructing = passes.Reconstructing(trained)

    def errors_of(case: Case) -> tuple[Case, passes.Arrays]:
        return dataclasses.replace(case, data=None), reconstructing.errors_of(reconstructing.decode(case.data), None)

    done = 0
    for fold in [*{case.fold for case in learned}, None]:
        extension.leave_out(fold)
        for result in side_by_side(errors_of, others if fold is None else [c for c in learned if c.fold == fold]):
            done += 1
            progress.advance("scoring", done, count)
            yield result


def _warn_of_defects(normal: observed.Observed) -> None:
    is_blatant = robust.blatant(np.array(normal.normal), least=10)
    if names := [text.printable(normal.images[at].name) for at in np.flatnonzero(is_blatant)]:
        progress.warn(
            f"{text.count(len(names), 'image')} may not be normal: {text.some(names)}. Such an image is learned, and "
            "raises the threshold. Remove any that are defective, and adapt again."
        )
