"""Finding the verdicts that may be slips. A defect that is learned as harmless would pass from then on."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from offnorm.calibration import judged
from offnorm.calibration.judged import Judged
from offnorm.reconstructors.descriptors import SUMMARY
from offnorm.runtime.model.thresholds import Thresholds
from offnorm.scoring.lesson import Confirmed
from offnorm.updating import examining, forgiving, suspects
from offnorm.updating.examining import Examined, Examiner, Given
from offnorm.updating.verdicts import Doubt

SPOT_HEAT = 1.0  # below it, an image has no spot to compare
ALIKE = 0.6  # the product of two evened looks
MANY = 5  # good verdicts that agree, and so outweigh fewer bad ones
EXPLAINED = 0.5  # of a mark's heat. If other images explain so much, the rest of it is no further defect
BLATANT = (
    "It differs from the good parts as much as a plain defect does, and too few other good verdicts show the same."
)
LIKE_A_DEFECT = "It looks like a defect that was judged bad{kind}."
LIKE_A_MARK = "It shows nothing worse than images that were judged good."
TWIN = "Nearly the same image was judged {label}."


@dataclasses.dataclass(frozen=True)
class Case:
    """A verdict of this round."""

    given: Given
    plain: Examined  # with nothing forgiven
    held_out: Examined  # with that forgiven which the other verdicts show to be harmless
    judged: Judged
    left_out: Collection[int] = ()  # the owners that `held_out` did without


@dataclasses.dataclass(frozen=True)
class Doubter:
    """`images` has every verdict, the earlier ones too. `cases` has this round's, by digest."""

    cases: Mapping[str, Case]
    images: Sequence[Judged]
    settled: Collection[str]  # the digests of the verdicts that have been through this before
    examiner: Examiner  # which forgives all that the good verdicts show

    def doubts(self, scores: Mapping[str, float], thresholds: Thresholds) -> list[Doubt]:
        """One for each image at most. `scores` are by heads that were fitted without the image."""
        found = [*self._twins(), *self._look_alikes(thresholds.image), *self._blatant(scores, thresholds)]
        first = {doubt.entry.path: doubt for doubt in reversed(found)}
        return sorted(first.values(), key=lambda doubt: doubt.entry.name)

    def _twins(self) -> list[Doubt]:
        """A bad image that is no worse anywhere than a good one, and hardly differs from it."""
        good, bad = self._sides(self.images)
        if not good or not bad:
            return []
        assert self.examiner.parts.record is not None
        normal, scores = self.examiner.parts.record[SUMMARY], np.array([image.score for image in good])
        confirmed = Confirmed.of(judged.described(good), scores, normal, normal[:0], 0.0)
        pairs = (
            (good[row], one) for one in bad for row in np.flatnonzero(confirmed.matches(one.score, one.descriptors))
        )
        return [
            doubt for pair in pairs for doubt in self._about(*pair, TWIN.format(label="bad"), TWIN.format(label="good"))
        ]

    def _look_alikes(self, threshold: float) -> list[Doubt]:
        def has_a_spot(image: Judged) -> bool:
            plain_score = self.cases[image.digest].plain.score if image.digest in self.cases else image.score
            return image.look is not None and (image.heat > SPOT_HEAT or plain_score > threshold)

        good, bad = self._sides(list(filter(has_a_spot, self.images)))
        if not good or not bad:
            return []
        evened = self.examiner.usual.evened
        of_bad = np.asarray(evened([image.look for image in bad]))
        # A part may show a harmless mark and, besides, a defect.
        both = [[image.look for image in good], [self._look_of_the_rest(image) for image in good]]
        likeness = np.max([np.asarray(evened(looks)) @ of_bad.T for looks in both], 0)
        is_alike = likeness > ALIKE
        doubts = []
        for row in np.flatnonzero(is_alike.any(1)):
            column = likeness[row].argmax()
            agreeing = is_alike[:, column]
            is_outweighed = agreeing.sum() >= MANY and agreeing.sum() > 2 * is_alike[agreeing].any(0).sum()
            reason = LIKE_A_DEFECT.format(kind=f" ({bad[column].kind})" if bad[column].kind else "")
            doubts += self._about(good[row], bad[column], reason, LIKE_A_MARK, is_outweighed)
        return doubts

    def _blatant(self, scores: Mapping[str, float], thresholds: Thresholds) -> list[Doubt]:
        def doubt(given: Given) -> Doubt | None:
            case = self.cases[given.digest]
            own = thresholds.of(self.examiner.parts.nearest_product(case.plain.found[SUMMARY]))
            usual_score = float(np.median(own.scores))
            limit = max(usual_score + suspects.reach(own.scores), own.image)
            if case.plain.score > limit:
                # Two slips of one sort would vouch for each other.
                witnesses = forgiving.closest_witness(self.examiner.harmless, case.left_out)
                alone = self.examiner(given, {*case.left_out, *witnesses})
                if self._score_of_the_unexplained(case.plain, alone) > limit:
                    return Doubt(given.entry, BLATANT, box=self._box(case, alone))
            if scores[given.digest] - max(case.held_out.score - usual_score, 0) > limit:
                return self._like_the_bad(case)
            return None

        asked = [
            case.given for case in self.cases.values() if not (case.judged.is_bad or case.given.digest in self.settled)
        ]
        return list(filter(None, examining.for_each("checking", doubt, asked).values()))

    def _like_the_bad(self, case: Case) -> Doubt:
        """For an image that the heads alone take for a plain defect."""
        summary = case.judged.descriptors[SUMMARY]
        nearest = min(self._sides(self.images)[1], key=lambda bad: np.linalg.norm(bad.descriptors[SUMMARY] - summary))
        like = self.cases.get(nearest.digest)
        return Doubt(case.given.entry, LIKE_A_DEFECT.format(kind=""), like.given.entry if like else None)

    def _about(self, good: Judged, bad: Judged, of_good: str, of_bad: str, blames_bad: bool = False) -> list[Doubt]:
        """Of two verdicts that contradict each other, the good one is asked about, if it is at hand."""
        if good.digest in self.settled and bad.digest in self.settled:
            return []
        doubted, other, reason = self.cases.get(good.digest), self.cases.get(bad.digest), of_good
        if other and (blames_bad or not doubted):
            doubted, other, reason = other, doubted, of_bad
        if not doubted:
            return []
        shown = doubted.held_out if doubted.held_out.heat.max() > SPOT_HEAT else doubted.plain
        return [Doubt(doubted.given.entry, reason, other.given.entry if other else None, self._box(doubted, shown))]

    def _look_of_the_rest(self, image: Judged) -> np.ndarray | None:
        case = self.cases.get(image.digest)
        return case.held_out.look if case and case.held_out.heat.max() > SPOT_HEAT else image.look

    def _score_of_the_unexplained(self, plain: Examined, forgiven: Examined) -> float:
        errors = forgiven.found["errors"].copy()
        before, after = (np.maximum(one.heat - forgiving.MARK_RIM, 0) for one in (plain, forgiven))
        for area in forgiving.areas_of(plain.heat):
            if after[area].sum() < (1 - EXPLAINED) * before[area].sum():
                errors[area] = self.examiner.usual.level
        return self.examiner.plain(forgiven.found | {"errors": errors})[0]

    @staticmethod
    def _sides(images: Sequence[Judged]) -> tuple[list[Judged], list[Judged]]:
        """The good ones, and the bad ones."""
        return [image for image in images if not image.is_bad], [image for image in images if image.is_bad]

    def _box(self, case: Case, examined: Examined) -> tuple[int, int, int, int] | None:
        areas = [area for area in forgiving.areas_of(examined.heat) if area[examined.spot]]
        if not areas or self.examiner.parts.trained.frame.part:  # whose cells are those of a cut-out
            return None
        cells, pixels_of_a_cell = np.argwhere(areas[0]), np.divide(case.given.size, examined.heat.shape)
        (top, left), (bottom, right) = (
            np.round(np.array([cells.min(0), cells.max(0) + 1]) * pixels_of_a_cell).astype(int).tolist()
        )
        return left, top, right - left, bottom - top
