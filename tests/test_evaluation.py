import json
import re
import types

import numpy as np
import pytest
from PIL import Image, ImageFilter
from scipy import ndimage
from sklearn import metrics as reference

from offnorm import OffnormError
from offnorm.base import files
from offnorm.config.scoring import EvaluationSettings
from offnorm.evaluation import gallery, mistakes, report, words
from offnorm.evaluation.metrics import Confusion, PixelHistogram, Ranking, rate_interval
from offnorm.evaluation.results import Metrics, limits_checked, objections
from offnorm.reconstructors.stored import Description, suspect_file
from offnorm.runtime.batch import overlays
from offnorm.runtime.images import properties, reading
from offnorm.runtime.model import card, drift
from offnorm.runtime.model.prediction import Prediction
from offnorm.runtime.model.thresholds import ThresholdRule, Thresholds
from offnorm.slides.outlining.agreement import OutlineMetrics
from tests import red_model, support


def test_image_metrics_agree_with_their_definitions_under_ties():
    random = np.random.default_rng(0)
    labels = random.random(300) < 0.3
    scores = np.round(random.normal(labels, 1))
    pairs = scores[labels, None] - scores[~labels]
    assert Ranking.of(labels, scores).auroc == pytest.approx(np.mean(pairs > 0) + np.mean(pairs == 0) / 2)
    precisions = [labels[scores >= score].mean() for score in scores[labels]]
    assert Ranking.of(labels, scores).average_precision == pytest.approx(np.mean(precisions))
    assert Confusion.of(labels, scores > 0).f1 == pytest.approx(reference.f1_score(labels, scores > 0))
    assert rate_interval(0, 20) == pytest.approx((0, 1 - 0.025 ** (1 / 20)))


def test_pixel_metrics_agree_with_their_definitions():
    random = np.random.default_rng(0)
    masks = ndimage.gaussian_filter(random.normal(size=(4, 40, 40)), (0, 2, 2)) > 0.2
    maps = np.float32(random.normal(masks * 1.5 - 1, 1))
    pixels = PixelHistogram()
    for values, mask in zip(maps, masks, strict=True):
        pixels.add(values, mask)
    assert pixels.ranking().auroc == pytest.approx(reference.roc_auc_score(masks.ravel(), maps.ravel()), abs=1e-4)
    assert pixels.ranking().average_precision == pytest.approx(
        reference.average_precision_score(masks.ravel(), maps.ravel()), abs=1e-3
    )
    labels, count = ndimage.label(masks, np.pad(np.ones((1, 3, 3)), [(1, 1), (0, 0), (0, 0)]))
    cuts = np.quantile(maps[~masks], 1 - np.linspace(0, 0.3, 500))
    overlap = [ndimage.mean(maps > cut, labels, range(1, count + 1)).mean() for cut in cuts]
    assert pixels.aupro == pytest.approx(np.mean(overlap), abs=2e-3)


def test_each_metrics_file_gets_its_kind_and_refuses_the_others(tmp_path):
    point = {"density": 0.5, "margin": 0, "sensitivity": 1, "specificity": 1, "f1": 0.75, "lesion_recall": 1}
    outlines = point | {"lesions": 1, "polygon_confusion": {}, "pixel_confusion": {}, "sweep": [point]}
    folder, path = str(tmp_path), tmp_path / "metrics.json"
    for own, other, kind, old in (
        (Metrics, OutlineMetrics, "images", {"f1": 0.75}),
        (OutlineMetrics, Metrics, "outlines", outlines),
    ):
        path.write_text(json.dumps(old | {"format_version": 1}))
        for _ in ("as released", "as saved today"):
            with pytest.raises(OffnormError, match=r"metrics\.json holds a .*, not a "):
                other.load(folder)
            own.load(folder).save(folder)
        saved = json.loads(path.read_text())
        assert (saved["kind"], saved["format_version"], saved["f1"]) == (kind, 2, 0.75)


def test_objections():
    metrics = Metrics(image_auroc=0.9, false_alarm_rate=0.1, served_image_auroc=0.91)
    assert objections(metrics, EvaluationSettings(min_image_auroc=0.9, max_false_alarm_rate=0.1)) == []
    for limits, said in (
        ({"min_image_auroc": 0.95}, "image AUROC is 90.0%, and you asked for at least 95.0%"),
        ({"max_false_alarm_rate": 0.05}, "rejected 10.0% of the good parts, and you asked for at most 5.0%"),
        ({"min_recall": 0.5}, "cannot measure"),
        ({"max_auroc_drop": 0}, "served model's 91.0%"),
    ):
        assert said in objections(metrics, EvaluationSettings(**limits))[0]


def test_drift_is_told_in_plain_words(data):
    images = [Image.open(path) for path in sorted((data / "train/good").iterdir())]

    def measured(change, part):
        return [properties.measure(reading.from_array(np.asarray(change(image)))) for image in part]

    training = {
        name: [image[name] for image in measured(lambda image: image, images[:18])] for name in properties.WORDS
    }
    assert drift.describe(training, measured(lambda image: image, images[18:])) == ""
    dim = measured(
        lambda image: image.filter(ImageFilter.GaussianBlur(0.6)).point(lambda value: value * 0.6), images[18:]
    )
    assert "darker" in drift.describe(training, dim) and "more blurred than the training images" in drift.describe(
        training, dim
    )
    assert drift.describe(training, dim[:3]) == ""


def calibrated(scores, **more):
    return Thresholds(settings=ThresholdRule(), image=0, pixel=0, scores=sorted(scores), **more).at_rate(0.05)


def results(good, bad, thresholds, product=None):
    pairs = [(False, score) for score in good] + [(True, score) for score in bad]
    return [mistakes.Tested(is_bad, "dent", score, False, product).judged_by(thresholds) for is_bad, score in pairs]


def test_the_table_by_threshold_counts_each_product_against_its_own():
    thresholds = calibrated(range(1, 100), products={"a": calibrated(range(1, 100)), "b": calibrated(range(101, 200))})
    images = results([50, 85, 92, 97], [91, 96, 120], thresholds, "a") + results([150, 192], [185], thresholds, "b")
    images += results([0], [], thresholds, "")
    rows = {row.rate: row for row in mistakes.by_threshold(images, thresholds)}
    assert list(rows) == sorted(rows) and [rate for rate, row in rows.items() if row.is_own] == [0.05]
    # With the scores 1 to 99, the threshold for a rate of r% is 100 - r. The unknown product is always rejected.
    counts = {rate: (rows[rate].mistakes.rejected, rows[rate].mistakes.missed) for rate in (0.02, 0.05, 0.1, 0.2)}
    assert counts == {0.02: (1, 3), 0.05: (2, 2), 0.1: (4, 1), 0.2: (5, 0)}
    assert [rate for rate, row in rows.items() if row.is_estimate] == [0.005]


def test_chance_explains_false_alarms_as_often_as_a_simulation_gives_them():
    random, thresholds = np.random.default_rng(0), calibrated(range(1, 40))
    cuts = np.sort(random.random((40_000, 39)))[:, 37]  # the conformal rank for 5% of 39
    alarms = (random.random((40_000, 60)) > cuts[:, None]).sum(1)
    for rejected, is_chance in ((6, True), (12, False)):
        images = results([0] * (60 - rejected) + [99] * rejected, [], thresholds)
        assert mistakes.chance_of_as_many(images, thresholds) == pytest.approx(np.mean(alarms >= rejected), abs=0.005)
        assert mistakes.excess_explained(images, thresholds)[0] is is_chance
    assert mistakes.excess_explained(results([0] * 57 + [99] * 3, [], thresholds), thresholds) is None


def exhibit(name, anomalous, score, thresholds, peak=None, product=None):
    case = gallery.Case(name, support.encoded(np.zeros((16, 16), np.uint8)), b"", anomalous, "dent")
    anomaly_map = np.pad(np.full((8, 8), score if peak is None else peak, np.float32), 4)
    own = thresholds.of(product)
    found = Prediction(score=score, is_anomaly=score > own.image, anomaly_map=anomaly_map, product=product)
    return gallery.Exhibit(case, found, own)


def test_the_gallery_puts_mistakes_first_and_goes_by_each_products_threshold():
    thresholds = calibrated(range(1, 100), products={"a": calibrated(range(1, 100)), "b": calibrated(range(101, 200))})
    shown = gallery.Gallery()
    for score in range(10, 200, 10):
        shown.offer(exhibit(f"{score}", True, score + 1, thresholds, product="a"))
    for name, score, product in (("far over", 120, "a"), ("just over", 196, "b"), ("under", 150, "b")):
        shown.offer(exhibit(name, False, score, thresholds, product=product))
    sections = shown.sections()
    assert [[one.case.path for one in exhibits] for exhibits in sections.values()] == [
        ["10", "20", "30", "40", "50", "60"],
        ["90", "100", "80", "110", "70", "120"],
        ["far over", "just over"],
        ["under"],
        ["190", "180", "170", "160", "150", "140"],
    ]
    for title, is_outlined in ((gallery.ALARMS, True), (gallery.NEAR_ALARMS, False)):
        assert (np.asarray(sections[title][0].pictures()[1]) == overlays.FOUND).all(-1).any() == is_outlined


def test_the_report_speaks_plainly(tmp_path):
    thresholds = calibrated(range(1, 100), cross_fitted=98)
    folder = str(red_model.write(tmp_path / "model"))
    stored = card.Card.load(folder).model_copy(update={"thresholds": thresholds, "made": "2031-03-15T12:00:00+00:00"})
    blank = exhibit("blank.png", False, 99, thresholds, peak=1)
    shown, model = (
        gallery.Gallery(),
        types.SimpleNamespace(card=stored, folder=folder, predict=lambda _: [blank.prediction]),
    )
    shown.offer(blank)
    Description(kind="codebook", frame=stored.frame, distance="sum", suspects=["odd.png"]).save(str(tmp_path))
    files.write(suspect_file(str(tmp_path), 0), blank.case.image)
    metrics, images = Metrics(image_auroc=0.9), results([1] * 18 + [99] * 2, [5, 98, 99], thresholds)

    def page(limits):
        checked = limits_checked(metrics, limits)
        background = report.Background(reconstructor=str(tmp_path), data="<parts>", limits=checked, seconds=0.25)
        return report.render(model, metrics, images, {}, shown, background)

    html = page(EvaluationSettings())
    said = " ".join(re.sub(r"<[^>]*>", " ", html.partition("<body>")[2]).split())
    in_order = [
        "2 of 20 good parts rejected",
        "1 of 3 bad parts missed",
        stored.id,
        "2031-03-",
        "250 ms",
        "&lt;parts&gt;",
    ]
    in_order += ["No limit was set", "chance can explain it", words.AS_A_WHOLE, report.MEANINGS["image AUROC"]]
    in_order += ["to set the threshold 98 of these were also learned from", "lacked them. 99", "odd.png"]
    assert re.search(".*".join(map(re.escape, in_order)), said), said
    assert 'class="good"' not in html and html.partition("may not be normal")[2].count("<img") == 2
    assert "The model meets evaluation.min_recall = 50%." in page(EvaluationSettings(min_recall=0.5))
