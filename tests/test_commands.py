"""`demo`, and supervised thresholds, in one run."""

import functools
import json

import numpy as np
import pytest
from sklearn import metrics

import offnorm
from offnorm.data import records, synthetic
from offnorm.pipeline import lineage, load_config
from offnorm.pipeline.commands import demo
from tests import in_process, support


@pytest.fixture(scope="module")
def demo_run(tmp_path_factory):
    """The run folder of a demo that is made small and supervised, and what the command said."""
    run = tmp_path_factory.mktemp("demo")
    settings = [*support.PLUGIN_SETTINGS, "threshold={method: supervised, beta: 2}"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(synthetic, "write_set", functools.partial(synthetic.write_set, train=20, test=4, side=96))
        patch.setattr(demo, "load_config", functools.partial(load_config, assignments=settings))
        return run, in_process.offnorm("demo", "--out", run)


def test_the_demo_trains_on_its_own_set_and_finds_the_defects(demo_run):
    run, said = demo_run
    assert "synthetic set" in said and "Found 20 normal images" in said and str(run / "report.html") in said
    figures = json.loads((run / "metrics.json").read_text())
    assert figures["blessed"] and figures["anomalous_images"] == 6 and figures["pixel_auroc"] > 0.8
    assert (run / "model/saved_model.pb").exists() and "<img" in (run / "report.html").read_text()


def test_a_supervised_threshold_has_the_best_f_beta_on_its_labelled_images(demo_run):
    run, _ = demo_run
    tests = records.Examples(str(run / lineage.history(str(run))[0].steps["EvalDataPrep"].uris["examples"]))
    labelled, judged = ([row["path"].numpy().decode() for row in tests.dataset(name)] for name in ("labelled", "eval"))
    assert len(labelled) == len(judged) == 12 and not set(labelled) & set(judged)

    model = offnorm.load(run)
    found = model.predict([run / demo.DATA / path for path in labelled])
    truth, scores = ["painted" in path for path in labelled], np.array([one.score for one in found])
    best = max(metrics.fbeta_score(truth, scores >= cut, beta=2) for cut in scores)
    assert metrics.fbeta_score(truth, [one.is_anomaly for one in found], beta=2) == pytest.approx(best)
    # Midway between two labelled scores, where no rule on the normal images alone would land.
    edges = np.concatenate([[scores.min() - 1], np.sort(scores)])
    assert np.abs((edges[1:] + edges[:-1]) / 2 - model.card.thresholds.image).min() < 1e-4
