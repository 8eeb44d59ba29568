import json

import numpy as np
import pytest
from PIL import Image, ImageFilter
from scipy import ndimage
from sklearn import metrics as reference

from offnorm import OffnormError
from offnorm.config.scoring import EvaluationSettings
from offnorm.evaluation import drift
from offnorm.evaluation.metrics import Confusion, PixelHistogram, Ranking, rate_interval
from offnorm.evaluation.results import Metrics, objections
from offnorm.outlining.agreement import OutlineMetrics
from offnorm.runtime import properties, reading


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
        ({"min_image_auroc": 0.95}, "95.0%, and the model has 90.0%"),
        ({"max_false_alarm_rate": 0.05}, "5.0%, and the model has 10.0%"),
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
