"""Adapting a model to a new normal condition, from a few good images and without its training data."""

import collections
import dataclasses
from collections.abc import Sequence

import numpy as np

from offnorm.base import progress
from offnorm.base.errors import OffnormError
from offnorm.calibration import calibrating, fitting, observed, passes
from offnorm.calibration.cases import Case
from offnorm.config.scoring import ThresholdSettings
from offnorm.export.saved_model import building
from offnorm.export.saved_model.model import Model
from offnorm.export.saved_model.parts import Parts
from offnorm.images import geometry, light
from offnorm.migrations import cards
from offnorm.reconstructors.descriptors import SUMMARY
from offnorm.runtime.datasets.entries import Entry
from offnorm.runtime.model import intake
from offnorm.runtime.model.card import Card
from offnorm.runtime.model.judge import is_rejected
from offnorm.updating import blinding, normals, screening, suspects, twinning
from offnorm.updating.inspecting import Inspector
from offnorm.updating.new_books import LEARNED_IMAGES, NewBooks
from offnorm.updating.normals import NewImage, Sieve

MOST_IMAGES = 1000
REMEDY = "Check that all the images are good. If they are, the change is too large to adapt to: train again."


def adapt(model: str, entries: Sequence[Entry], settings: ThresholdSettings, out: str) -> Card:
    """Writes to `out` a copy of the model for which images like `entries` are normal."""
    opened = Model(model)
    if reason := cards.why_unchangeable(opened.card, "adapt"):
        raise OffnormError(f"Cannot adapt {model}. {reason}")
    old = Parts.of(opened)
    if not old.trained.adaptable:
        raise OffnormError(
            f"{model} is a {old.trained.description.kind}, and that kind of model cannot adapt. Train it again on "
            "images of the new condition, or move its threshold with `offnorm recalibrate`."
        )
    sieve = Sieve(normals.read(entries, opened.card, old.seen, "Adapting")[:MOST_IMAGES], old.properties)
    _leave_out_other_kinds(sieve)
    new = Parts.of(Model(model))  # whose variables change
    _follow_the_lamp(new, sieve.kept[:LEARNED_IMAGES])
    new.distribution = dataclasses.replace(new.distribution, lesson=new.distribution.lesson.without_conditions())
    reconstructing = passes.Reconstructing(new.trained, new.distribution.lesson)
    judge = passes.Judge(old.distribution, new.trained.frame)
    images = sieve.kept
    found = normals.errors_of_each(images, reconstructing)
    _screen(images, found, old, judge, sieve)
    found = [one for image, one in zip(images, found, strict=True) if sieve.keeps(image)]
    summaries = np.stack([one[SUMMARY] for one in found])
    sieve.update(twinning.grouped(sieve.kept, summaries, _products(found, old), reconstructing, new.trained.frame))

    books = NewBooks(new.trained, reconstructing, sieve.kept[:LEARNED_IMAGES])
    found = _cross_fitted(books, old, judge, sieve)
    images, products = sieve.kept, _products(found, old)
    _calibrate(new, images, found, products, books, settings, sieve.left_out)

    canvases = [
        blinding.Canvas(image.encoded, product, books.fold_of(image))
        for image, product in zip(images, products, strict=True)
    ]
    effect = blinding.check(Inspector.of_model(opened), Inspector.of_parts(new, books.errors_of), canvases, REMEDY)
    new.thresholds.sensitivity = effect.after
    sieve.tell()
    progress.say(effect.describe())

    books.make_whole()
    new.properties = normals.drift_reference(images)
    new.seen += [image.digest for image in books.learned]
    return building.export_parts(new, out)


def _leave_out_other_kinds(sieve: Sieve) -> None:
    """The kind that most images are of, such as grey, is part of the new condition. Measurements stay measurements."""
    images = sieve.kept
    ((usual, _),) = collections.Counter(image.problem for image in images).most_common(1)
    accepted = {"", usual} - {intake.NOT_MEASURED}
    sieve.leave_out_each(images, ["" if image.problem in accepted else image.problem for image in images])


def _follow_the_lamp(parts: Parts, images: Sequence[NewImage]) -> None:
    frame = parts.trained.frame
    if frame.light:
        frame.light = light.recentred(frame.light, geometry.light_levels((one.encoded() for one in images), frame))


def _products(found: Sequence[passes.Arrays], parts: Parts) -> list[str]:
    """The nearest to each image, since a new condition may put all of them out of reach."""
    return [parts.nearest_product(one[SUMMARY]) for one in found]


def _screen(
    images: Sequence[NewImage], found: Sequence[passes.Arrays], old: Parts, judge: passes.Judge, sieve: Sieve
) -> None:
    """By their errors under the old books. Once learned, images with like defects would vouch for each other."""
    products = _products(found, old)
    screening.leave_out_novel(images, found, products, old, sieve)
    scores = np.array([judge(one)[0] for one in found])
    stands_out = suspects.among_peers(scores, products, old.thresholds)
    pairs = zip(scores, products, strict=True)
    are_rejected = np.array([is_rejected(old.thresholds, score, product or None) for score, product in pairs])
    # A change that lifts all images may lift some kinds of them far more than others.
    is_uneven = are_rejected[~stands_out].mean() > 0.5 and stands_out.mean() > normals.MOST_LEFT_OUT
    sieve.leave_out(images, stands_out & ~is_uneven, normals.STANDS_OUT)


def _cross_fitted(books: NewBooks, old: Parts, judge: passes.Judge, sieve: Sieve) -> list[passes.Arrays]:
    """The errors of each image that stays, from books that lack it. A defect that the change had hidden shows here."""
    while True:
        images = sieve.kept
        found = books.errors_of_each(images)
        stands_out = suspects.among_peers([judge(one)[0] for one in found], _products(found, old), old.thresholds)
        sieve.leave_out(images, stands_out, normals.STANDS_OUT)
        if all(map(sieve.keeps, books.learned)):
            return [one for image, one in zip(images, found, strict=True) if sieve.keeps(image)]
        books.learn([image for image in books.learned if sieve.keeps(image)])


def _calibrate(
    parts: Parts,
    images: Sequence[NewImage],
    found: Sequence[passes.Arrays],
    products: Sequence[str],
    books: NewBooks,
    settings: ThresholdSettings,
    left_out: int,
) -> None:
    """Gives `parts` the scale, the thresholds and the products' examples of the new condition."""
    frame, names = parts.trained.frame, list(parts.thresholds.products)
    if not normals.scarce_products(products, parts.thresholds):  # which keep their thresholds, and so need the scale
        parts.distribution = fitting.refit(
            parts.distribution, [calibrating.as_a_batch(one, frame) for one in found], frame
        )
    described = {name: np.stack([one[name] for one in found]) for name in parts.distribution.lesson.heads}
    lesson = parts.distribution.lesson.recentred(described, parts.record)
    parts.distribution = dataclasses.replace(parts.distribution, lesson=lesson)

    cases = [
        Case(None, books.fold_of(image), name=image.digest, block=image.entry.group, product=product)
        for image, product in zip(images, products, strict=True)
    ]
    normal = calibrating.observe(zip(cases, found, strict=True), passes.Judge(parts.distribution, frame))
    normal.grouped, normal.left_out = any(image.entry.group for image in images), left_out
    if parts.recogniser:
        parts.recogniser = parts.recogniser.extended(normal.images, [names.index(name) for name in products])
    parts.thresholds = normals.thresholds_from(normal, settings, parts.thresholds)
    parts.record = parts.record and observed.record_of(normal.images, names)
