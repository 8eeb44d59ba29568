"""`demo`, and supervised thresholds from end to end. `test_released.py` runs `export` and `recalibrate`."""

import functools
import json

import numpy as np
import pytest
from sklearn import metrics

from offnorm.data import records, synthetic
from offnorm.pipeline import load_config
from offnorm.pipeline.commands import demo
from tests import in_process, support


def test_the_demo_trains_on_its_own_set_and_finds_the_defects(tmp_path, monkeypatch):
    monkeypatch.setattr(synthetic, "write_set", functools.partial(synthetic.write_set, train=20, test=1, side=96))
    monkeypatch.setattr(demo, "load_config", functools.partial(load_config, assignments=support.PLUGIN_SETTINGS))
    said = in_process.offnorm("demo", "--out", tmp_path)
    assert "synthetic set" in said and "Found 20 normal images" in said and str(tmp_path / "report.html") in said
    figures = json.loads((tmp_path / "metrics.json").read_text())
    assert figures["blessed"] and figures["anomalous_images"] == 3 and figures["pixel_auroc"] > 0.8
    assert (tmp_path / "model/saved_model.pb").exists() and "<img" in (tmp_path / "report.html").read_text()


def test_a_supervised_threshold_has_the_best_f_beta_on_its_labelled_images(tmp_path):
    synthetic.write_set(str(tmp_path / "data"), train=16, test=4, side=48)
    settings = [*support.PLUGIN_SETTINGS, "threshold={method: supervised, beta: 2}"]
    model = support.fit(tmp_path / "data", tmp_path, settings)
    tests = records.Examples(f"{tmp_path}/test-e")
    paths = {split: [row["path"].numpy().decode() for row in tests.dataset(split)] for split in tests.summary.counts}
    judged = paths.pop("eval")
    (labelled,) = paths.values()
    assert len(labelled) == len(judged) == 12 and not set(labelled) & set(judged)

    found = model.predict([tmp_path / "data" / path for path in labelled])
    truth, scores = ["painted" in path for path in labelled], np.array([one.score for one in found])
    best = max(metrics.fbeta_score(truth, scores >= cut, beta=2) for cut in scores)
    assert metrics.fbeta_score(truth, [one.is_anomaly for one in found], beta=2) == pytest.approx(best)
    # Midway between two labelled scores, where no rule on the normal images alone would land.
    edges = np.concatenate([[scores.min() - 1], np.sort(scores)])
    assert np.abs((edges[1:] + edges[:-1]) / 2 - model.card.thresholds.image).min() < 1e-4
