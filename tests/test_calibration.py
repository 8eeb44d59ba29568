import functools
import operator
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import spatial, stats
from sklearn.metrics import fbeta_score

from offnorm.calibration import fitting, threshold_methods
from offnorm.calibration.moments import Moments
from offnorm.config.scoring import DistributionSettings, ThresholdSettings
from offnorm.runtime.model import conformal
from offnorm.runtime.model.frame import Frame
from offnorm.runtime.model.thresholds import images_needed

PLAIN = {"per_position": "auto", "top_share": 0.01, "background": 0, "combine": "mean"}
FRAME = Frame(tile=6, stride=1, flexible=False, area=36, typical=(6, 6))


@given(st.lists(st.integers(1, 9), min_size=2, max_size=6), st.floats(0, 1e6))
def test_merged_moments_are_those_of_all_the_data(sizes, offset):
    samples = np.random.default_rng(sum(sizes)).normal(offset, 1, (sum(sizes), 2, 3))
    merged = functools.reduce(operator.add, map(Moments.of, np.split(samples, np.cumsum(sizes)[:-1])))
    np.testing.assert_allclose(merged.mean, samples.mean(0))
    np.testing.assert_allclose(merged.covariance[1], np.cov(samples[:, 1].T), atol=1e-7)
    np.testing.assert_allclose(merged.pooled().covariance, np.cov(samples.reshape(-1, 3).T), atol=1e-7)


def fitted(errors, distance, **settings):
    batches = [(part, None) for part in np.array_split(np.float32(errors), 3)]
    with mock.patch.object(fitting, "RIDGE", 1e-9):
        return fitting.fit(batches, DistributionSettings(**PLAIN | settings), distance, FRAME)


def test_distances_are_mahalanobis_or_a_sum_of_standard_scores():
    errors = np.random.default_rng(0).normal(size=(40, 6, 6, 2)) @ [[2, 1], [0, 0.5]] + 3
    flat, probe = errors.reshape(-1, 2), np.float32(errors[0])
    expected = spatial.distance.cdist(flat[:36], [flat.mean(0)], "mahalanobis", VI=np.linalg.inv(np.cov(flat.T)))
    np.testing.assert_allclose(fitted(errors, "mahalanobis").distances(probe), expected.reshape(6, 6), rtol=1e-4)
    expected = stats.zscore(flat, ddof=1)[:36] @ [0.75, 0.25]
    np.testing.assert_allclose(
        fitted(errors, "sum", channel_weights=(3, 1)).distances(probe), expected.reshape(6, 6), atol=1e-5
    )


def test_statistics_are_per_position_only_where_images_prove_aligned():
    errors = np.random.default_rng(0).normal(size=(60, 6, 6, 1))
    assert not fitted(errors, "sum").fit.per_position
    errors[:, 0] += 20  # an edge that is always hard to rebuild
    probe = np.float32(errors[0])
    probe[4, 4] += 8
    assert np.argmax(fitted(errors, "sum").distances(probe)) == 4 * 6 + 4
    assert np.argmax(fitted(errors, "sum", per_position=False).distances(probe)) < 6


@pytest.mark.parametrize(("edge", "map_leads"), [(20, True), (0, False)])
def test_pixel_errors_lead_the_whole_image_error_only_on_aligned_parts(edge, map_leads):
    random = np.random.default_rng(0)
    errors, whole = np.float32(random.normal(size=(60, 6, 6, 1))), np.float32(random.normal(size=(60, 1)))
    errors[:, 0] += edge
    found = fitting.fit([(errors, whole)], DistributionSettings(**PLAIN, diffuse_weight="auto"), "mahalanobis", FRAME)
    (local, local_spread), (diffuse, diffuse_spread) = found.fit.local, found.fit.diffuse[0]
    by_map = found.combined(np.float32(local + 5 * local_spread), np.float32([diffuse]))
    by_whole = found.combined(np.float32(local), np.float32([diffuse + 5 * diffuse_spread]))
    assert bool(by_map > by_whole) == map_leads


def test_errors_that_never_vary_give_finite_scores():
    found = fitted(np.zeros((6, 6, 6, 3)), "mahalanobis", per_position=True)
    assert np.isfinite(found.score(found.distances(np.ones((6, 6, 3), np.float32)), None, FRAME))


def true_rates(count, rate, confidence=None, law=stats.lognorm(1)):  # noqa: B008
    sets = law.rvs((4000, count), random_state=0)
    return law.sf([conformal.conformal(scores, rate, confidence) for scores in sets])


@pytest.mark.parametrize(("count", "rate"), [(19, 0.05), (45, 0.05), (99, 0.01), (200, 0.1)])
def test_the_false_alarm_rate_holds_over_many_calibration_sets(count, rate):
    rates = true_rates(count, rate)
    slack = 3 * stats.sem(rates)
    assert rate - 1 / (count + 1) - slack <= rates.mean() <= rate + slack


def test_a_confidence_level_holds_for_single_sets():
    assert np.mean(true_rates(100, 0.05) > 0.05) > 0.3
    assert np.mean(true_rates(100, 0.05, 0.9) > 0.05) <= 0.1


def test_the_tail_estimate_is_right_for_an_exponential_tail():
    assert true_rates(20, 0.01, law=stats.expon()).mean() == pytest.approx(0.01, rel=0.15)


@given(
    st.lists(st.integers(0, 9), min_size=1, max_size=60), st.sampled_from([0.05, 0.1, 0.29, 0.5]), st.integers(-1, 10)
)
def test_a_flag_means_a_small_p_value_even_with_ties(scores, rate, new):
    threshold = conformal.conformal(np.array(scores), rate)
    if len(scores) >= images_needed(rate):
        assert (new > threshold) == (
            100 * (1 + sum(score >= new for score in scores)) <= round(100 * rate) * (len(scores) + 1)
        )
    else:
        assert threshold >= max(scores)


def test_the_rank_is_exact_where_floats_round_up():
    assert np.ceil(100 * (1 - 0.43)) == 58
    assert conformal.conformal_rank(99, 0.43) == 57


def observed(normal, anomalous=()):
    found, mask = threshold_methods.Observed(), np.eye(13, dtype=bool)
    for score in normal:
        found.add(score, np.full((13, 13), score))
    for score in anomalous:
        found.add(score, mask * 2.0 * score, True, mask)
    return found


def test_sigma_adds_deviations_and_not_variances():
    assert threshold_methods.choose(ThresholdSettings(method="sigma", sigmas=2), observed([0, 10, 20])).image == 30


def test_the_user_is_told_what_to_expect():
    few = threshold_methods.choose(ThresholdSettings(false_alarm_rate=0.01), observed(range(30)))
    assert "only an estimate" in few.describe() and "99 would guarantee" in few.describe()
    enough = threshold_methods.choose(ThresholdSettings(), observed(range(99)))
    assert enough.image == enough.pixel == 94
    np.testing.assert_allclose(enough.expected_range, np.quantile(true_rates(99, 0.05), [0.05, 0.95]), rtol=0.06)


@given(
    st.lists(st.integers(0, 6), min_size=1, max_size=8),
    st.lists(st.integers(3, 9), min_size=1, max_size=8),
    st.sampled_from([0.5, 1, 2]),
)
def test_the_supervised_threshold_has_the_best_f_beta(normal, anomalous, beta):
    def quality(cut):
        return fbeta_score(
            [0] * len(normal) + [1] * len(anomalous), np.array(normal + anomalous) > cut, beta=beta, zero_division=0
        )

    assert quality(threshold_methods.best_f_beta(np.array(normal), np.array(anomalous), beta)) == pytest.approx(
        max(map(quality, range(-1, 10)))
    )


def test_a_supervised_threshold_uses_masks_and_keeps_normal_p_values():
    chosen = threshold_methods.choose(ThresholdSettings(method="supervised"), observed([1, 2]), observed([3], [7]))
    assert (chosen.image, chosen.pixel, chosen.scores) == (5, 8.5, [1, 2])
