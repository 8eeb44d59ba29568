"""Learning from verdicts on images, without the training data."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from offnorm.base import files, progress, text
from offnorm.base.errors import OffnormError
from offnorm.base.machine import side_by_side
from offnorm.calibration import confirming, judged, observed, passes
from offnorm.calibration.judged import Judged
from offnorm.config.scoring import ThresholdSettings
from offnorm.export.saved_model import building
from offnorm.export.saved_model.model import Model
from offnorm.export.saved_model.parts import Parts
from offnorm.migrations import cards
from offnorm.reconstructors.descriptors import SUMMARY
from offnorm.runtime.datasets.entries import Entry
from offnorm.runtime.images import masks
from offnorm.runtime.images.picture import Picture
from offnorm.runtime.model import card, prediction
from offnorm.runtime.model.judge import is_rejected
from offnorm.scoring.lesson import Lesson
from offnorm.updating import blinding, inspecting, normals, teaching
from offnorm.updating.inspecting import Inspector

MOST_VERDICTS = 3000  # with the earlier ones. Fitting takes time with the cube of their number


@dataclasses.dataclass(frozen=True)
class Change:
    """A judged image under the old model, and under a new one whose heads were fitted without it."""

    entry: Entry
    score_before: float
    score_after: float
    flagged_before: bool
    flagged_after: bool


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What learning did. Confirmed good images pass in the new model, even where `flagged_after` says otherwise."""

    card: card.Card
    reviewed: list[Change]  # one for each different image
    declined: str  # why nothing was learned about new images; empty if something was
    effect: blinding.Effect

    @property
    def changes(self) -> list[Change]:
        """The images that change sides."""
        return [change for change in self.reviewed if change.flagged_before != change.flagged_after]

    def describe(self) -> str:
        """In a few lines of plain words."""
        good, bad = ([one for one in self.reviewed if one.entry.anomalous == is_bad] for is_bad in (False, True))
        lines = [f"Read {len(good):,} good and {len(bad):,} bad verdicts."]
        if self.declined:
            lines.append(f"Declined to change how new images are judged: {self.declined}.")
            if missed := [text.printable(one.entry.name) for one in bad if not one.flagged_after]:
                lines.append(f"It passes {len(missed):,} of the {len(bad):,} bad images: {text.some(missed)}.")
        else:
            lines.append("Each image was judged by a model that had not learned from it:")
            for name, own, is_wrong in (("Bad images missed", bad, False), ("Good images rejected", good, True)):
                before = sum(one.flagged_before == is_wrong for one in own)
                after = sum(one.flagged_after == is_wrong for one in own)
                lines += [f"  {name}: {before:,} of {len(own):,} before, {after:,} now."] if own else []
        if good:
            rejected = sum(one.flagged_before for one in good)
            lines.append(f"Every image confirmed good passes from now on; the old model rejected {rejected:,}.")
        return "\n".join([*lines, self.effect.describe()])


def why_not(model: str) -> str | None:
    """Why this model cannot learn, and what to do about it; None if it can. It does not load the graph."""
    folder = card.find(model)
    stored, model_card = files.join(folder, card.PARTS), card.Card.load(folder)
    if reason := cards.why_unchangeable(model_card, "learn"):
        return reason
    if files.exists(files.join(stored, observed.RECORD_FILE)):
        return None
    if model_card.kind == "codebook":
        return (
            "This model was exported without what it needs to learn (export.learnable=false). Use the "
            "model that it was made from, or train again with export.learnable=true."
        )
    return (
        f"This model is a {model_card.kind}, and that kind of model cannot learn from verdicts. Train one "
        "with the default preset, or train this kind again with the good images added."
    )


def learn(
    model: str,
    entries: Sequence[Entry],
    out: str,
    settings: ThresholdSettings | None = None,
    learnable: bool = True,
) -> Outcome:
    """Writes the SavedModel `out`, also if it declines. `entries` join the model's earlier verdicts, or replace them.

    Without `settings`, the thresholds follow the model's own rule. Unless `learnable`, the result cannot learn again.
    """
    if reason := why_not(model):
        raise OffnormError(f"Cannot learn with {model}. {reason}")
    _refuse_too_many(len(entries))
    opened = Model(model)
    old = Parts.of(opened)
    assert old.record is not None
    model_card, reconstructing = opened.card, passes.Reconstructing(old.trained)
    fresh, disputed = _judge(old, model_card, entries, reconstructing)
    earlier = {image.digest: image for image in old.judged if image.is_bad or image.digest not in disputed}
    images = list((earlier | {one.digest: one for _, one in fresh}).values())
    _refuse_too_many(len(images))

    progress.advance("learning", 0, 2)
    rule = _without_labels(settings or ThresholdSettings(**old.thresholds.settings.model_dump()))
    taught = teaching.teach(images, old.record, old.thresholds, old.distribution.lesson, rule)
    new = dataclasses.replace(
        old,
        distribution=dataclasses.replace(old.distribution, lesson=taught.lesson),
        thresholds=taught.thresholds,
        recogniser=old.recogniser and confirming.recognising(old.recogniser, images),
        seen=list(dict.fromkeys(old.seen + [image.digest for image in images])),
        record=taught.record,
        judged=images,
    )
    effect = _guard(old, new, model_card, fresh, reconstructing)
    progress.advance("learning", 1, 2)
    new_card = building.export_parts(new if learnable else new.unlearnable(), out)
    progress.advance("learning", 2, 2)
    held_out = {image.digest: float(score) for image, score in zip(images, taught.held_out, strict=True)}
    return Outcome(new_card, _compare(fresh, held_out, old, new), taught.declined, effect)


def _guard(
    old: Parts,
    new: Parts,
    model_card: card.Card,
    fresh: Sequence[tuple[Entry, Judged]],
    reconstructing: passes.Reconstructing,
) -> blinding.Effect:
    """The judged images are the only ones at hand, so defects are painted on the good ones that score lowest."""

    def canvas(entry: Entry, image: Judged) -> blinding.Canvas:
        product = new.nearest_product(image.descriptors[SUMMARY])
        return blinding.Canvas(lambda: normals.encoded(entry.path, model_card), product)

    canvases = [canvas(*pair) for pair in sorted(fresh, key=lambda pair: (pair[1].is_bad, pair[1].score))]
    errors_of = inspecting.remembering(lambda image: reconstructing.errors_of(image, None))
    before, after = Inspector.of_parts(old, errors_of), Inspector.of_parts(new, errors_of)
    effect = blinding.check(before, after, canvases, "Check the verdicts, and any `threshold` setting.", picked=True)
    if recorded := old.thresholds.sensitivity:  # from ordinary images, on which a defect is harder to find
        is_worse = effect.after.width > recorded.width or not effect.after.found
        new.thresholds = new.thresholds.model_copy(update={"sensitivity": effect.after if is_worse else recorded})
    return effect


def _refuse_too_many(count: int) -> None:
    if count > MOST_VERDICTS:
        raise OffnormError(
            f"A model can learn from {MOST_VERDICTS:,} verdicts, and these make {count:,}. Give fewer, or train "
            "again with the good images added."
        )


def _without_labels(rule: ThresholdSettings) -> ThresholdSettings:
    if rule.method != "supervised":
        return rule
    progress.warn(
        "The model does not keep the labelled images that set its threshold, so the new one is set for "
        f"{100 * rule.false_alarm_rate:g}% false alarms."
    )
    return rule.model_copy(update={"method": "conformal"})


def _judge(
    parts: Parts, model_card: card.Card, entries: Sequence[Entry], reconstructing: passes.Reconstructing
) -> tuple[list[tuple[Entry, Judged]], set[str]]:
    """Each different image that can be used, and the digests of those that are judged both good and bad."""
    plain = passes.Judge(dataclasses.replace(parts.distribution, lesson=Lesson()), parts.trained.frame)

    def one(entry: Entry) -> Judged | str:
        found, picture, _ = prediction.prepare(entry.path, model_card)
        if picture is None or found.error:  # which the model rejects, whatever it learns
            return f"{text.printable(entry.path)} ({found.error})"
        if not entry.anomalous and _is_empty(picture, found.properties, model_card):
            return f"{text.printable(entry.path)} (judged good, but empty: every empty frame would then pass)"
        score, described = confirming.describe(picture.encoded(), reconstructing, plain)
        return Judged.of(picture.digest(), entry.anomalous, score, described, entry.group)

    by_digest: dict[str, list[tuple[Entry, Judged]]] = {}
    skipped = []
    for done, (entry, image) in enumerate(zip(entries, side_by_side(one, entries), strict=True), 1):
        progress.advance("scoring", done, len(entries))
        if isinstance(image, str):
            skipped.append(image)
        else:
            by_digest.setdefault(image.digest, []).append((entry, image))
    usable = []
    for copies in by_digest.values():
        if len({image.is_bad for _, image in copies}) == 1:
            usable.append(copies[0])
        else:
            names = " and ".join(text.printable(entry.name) for entry, _ in copies)
            skipped.append(f"{names} (one image, judged both good and bad)")
    if not usable:
        reason = f" Cannot use {text.some(skipped)}." if skipped else ""
        raise OffnormError(f"There is no verdict to learn from.{reason} Judge some images as good or bad.")
    if skipped:
        progress.warn(f"Skipped {text.some(skipped, 10)}.")
    return usable, by_digest.keys() - {image.digest for _, image in usable}


def _is_empty(picture: Picture, measured: dict[str, float], model_card: card.Card) -> bool:
    """As a whole, or within the model's region, whatever lies around that."""
    looks = [measured]
    if region := model_card.frame.roi:
        inside = picture.opaque()[masks.resize(region.mask, picture.size)].mean(-1) / picture.white
        if inside.size and inside.mean() > 0:
            looks.append({"brightness": float(inside.mean()), "contrast": float(inside.std() / inside.mean())})
    return any(normals.is_empty(look, model_card.properties) for look in looks)


def _compare(fresh: Sequence[tuple[Entry, Judged]], held_out: dict[str, float], old: Parts, new: Parts) -> list[Change]:
    images = [image for _, image in fresh]
    plain = np.array([image.score for image in images], np.float32)
    scores_before = np.asarray(old.distribution.lesson(plain, judged.described(images))).tolist()

    changes = []
    for (entry, image), before in zip(fresh, scores_before, strict=True):
        after, product = held_out[image.digest], old.product_of(image.descriptors[SUMMARY])
        flags = is_rejected(old.thresholds, before, product), is_rejected(new.thresholds, after, product)
        changes.append(Change(entry, before, after, *flags))
    return changes
