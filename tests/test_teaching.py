"""The arithmetic of learning, on made-up descriptors."""

import dataclasses

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score

from offnorm.calibration import confirming, judged, observed, threshold_methods
from offnorm.calibration.judged import Judged
from offnorm.calibration.products import UNKNOWN, Recogniser
from offnorm.config.scoring import ThresholdSettings
from offnorm.scoring.lesson import Lesson
from offnorm.updating import heads, teaching

WIDTHS = {"summary": 24, "spot": 24, "profile": 4, "peaks": 6}
RULE = ThresholdSettings()


class World:
    """Normal images are standard normal. A defect moves the summary along one axis, and may raise the score."""

    def __init__(self, seed, calibration=120, products=(), copies=False, rule=RULE, peak_shift=0):
        self.random, normal = np.random.default_rng(seed), observed.Observed()
        for number, image in enumerate(self.images(calibration)):
            normal.add(
                image.score,
                np.float32([[image.score + peak_shift]]),
                block=f"block-{number // 2 if copies else number}",
                is_copy=copies and number % 2 == 1,
                product=products[number % 2] if products else "",
                descriptors={name: own for name, own in image.descriptors.items() if name != "peaks"},
            )
        self.rule, self.record = rule, observed.record_of(normal.images, products)
        self.thresholds = threshold_methods.choose(rule, normal, products=products)

    def images(self, count, is_bad=False, moved=0.0, raised=0.0):
        def one():
            described = {name: self.random.standard_normal(width, np.float32) for name, width in WIDTHS.items()}
            described["summary"][0] += moved
            score = float(np.float32(self.random.standard_normal() + raised))
            return Judged.of(self.random.bytes(8).hex(), is_bad, score, described)

        return [one() for _ in range(count)]

    def verdicts(self, count=10):
        highest = sorted(self.images(100), key=lambda image: -image.score)[:count]
        return self.images(count, True, moved=5, raised=1) + highest

    def teach(self, images):
        return teaching.teach(images, self.record, self.thresholds, Lesson(), self.rule)


def scores(lesson, images):
    return np.asarray(lesson(np.float32([image.score for image in images]), judged.described(images)))


def auroc(lesson, good, bad):
    return roc_auc_score([0] * len(good) + [1] * len(bad), scores(lesson, good + bad))


def test_held_out_values_equal_those_of_a_ridge_fitted_without_the_block():
    table, number = np.random.default_rng(0).standard_normal((30, 50)) + 3, np.arange(30)
    cases = heads.Cases({}, np.zeros(30), number // 3, number >= 21, number >= 26)
    found = heads.Regression.ridge(table, cases)
    variance = table[:21].var(0).sum()
    features = np.column_stack([table - table[:21].mean(0), np.full(30, variance**0.5)])
    ridge = Ridge(heads.PENALTY * variance, fit_intercept=False)
    assert table @ found.direction + found.offset == pytest.approx(ridge.fit(features, cases.is_bad).predict(features))
    for block in range(10):
        own = cases.blocks == block
        assert found.held_out[own] == pytest.approx(
            ridge.fit(features[~own], cases.is_bad[~own]).predict(features[own])
        )


@pytest.mark.parametrize("wrong", [0, 2])
def test_a_judged_defect_is_found_and_an_unseen_kind_still_is(wrong):
    world = World(0)
    verdicts = world.verdicts()
    for at in (0, -1)[:wrong]:
        verdicts[at] = dataclasses.replace(verdicts[at], is_bad=not verdicts[at].is_bad)
    lesson, good = world.teach(verdicts).lesson, world.images(300)
    known, unseen = world.images(100, moved=5, raised=1), world.images(100, raised=5)
    assert auroc(Lesson(), good, known) < 0.85 and auroc(lesson, good, known) > 0.95
    assert auroc(lesson, good, unseen) > auroc(Lesson(), good, unseen) - 0.01


def test_the_false_alarm_rate_holds_though_the_good_verdicts_were_picked():
    rates = []
    for seed in range(25):
        world = World(seed, 59)
        taught = world.teach(world.verdicts())
        assert taught.lesson.heads and len(taught.thresholds.scores) == 59
        rates.append(np.mean(scores(taught.lesson, world.images(100)) > taught.thresholds.image))
    assert np.mean(rates) == pytest.approx(0.05, abs=0.018)


@pytest.mark.parametrize(
    ("bad", "moved", "raised", "reason"),
    [(2, 5, 1, "3 bad verdicts"), (10, 0, 1, "no gain"), (10, 5, 20, "already scores above")],
)
def test_it_declines_and_then_changes_no_new_image(bad, moved, raised, reason):
    world = World(1)
    taught, new = world.teach(world.images(bad, True, moved, raised) + world.images(10)), world.images(50)
    assert reason in taught.declined and taught.thresholds == world.thresholds
    assert np.array_equal(scores(taught.lesson, new), scores(Lesson(), new))


def test_what_the_good_verdicts_share_with_the_bad_is_no_defect():
    world = World(2)
    of_a_new_lot = world.images(10, True, moved=8, raised=1) + world.images(10, moved=8)
    assert world.teach(of_a_new_lot).declined and not world.teach(of_a_new_lot[:10]).declined


def test_a_confirmed_image_passes_and_no_other(tmp_path):
    world = World(3)
    (alarm,) = world.images(1, moved=5, raised=9)
    taught = world.teach([*world.verdicts(), alarm])
    taught.lesson.save(str(tmp_path))

    def changed(name, by):
        return dataclasses.replace(
            alarm, descriptors=alarm.descriptors | {name: alarm.descriptors[name] + np.float32(by)}
        )

    others = [changed("summary", 1), changed("peaks", [0, 0, 4, 0, 0, 0]), dataclasses.replace(alarm, score=15.0)]
    found = scores(Lesson.load(str(tmp_path)), [alarm, changed("summary", 0.1), *others])
    assert (found > taught.thresholds.at_rate(0.3).image).tolist() == [False, False, True, True, True]


def test_learning_twice_is_learning_once_also_after_a_recalibration():
    world = World(4)
    verdicts, new = world.verdicts(), world.images(20)
    at_once, first = world.teach(verdicts), world.teach(verdicts[5:15])
    recalibrated = world.record | {"score": world.record["score"] + first.lesson.lift(world.record)}
    assert first.lesson.heads
    for record in (first.record, recalibrated):
        second = teaching.teach(verdicts, record, first.thresholds, first.lesson, RULE)
        assert second.thresholds.image == pytest.approx(at_once.thresholds.image, abs=1e-4)
        assert scores(second.lesson, new) == pytest.approx(scores(at_once.lesson, new), abs=1e-4)


@pytest.mark.parametrize(
    "setting",
    [{"products": ["b", "a"]}, {"copies": True}, {"peak_shift": 2}, {"rule": ThresholdSettings(method="sigma")}],
)
def test_the_record_gives_the_thresholds_back(setting):
    world = World(5, **setting)
    forgotten = Lesson(World(6).teach(World(6).verdicts()).lesson.heads)
    record = world.record | {teaching.PLAIN_SCORE: world.record["score"]}
    assert forgotten.heads
    assert (
        teaching.teach(world.images(1), record, world.thresholds, forgotten, world.rule).thresholds == world.thresholds
    )


def test_a_confirmed_image_of_no_known_product_gets_the_nearest():
    recogniser = Recogniser(
        np.float32([[0] * 24, [100] + [0] * 23]), np.array([0, 1]), np.float32([1, 1]), np.float32([0, 0])
    )
    world = World(7)
    good, bad = world.images(1, moved=90), world.images(1, True, moved=20)
    extended = confirming.recognising(recogniser, good + bad)
    assert [int(extended(image.descriptors["summary"])) for image in good + bad] == [1, UNKNOWN]
