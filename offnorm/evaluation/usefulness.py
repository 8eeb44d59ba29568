"""The checks that need no setting: whether the test images show a model to be useless.

Each asks for evidence, so a few test images refuse only a plain failure. A limit that the user sets takes its place.
"""

import math
from collections.abc import Sequence

from scipy import stats

from offnorm.config.scoring import EvaluationSettings
from offnorm.evaluation import mistakes
from offnorm.evaluation.mistakes import Mistakes, Tested
from offnorm.runtime.model.thresholds import Thresholds

UNLIKELY, VERY_UNLIKELY = 0.05, 0.01
# A model is refused if the images cannot tell it from chance, and can tell it from one that is this good.
MODEST_AUROC, MODEST_RECALL = 0.75, 0.2
MOST_WITHOUT_A_RATE = 0.5
NEAR = 2  # times the wanted width: the widths that are tried lie √2 apart, and the result can be off by a step


def objections(
    images: Sequence[Tested], auroc: float | None, thresholds: Thresholds, limits: EvaluationSettings
) -> list[str]:
    """Why a model with these results is of no use, if it is."""
    counts, found = Mistakes.of(images), []
    if auroc is not None and limits.min_image_auroc is None and _ranks_by_chance(auroc, counts):
        found.append(
            f"It tells bad parts from good ones no better than chance: image AUROC is {auroc:.0%} on "
            f"{counts.good:,} good and {counts.bad:,} bad images. Check their labels, and that the defects can be "
            "seen. To accept it, set evaluation.min_image_auroc=0."
        )
    elif limits.min_recall is None and limits.min_image_auroc is None and _flags_by_chance(counts, thresholds):
        found.append(
            f"It found {counts.bad - counts.missed:,} of {counts.bad:,} bad parts, which is no better than chance. "
            "Add good images, or allow more false alarms. To accept it, set evaluation.min_recall=0."
        )
    if limits.max_false_alarm_rate is None and _rejects_far_too_many(images, thresholds):
        rule = thresholds.settings
        chosen = f", and you chose {100 * rule.false_alarm_rate:g}%" if rule.method == "conformal" else ""
        found.append(
            f"It rejected {counts.rejected:,} of {counts.good:,} good parts{chosen}. Train on images like those, "
            "or check that they are good. To accept it, set evaluation.max_false_alarm_rate=1."
        )
    if (reach := thresholds.sensitivity) and reach.wanted and (not reach.found or reach.width > NEAR * reach.wanted):
        found.append(
            f"It would miss defects of {reach.wanted:g} px (choose.smallest_defect). {reach.describe()} Add good "
            "images, photograph the part closer, allow more false alarms, or ask for less."
        )
    return found


def auroc_deviation(auroc: float, good: int, bad: int) -> float:
    """Of the AUROC that so many images give, if this is the true one (Hanley and McNeil 1982)."""
    two_bad, two_good = auroc / (2 - auroc), 2 * auroc**2 / (1 + auroc)
    variance = auroc * (1 - auroc) + (bad - 1) * (two_bad - auroc**2) + (good - 1) * (two_good - auroc**2)
    return math.sqrt(variance / (good * bad))


def _ranks_by_chance(auroc: float, counts: Mistakes) -> bool:
    def chance_of_at_most(measured: float, true: float) -> float:
        """By a beta curve, since with few images a high AUROC has a long tail downward."""
        weight = max(true * (1 - true) / auroc_deviation(true, counts.good, counts.bad) ** 2 - 1, 1e-6)
        half_a_pair = 0.5 / (counts.good * counts.bad)
        return float(stats.beta.cdf(measured + half_a_pair, true * weight, (1 - true) * weight))

    beats_chance = chance_of_at_most(1 - auroc, 0.5) < UNLIKELY
    return not beats_chance and chance_of_at_most(auroc, MODEST_AUROC) < UNLIKELY


def _flags_by_chance(counts: Mistakes, thresholds: Thresholds) -> bool:
    caught, rate = counts.bad - counts.missed, thresholds.settings.false_alarm_rate
    beats_chance = stats.binom.sf(caught - 1, counts.bad, rate) < UNLIKELY
    return bool(not beats_chance and stats.binom.cdf(caught, counts.bad, MODEST_RECALL) < UNLIKELY)


def _rejects_far_too_many(images: Sequence[Tested], thresholds: Thresholds) -> bool:
    counts, rule = Mistakes.of(images), thresholds.settings
    has_rate = rule.method == "conformal"
    most = min(2 * rule.false_alarm_rate + 0.05, 1.0) if has_rate else MOST_WITHOUT_A_RATE
    if stats.binom.sf(counts.rejected - 1, counts.good, most) >= VERY_UNLIKELY:
        return False
    return not has_rate or mistakes.chance_of_as_many(images, thresholds) < VERY_UNLIKELY
