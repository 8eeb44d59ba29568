"""Learning from verdicts on images, without the training data."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from offnorm.base import progress, text
from offnorm.base.errors import OffnormError
from offnorm.calibration import confirming
from offnorm.calibration.judged import Judged
from offnorm.calibration.products import Recogniser
from offnorm.config.scoring import ThresholdSettings
from offnorm.export.saved_model import building
from offnorm.export.saved_model.model import Model
from offnorm.export.saved_model.parts import Parts
from offnorm.reconstructors.descriptors import DESCRIPTORS, SUMMARY
from offnorm.runtime.datasets.entries import Entry
from offnorm.runtime.model.card import Card
from offnorm.runtime.model.judge import is_rejected
from offnorm.scoring.lesson import PEAKS, Lesson
from offnorm.updating import blinding, examining, forgiving, teaching, verdicts
from offnorm.updating.doubting import SPOT_HEAT, Case, Doubter
from offnorm.updating.examining import Examined, Examiner, Given
from offnorm.updating.inspecting import Inspector
from offnorm.updating.outcome import Change, Outcome

MOST_VERDICTS = 3000  # with the earlier ones. Fitting takes time with the cube of their number


@dataclasses.dataclass(frozen=True)
class Studied:
    """A new model that has not been exported yet."""

    parts: Parts
    examiner: Examiner
    inspector: Inspector
    cases: dict[str, Case]  # by digest
    held_out: dict[str, float]  # likewise: each image's score by what the other verdicts teach
    doubts: list[verdicts.Doubt]
    declined: str
    notes: list[str]


def learn(
    model: str,
    entries: Sequence[Entry],
    out: str,
    settings: ThresholdSettings | None = None,
    learnable: bool = True,
    checked: Collection[str] = (),
) -> Outcome:
    """Writes the SavedModel `out`, also if it declines. `entries` join the model's earlier verdicts, or replace them.

    It raises `DoubtError` at verdicts that may be slips, unless their names or paths are among `checked`.
    Without `settings`, the thresholds follow the model's own rule. Unless `learnable`, the result cannot learn again.
    """
    if reason := verdicts.why_not(model):
        raise OffnormError(f"Cannot learn with {model}. {reason}")
    _refuse_too_many(len(entries))
    opened = Model(model)
    old = Parts.of(opened)
    unforgiving = Examiner.of(old)
    studied = study(unforgiving, opened.card, entries, settings)
    if doubts := [one for one in studied.doubts if one.entry.name not in checked and one.entry.path not in checked]:
        raise verdicts.DoubtError(doubts)
    new, earlier = studied.parts, old.distribution.lesson
    before, after = unforgiving.forgiving(earlier.harmless, earlier.usual).inspector(old), studied.inspector
    effect = _guard(before, after, new, list(studied.cases.values()))
    reviewed = _compare(studied, before)
    progress.advance("writing the model", 0, 0)
    new_card = building.export_parts(new if learnable else new.unlearnable(), out)
    return Outcome(new_card, reviewed, studied.declined, studied.notes, effect)


def study(
    unforgiving: Examiner, model_card: Card, entries: Sequence[Entry], settings: ThresholdSettings | None = None
) -> Studied:
    """All that the verdicts would teach the examiner's model. It guards nothing, and writes nothing."""
    old = unforgiving.parts
    assert old.record is not None
    given, disputed = examining.read(entries, model_card)
    earlier = {image.digest: image for image in old.judged if image.is_bad or image.digest not in disputed}
    _refuse_too_many(len(earlier.keys() | {one.digest for one in given}))
    examiner, cases = _examined(given, disputed, unforgiving)
    images = list((earlier | {digest: case.judged for digest, case in cases.items()}).values())

    rule = _without_labels(settings or ThresholdSettings(**old.thresholds.settings.model_dump()))
    taught = teaching.teach(images, old.record, old.thresholds, old.distribution.lesson, rule)
    held_out = {image.digest: float(score) for image, score in zip(images, taught.held_out, strict=True)}
    doubts = Doubter(cases, images, _settled(old.judged, images), examiner).doubts(held_out, taught.thresholds)
    namer, on_kinds = teaching.name_kinds(images, examiner.usual)
    lesson = dataclasses.replace(taught.lesson, harmless=examiner.harmless, namer=namer, usual=examiner.usual)
    new = dataclasses.replace(
        old,
        distribution=dataclasses.replace(old.distribution, lesson=lesson),
        thresholds=taught.thresholds,
        recogniser=old.recogniser and _recognising(old.recogniser, old.judged, images),
        seen=list(dict.fromkeys(old.seen + [image.digest for image in images])),
        record=taught.record,
        judged=images,
    )
    is_idle = not (_holds_something(lesson) or _holds_something(old.distribution.lesson))
    declined = f"Declined to learn: {taught.declined}." if is_idle else ""
    notes = [*_notes(cases, taught, examiner), *on_kinds]
    return Studied(new, examiner, examiner.inspector(new), cases, held_out, doubts, declined, notes)


def _holds_something(lesson: Lesson) -> bool:
    return bool(lesson.heads or lesson.confirmed or lesson.namer)


def _examined(
    given: Sequence[Given], disputed: Collection[str], unforgiving: Examiner
) -> tuple[Examiner, dict[str, Case]]:
    """What forgives all that the good verdicts show, and each verdict's case."""
    plain = examining.for_each("scoring", unforgiving, given)
    good = [one for one in given if not one.entry.anomalous]
    examiner = unforgiving.forgiving(forgiving.harmless(good, plain, unforgiving, {*plain, *disputed}))
    # A group stays whole, unless too little would be left without it.
    has_groups = len({one.entry.group or one.digest for one in good}) >= teaching.LEAST_BLOCKS

    def case_of(one: Given) -> Case:
        mates = [mate for mate in good if has_groups and one.entry.group and mate.entry.group == one.entry.group]
        left_out = set() if one.entry.anomalous else {examining.owner_of(mate.digest) for mate in [one, *mates]}
        held_out = plain[one.digest] if examiner is unforgiving else examiner(one, left_out)
        return Case(one, plain[one.digest], held_out, _judged(one, plain[one.digest], held_out, examiner), left_out)

    return examiner, examining.for_each("trying", case_of, given)


def _judged(given: Given, plain: Examined, held_out: Examined, examiner: Examiner) -> Judged:
    """A bad image's spot is what remains once the harmless marks are forgiven, if anything does."""
    entry, judge = given.entry, examiner.plain
    peaks = np.asarray(judge.fitted.peaks(held_out.found["errors"], judge.frame))
    described = {name: held_out.found[name] for name in DESCRIPTORS} | {PEAKS: peaks}
    remains = held_out.heat[held_out.spot] > SPOT_HEAT or entry.mask
    spotted = held_out if entry.anomalous and remains else plain
    image = Judged.of(given.digest, entry.anomalous, held_out.score, described, entry.group)
    return dataclasses.replace(
        image, kind=verdicts.kind_of(entry), look=spotted.look, heat=float(spotted.heat[spotted.spot])
    )


def _settled(earlier: Sequence[Judged], images: Sequence[Judged]) -> set[str]:
    """The verdicts that the model has learned from already, and that stand."""
    learned = {(image.digest, image.is_bad) for image in earlier if image.look is not None}
    return {image.digest for image in images if (image.digest, image.is_bad) in learned}


def _recognising(recogniser: Recogniser, earlier: Sequence[Judged], images: Sequence[Judged]) -> Recogniser:
    """An image that was an example of a product for its good verdict alone is none without it."""
    still_good = {image.digest for image in images if not image.is_bad}
    withdrawn = {
        one.descriptors[SUMMARY].tobytes() for one in earlier if not one.is_bad and one.digest not in still_good
    }
    kept = [example.tobytes() not in withdrawn for example in recogniser.examples]
    return confirming.recognising(recogniser.only(np.array(kept)), images)


def _guard(before: Inspector, after: Inspector, new: Parts, cases: Sequence[Case]) -> blinding.Effect:
    """The judged images are the only ones at hand, so defects are painted on the good ones that score lowest."""
    ordered = sorted(cases, key=lambda case: (case.judged.is_bad, case.plain.score))
    canvases = [blinding.Canvas(case.given.encoded, new.nearest_product(case.plain.found[SUMMARY])) for case in ordered]
    effect = blinding.check(before, after, canvases, "Check the verdicts, and any `threshold` setting.", picked=True)
    if recorded := before.thresholds.sensitivity:  # from ordinary images, on which a defect is harder to find
        is_worse = effect.after.width > recorded.width or not effect.after.found
        new.thresholds = new.thresholds.model_copy(update={"sensitivity": effect.after if is_worse else recorded})
    return effect


def _compare(studied: Studied, old: Inspector) -> list[Change]:
    def change(given: Given) -> Change:
        image, new, estimate = studied.examiner.decode(given), studied.inspector, studied.held_out[given.digest]
        then, now = old.score(image, None), new.score(image, None)
        return Change(
            given.entry,
            given.digest,
            score_before=then.score,
            score_after=estimate,
            flagged_before=is_rejected(old.thresholds, then.score, then.product),
            flagged_after=is_rejected(new.thresholds, estimate, now.product),
            flagged_now=is_rejected(new.thresholds, now.score, now.product),
        )

    return list(examining.for_each("comparing", change, [case.given for case in studied.cases.values()]).values())


def _notes(cases: Mapping[str, Case], taught: teaching.Taught, examiner: Examiner) -> list[str]:
    notes = []
    if owners := forgiving.owners_in(examiner.harmless):
        notes.append(f"It now takes as harmless what is unusual in {text.count(len(owners), 'good image')}.")
    elif not all(case.judged.is_bad for case in cases.values()):
        notes.append("The good images show no mark or condition that it could learn.")
    if taught.lesson.heads:
        notes.append("It now looks harder for defects like those that were judged bad.")
    elif any(case.judged.is_bad for case in cases.values()):
        notes.append(f"It looks no harder for defects than before: {taught.declined}.")
    return notes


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
