"""From good verdicts to the marks and conditions that a model forgives."""

import collections
import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from scipy import ndimage, spatial

from offnorm.export.saved_model.parts import Parts
from offnorm.reconstructors.codebook import coreset
from offnorm.reconstructors.descriptors import FEATURES, SUMMARY
from offnorm.scoring.harmless import Bank, Harmless
from offnorm.updating import examining
from offnorm.updating.examining import Examined, Examiner, Given

MOST_IMAGES = 200  # of one round: those that score highest
MOST_ENTRIES, MOST_OF_A_COPY, MOST_ORDINARY = 2048, 96, 256
MARK_PEAK, MARK_RIM = 0.8, 0.45  # heats: a mark reaches the first, and ends at the second
FAINT_PEAK = 0.9  # of the image's highest heat, if that is less. On a restless surface a faint mark rejects it too
# In cells. A mark's features depend on how the grid cuts it, so it is learned in several positions.
SHIFTS = ((0.0, 0.0), (0.5, 0.5), (-0.3, 0.35), (0.35, -0.3))
NEARLY_REJECTED = 0.75  # of the way from the usual score to the threshold
WHOLE_LIFT = 0.5  # by so much an image's whole-image errors must raise its score, to show a condition
AROUND = np.ones((3, 3), bool)


def harmless(
    good: Sequence[Given], plain: Mapping[str, Examined], examiner: Examiner, forgotten: Collection[str]
) -> Harmless:
    """What the model holds already, without the images whose digests are `forgotten`, and what `good` show.

    `plain` and `examiner` forgive nothing.
    """
    parts = examiner.parts
    assert parts.record is not None
    alarms = [given for given in good if _is_nearly_rejected(plain[given.digest], parts)]
    highest = sorted(alarms, key=lambda given: -plain[given.digest].score)[:MOST_IMAGES]

    def bank(given: Given, entries: np.ndarray) -> Bank:
        numbers = plain[given.digest].found.get("diffuse", examiner.usual.numbers)
        allowances = np.tile(np.maximum(numbers - examiner.usual.numbers, 0), (len(entries), 1))
        return Bank(entries, allowances, np.full(len(entries), examining.owner_of(given.digest)))

    marked = [given for given in highest if areas_of(plain[given.digest].heat)]
    cells = examining.for_each("learning", lambda given: _cells(given, plain[given.digest], examiner), marked)
    marks = [bank(given, cells[given.digest]) for given in marked]
    changed = [given for given in highest if _shows_a_condition(plain[given.digest], examiner)]
    conditions = [bank(given, plain[given.digest].found[SUMMARY][None]) for given in changed]

    earlier, owners = parts.distribution.lesson.harmless, [examining.owner_of(digest) for digest in forgotten]
    all_conditions = _joined(earlier.conditions, owners, conditions)
    ordinary = _thinned(_unowned(parts.record[SUMMARY]), MOST_ORDINARY) if all_conditions else None
    return Harmless(_joined(earlier.marks, owners, marks), all_conditions, ordinary)


def areas_of(heat: np.ndarray) -> list[np.ndarray]:
    """A mask for each mark."""
    numbered, _ = ndimage.label(heat > MARK_RIM, AROUND)
    peaks = heat > max(MARK_RIM, min(MARK_PEAK, FAINT_PEAK * heat.max()))
    return [numbered == number for number in np.unique(numbered[peaks])]


def owners_in(harmless: Harmless) -> set[int]:
    return {int(owner) for bank in (harmless.marks, harmless.conditions) if bank for owner in bank.owners}


def closest_witness(harmless: Harmless, owners: Collection[int]) -> set[int]:
    """In each bank, the other image that is most like those of `owners`."""
    found = set()
    for bank in filter(None, (harmless.marks, harmless.conditions)):
        is_own = np.isin(bank.owners, list(owners))
        if is_own.any() and not is_own.all():
            own, others = bank.only(is_own), bank.only(~is_own)
            nearest = spatial.distance.cdist(own.entries[:MOST_OF_A_COPY], others.entries).argmin(1)
            found.add(collections.Counter(others.owners[nearest].tolist()).most_common(1)[0][0])
    return found


def _cells(given: Given, plain: Examined, examiner: Examiner) -> np.ndarray:
    """The features [cells, width] of an image's marks."""
    image = examiner.decode(given)
    near = ndimage.binary_dilation(np.any(areas_of(plain.heat), 0), AROUND)
    pixels_of_a_cell = math.sqrt(image.shape[0] * image.shape[1] / near.size)
    taken = []
    for shift in SHIFTS:
        offsets = np.round(pixels_of_a_cell * np.array([*shift, 0]))
        found = examiner.errors_of(ndimage.shift(image, offsets, order=0, mode="nearest"))
        heat = np.where(near, examiner.heat_of(found), 0).ravel()
        hottest = np.argsort(-heat)[:MOST_OF_A_COPY]
        taken.append(found[FEATURES].reshape(len(heat), -1)[hottest[heat[hottest] > MARK_RIM]])
    return np.concatenate(taken).astype(np.float16)


def _is_nearly_rejected(plain: Examined, parts: Parts) -> bool:
    """An image that passes with room to spare has nothing to teach, and would only hide faint defects."""
    thresholds = parts.thresholds.of(parts.nearest_product(plain.found[SUMMARY]))
    usual_score = np.median(thresholds.scores)
    return bool(plain.score > usual_score + NEARLY_REJECTED * (thresholds.image - usual_score))


def _shows_a_condition(plain: Examined, examiner: Examiner) -> bool:
    """Whether an image scores high for how it looks as a whole."""
    return plain.score > examiner.plain(plain.found | {"diffuse": examiner.usual.numbers})[0] + WHOLE_LIFT


def _joined(earlier: Bank | None, forgotten: Sequence[int], new: Sequence[Bank]) -> Bank | None:
    banks = [earlier.only(~np.isin(earlier.owners, forgotten)), *new] if earlier else new
    if not any(len(bank.entries) for bank in banks):
        return None
    fields = zip(*(vars(bank).values() for bank in banks), strict=True)
    return _thinned(Bank(*map(np.concatenate, fields)), MOST_ENTRIES)


def _unowned(entries: np.ndarray) -> Bank:
    return Bank(entries, np.zeros((len(entries), 1), np.float32), np.zeros(len(entries), np.int64))


def _thinned(bank: Bank, size: int) -> Bank:
    """To the entries that cover it best."""
    everything, random = np.ones(len(bank.entries), bool), np.random.default_rng(0)
    (rows,) = coreset.select(
        bank.entries.astype(np.float32), np.zeros(len(everything), int), everything, size, 0, random
    )
    return bank.only(np.sort(rows))
