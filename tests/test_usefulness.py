"""A model that its test images show to be useless is not released, whatever the settings leave unsaid."""

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

from offnorm.config.scoring import EvaluationSettings
from offnorm.evaluation import mistakes, usefulness
from offnorm.runtime.model.thresholds import Sensitivity, ThresholdRule, Thresholds
from tests import in_process, support

CALIBRATED = Thresholds(
    settings=ThresholdRule(), image=0, pixel=0, scores=np.sort(np.random.default_rng(0).normal(size=200)).tolist()
).at_rate(0.05)


def objections(good, bad, thresholds=CALIBRATED, **limits):
    images = [
        mistakes.Tested(is_bad, "", score, score > thresholds.image)
        for is_bad, scores in ((False, good), (True, bad))
        for score in scores
    ]
    auroc = roc_auc_score([one.anomalous for one in images], [*good, *bad]) if len(good) and len(bad) else None
    return " ".join(usefulness.objections(images, auroc, thresholds, EvaluationSettings(**limits)))


def share_refused(good, bad, good_at, bad_at):
    random = np.random.default_rng(1)
    return np.mean(
        [bool(objections(random.normal(good_at, 1, good), random.normal(bad_at, 1, bad))) for _ in range(60)]
    )


@pytest.mark.parametrize(("good", "bad"), [(1, 1), (2, 6), (5, 5), (20, 3), (20, 0), (0, 20), (100, 100)])
def test_a_sound_model_is_released_however_few_the_test_images(good, bad):
    assert share_refused(good, bad, 0, 2.5) <= 0.02


@pytest.mark.parametrize(("good", "bad", "good_at", "bad_at"), [(30, 30, 0, 0), (20, 0, 2.5, 0), (20, 20, 2.5, 8)])
def test_a_useless_model_is_refused(good, bad, good_at, bad_at):
    assert share_refused(good, bad, good_at, bad_at) >= 0.9


@pytest.mark.parametrize(("good", "bad"), [(2, 2), (3, 3), (5, 2), (10, 10)])
def test_a_modest_model_is_seldom_taken_for_chance(good, bad):
    random = np.random.default_rng(0)
    said = [objections(random.exponential(1, good) - 9, random.exponential(3, bad) - 9) for _ in range(400)]
    assert np.mean(["AUROC" in one for one in said]) <= 0.06


def test_one_unlucky_pair_refuses_nothing():
    assert not objections([2.0], [0.0]) and not objections([], [])


def test_a_model_that_ranks_well_and_passes_every_bad_part_is_refused():
    good, bad = np.linspace(-3, -2, 30), np.linspace(0, 1, 30)
    assert "found 0 of 30 bad parts" in objections(good, bad) and not objections(good, bad, min_recall=0)


def test_each_check_gives_way_to_the_limit_that_its_message_names():
    scores = np.linspace(1, 5, 20)
    said = objections(scores, scores - 0.2)
    assert "evaluation.min_image_auroc=0" in said and "evaluation.max_false_alarm_rate=1" in said
    assert "chance" not in objections(scores, scores - 0.2, min_image_auroc=0)
    assert not objections(scores, scores - 0.2, min_image_auroc=0, max_false_alarm_rate=1)


def test_a_threshold_without_a_rate_may_reject_a_third_but_not_most():
    sigma = CALIBRATED.model_copy(update={"settings": ThresholdRule(method="sigma"), "rank": None})
    assert not objections([0] * 40 + [9] * 20, [], sigma) and "rejected 50 of 60" in objections(
        [0] * 10 + [9] * 50, [], sigma
    )


@pytest.mark.parametrize("true", [0.5, 0.75])
def test_the_deviation_of_auroc_is_that_of_a_simulation(true):
    random = np.random.default_rng(0)
    good, bad = random.exponential(1, (4000, 12, 1)), random.exponential(true / (1 - true), (4000, 1, 7))
    assert usefulness.auroc_deviation(true, 12, 7) == pytest.approx((bad > good).mean((1, 2)).std(), rel=0.04)


@pytest.mark.thorough
def test_train_serves_nothing_if_the_test_images_show_chance(tmp_path):
    for folder, count, brightest in (("train/good", 30, 128), ("test/good", 15, 256), ("test/bad", 15, 256)):
        (tmp_path / "data" / folder).mkdir(parents=True)
        for number in range(count):
            pixels = np.random.default_rng([len(folder), number]).integers(0, brightest, (32, 32, 3), np.uint8)
            Image.fromarray(pixels).save(tmp_path / "data" / folder / f"{number}.png")
    result = in_process.outcome("train", tmp_path / "data", "--out", tmp_path / "run", *support.PLUGIN)
    assert result.returncode == 3
    support.one_message(result, "rejected 15 of 15 good parts", "no better than chance")
    assert not (tmp_path / "run/model").exists() and not list((tmp_path / "run").glob("serving/*"))
    assert "no better than chance" in (tmp_path / "run/report.html").read_text()


@pytest.mark.parametrize(
    ("width", "found", "refused"), [(8, True, False), (11, True, False), (23, True, True), (8, False, True)]
)
def test_a_model_that_misses_the_smallest_defect_asked_for_is_refused(width, found, refused):
    measured = CALIBRATED.model_copy(update={"sensitivity": Sensitivity(width=width, found=found, wanted=8)})
    assert ("choose.smallest_defect" in objections([], [], measured)) == refused
