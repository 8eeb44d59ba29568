"""The false-alarm rate where images come in groups, and where some of them are defective."""

import dataclasses
import re
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from offnorm.calibration import threshold_methods
from offnorm.calibration.observed import Observed
from offnorm.config import by_component
from offnorm.config.scoring import ThresholdSettings
from offnorm.data import grouping, planning, splitting
from offnorm.data.staging import Row
from offnorm.pipeline import load_config
from offnorm.runtime.datasets.entries import Entry
from offnorm.runtime.model import conformal, estimates
from tests import codebooks

GROUP_SPREAD = 1.5  # of the groups' means, where images spread by 1 about their group's
MAP = np.zeros((1, 1))


def plan_of(*settings):
    prep = by_component.PrepSettings.for_training(load_config(None, None, settings))
    split, shares = prep.split, prep.split.shares(prep.cross_fitted)
    quotas = [
        splitting.Quota(splitting.THRESHOLD, shares.threshold, split.max_threshold, 0),
        splitting.Quota(splitting.ERROR_DISTRIBUTION, shares.error_distribution, split.max_error_distribution, 0),
    ]
    return planning.Plan(quotas, splitting.RECONSTRUCTION, split.max_reconstruction, 0, cross_fitted=prep.cross_fitted)


def calibrated(groups, plan, random, named=True):
    """Scores with group effects, through DataPrep's splits and ThresholdTrainer's choice."""
    rows, scores = [], []
    for group, effect in enumerate(random.normal(0, GROUP_SPREAD, groups)):
        for _ in range(8 if effect < 0 else 2):  # calm groups are larger, so they outvote others unless weighted
            name = f"{group}-{len(rows)}"
            entry = Entry(name, name, group=f"lot {group}" if named else "")
            rows.append(Row("unit", len(rows), entry, digest=f"{random.random()}", size=(8, 8)))
            scores.append(effect + random.normal())
    (route,), summary = planning.decide(rows, plan)
    normal = Observed(grouped=summary.grouped)
    for position, (split, block) in route.places.items():
        cross_fitted = plan.cross_fitted and split == splitting.RECONSTRUCTION
        if cross_fitted or split == splitting.THRESHOLD:
            normal.add(scores[position], MAP, block=f"{split}-{block}", cross_fitted=cross_fitted)
    return threshold_methods.choose(ThresholdSettings(), normal), summary


def rates_on_new_groups(chosen):
    return stats.norm(0, np.hypot(1, GROUP_SPREAD)).sf([one.image for one in chosen])


@pytest.mark.parametrize(
    ("groups", "settings", "words"),
    [(25, [], "about 5%"), (120, ["reconstructor.codebook.folds=0"], "at most 5%")],
)
def test_the_rate_holds_on_new_groups_where_it_is_promised(groups, settings, words):
    plan, random = plan_of(*settings), np.random.default_rng(0)
    chosen = [calibrated(groups, plan, random)[0] for _ in range(100)]
    assert all(words in one.describe() for one in chosen)
    assert 0.005 < rates_on_new_groups(chosen).mean() <= 0.05


def test_the_rate_breaks_if_those_groups_are_not_named():
    plan, random = plan_of(), np.random.default_rng(0)
    assert rates_on_new_groups(calibrated(25, plan, random, named=False)[0] for _ in range(100)).mean() > 0.08


def test_five_groups_all_train_and_calibrate_and_promise_nothing():
    chosen, summary = calibrated(5, plan_of(), np.random.default_rng(0))
    assert summary.counts == {splitting.RECONSTRUCTION: len(chosen.scores)} and chosen.independent == 5
    said = chosen.describe()
    assert "only an estimate" in said and "19 would guarantee" in said and "the groups had 0% to" in said


@given(st.lists(st.lists(st.integers(0, 20), min_size=1, max_size=4), min_size=4, max_size=12), st.sampled_from([4, 5]))
def test_the_threshold_is_the_hierarchical_quantile(groups, one_in):
    def share_up_to(cut):
        return sum(Fraction(sum(score <= cut for score in group), len(group)) for group in groups) / (len(groups) + 1)

    scores = np.concatenate(groups)
    weights = conformal.block_weights(np.repeat(np.arange(len(groups)), list(map(len, groups))))
    expected = min(cut for cut in scores if share_up_to(cut) >= 1 - Fraction(1, one_in))
    assert conformal.conformal(scores, 1 / one_in, weights=weights) == expected


@pytest.mark.parametrize(
    ("name", "pattern"),
    [("lot{group}/{index}.png", "^(.+)/"), ("good/S{group}_tile_{index}.png", "S0, S1"), ("good/{index}.png", None)],
)
def test_names_that_look_like_groups_get_a_hint(name, pattern):
    names = [name.format(group=index % 3, index=index) for index in range(30)]
    entries = [Entry(name, name) for name in names]
    said = grouping.hint(entries)
    assert (pattern in said and "3 groups" in said) if pattern else not said
    assert not grouping.hint([dataclasses.replace(entry, group="named") for entry in entries])


def test_blatant_defects_neither_set_the_threshold_nor_go_unmentioned():
    random, normal = np.random.default_rng(0), Observed()
    for score in [*random.normal(size=284), *random.uniform(8, 20, 16)]:
        normal.add(score, MAP)
    assert threshold_methods.choose(ThresholdSettings(), normal).image > 8
    chosen = threshold_methods.choose(ThresholdSettings(), normal.without_blatant())
    assert chosen.image == pytest.approx(stats.norm.isf(0.05), abs=0.25)
    assert "about 5%" in chosen.describe() and "left out 16 images" in chosen.describe()
    assert "add up to 5.3%" in chosen.describe()


def test_a_long_tail_of_good_images_is_not_taken_for_defects():
    normal = Observed()
    for score in np.random.default_rng(0).exponential(size=2000):
        normal.add(score, MAP)
    assert normal.without_blatant().left_out <= 4


def test_enough_images_calibrate_for_the_confidence():
    config = load_config(None, None, ["threshold={false_alarm_rate: 0.1%, confidence: 0.99}"])
    assert stats.binom(by_component.calibration_images(config), 0.001).pmf(0) < 0.01


def of_parts(effects, random, frames=10, cross_fitted=None):
    """Thresholds from frames that hardly differ from their parts.

    The scores are drawn as new ones are, which cross-fitted scores are only where one image at a time is left out.
    """
    cross_fitted = frames == 1 if cross_fitted is None else cross_fitted
    normal = Observed(grouped=frames > 1)
    for part, effect in enumerate(effects):
        for _ in range(frames):
            normal.add(effect + random.normal(0, 0.05), MAP, block=f"{part}", cross_fitted=cross_fitted)
    return threshold_methods.choose(ThresholdSettings(), normal)


@pytest.mark.parametrize(("parts", "frames"), [(8, 10), (38, 1)])
def test_one_odd_part_among_few_does_not_set_the_threshold(parts, frames):
    random, usual = np.random.default_rng(0), stats.gumbel_r.ppf((np.arange(parts - 1) + 0.5) / (parts - 1))
    chosen = of_parts([*usual, 40], random, frames)
    assert 0.005 < stats.gumbel_r.sf(chosen.image) < 0.06 and "at most" not in chosen.describe()


@pytest.mark.parametrize("law", [stats.norm(), stats.gumbel_r(), stats.expon()])
@pytest.mark.parametrize(("parts", "frames"), [(8, 10), (38, 1)])
def test_few_parts_give_about_the_chosen_rate_on_new_ones(law, parts, frames):
    random = np.random.default_rng(0)
    rates = law.sf([of_parts(law.rvs(parts, random_state=random), random, frames).image for _ in range(150)])
    assert 0.015 < rates.mean() < 0.12


def test_few_cross_fitted_parts_get_the_curves_own_quantile():
    effects = stats.gumbel_r.ppf((np.arange(15) + 0.5) / 15)
    own, allowed = (of_parts(effects, np.random.default_rng(0), cross_fitted=wanted).image for wanted in (True, False))
    assert stats.gumbel_r.sf(own) == pytest.approx(0.05, abs=0.01) and allowed > own + 0.2


def test_the_range_that_few_groups_print_holds_their_rate():
    random = np.random.default_rng(0)
    chosen = [of_parts(random.gumbel(size=8), random) for _ in range(60)]
    printed = [float(re.search(r"Expect up to (\d+)%", one.describe())[1]) / 100 for one in chosen]
    assert np.mean(stats.gumbel_r.sf([one.image for one in chosen]) <= printed) >= 0.93 and max(printed) < 0.35


@pytest.mark.parametrize("rate", [0.01, 0.05, 0.2])
def test_the_bulk_of_many_scores_gives_their_quantile(rate):
    scores = stats.gumbel_r(3, 2).rvs(50_000, random_state=0)
    found = estimates.from_the_bulk(scores, np.ones(len(scores)), len(scores), rate)
    assert found == pytest.approx(stats.gumbel_r(3, 2).isf(rate), rel=0.02)


@pytest.mark.parametrize("spread", [0.2, 1, 30])
def test_scores_are_worth_as_many_as_give_their_mean_rank_the_same_variance(spread):
    random, blocks = np.random.default_rng(0), np.repeat(np.arange(40), 10)
    sets = random.normal(0, spread, (300, 40))[:, blocks] + random.normal(size=(300, 400))
    ranks = stats.norm(0, np.hypot(1, spread)).cdf(sets)
    worth = np.median([estimates.independent_scores(scores, blocks) for scores in sets])
    assert worth == pytest.approx(ranks.var() / ranks.mean(1).var(), rel=0.2)


def test_a_rare_product_does_not_get_the_high_threshold_of_a_restless_one():
    random, normal = np.random.default_rng(0), Observed()
    for product, scores in {"restless": random.normal(10, 3, 100), "rare": random.normal(0, 1, 6)}.items():
        for score in scores:
            normal.add(score, MAP, product=product)
    chosen = threshold_methods.choose(ThresholdSettings(), normal, products=["rare", "restless"])
    assert chosen.of("rare").image < 5 < chosen.of("restless").image


def test_a_blank_image_is_not_learned():
    rows = [Row("unit", at, Entry(f"{at}", f"{at}"), digest=f"{at}", size=(8, 8)) for at in range(9)]
    rows[4] = dataclasses.replace(rows[4], flat_colour=(0,))
    (route,), summary = planning.decide(rows, plan_of())
    assert sorted(route.places) == [0, 1, 2, 3, 5, 6, 7, 8] and "blank image" in summary.warnings[0]


def test_a_blatant_defect_among_a_dozen_images_is_not_learned():
    random = np.random.default_rng(0)
    sample = np.float32(random.normal(size=(12, 50, 16)))
    sample[5, :5] += 10
    found = codebooks.screened(sample, random)
    assert found.suspects.tolist() == [5] and not found.doubtful.any()
