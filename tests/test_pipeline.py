import json
import runpy
import shutil

import numpy as np
import pytest
from PIL import Image

import offnorm
from offnorm.pipeline import lineage
from tests import in_process, support

ONWARD = ["ThresholdTrainer", "Exporter", "Evaluator", "Pusher"]


def test_a_first_run(run):
    assert len(support.ran((run.parent / "first-output.txt").read_text())) == 12
    metrics = json.loads((run / "metrics.json").read_text())
    assert metrics["blessed"] and metrics["image_auroc"] > 0.9 and metrics["pixel_auroc"] > 0.95
    assert (run / "model/saved_model.pb").read_bytes() == (run / "serving/1/saved_model.pb").read_bytes()


def test_the_life_of_a_run(data, tmp_path):
    """One story, since each chapter needs the cache that the last one left."""
    data, run = shutil.copytree(data, tmp_path / "data"), tmp_path / "first"

    def train(*settings, code=0, runner="local"):
        result = in_process.outcome(
            "train", data, "--out", run, "--runner", runner, *support.PLUGIN, *support.as_flags(settings)
        )
        assert result.returncode == code, result.stderr
        return result

    def served():
        return json.loads((run / "model/assets.extra/offnorm.json").read_text())

    assert len(support.ran(train(runner="beam").stdout)) == 11
    first = served()

    run = run.rename(tmp_path / "moved")
    assert support.ran(train().stdout) == ["Pusher"]
    assert support.ran(train("threshold.false_alarm_rate=20%").stdout) == ONWARD
    assert served()["thresholds"]["image"] < first["thresholds"]["image"]

    shutil.copy(data / "train/good/000.png", data / "test/good/leak.png")
    result = train()
    assert support.ran(result.stdout) == ["EvalDataPrep", "Evaluator", "Pusher"] and "leak.png" in result.stderr
    assert served() == first

    Image.fromarray(support.noise(0, 96, 96) // 32).save(data / "train/good/001.png")
    result = train("checks.on_anomaly=stop", code=1)
    assert support.ran(result.stdout)[0] == "DataPrep"
    support.one_message(result, "data checks failed", "train/good/001.png", "darker")

    result = train("reconstructor.options.blind=true", code=3)
    assert "served model's" in result.stderr and "001.png" in (run / "report.html").read_text()
    assert served() == first and sorted(path.name for path in (run / "serving").iterdir()) == ["1", "2", "3"]

    info = in_process.outcome("info", run).stdout
    for said in (
        first["id"],
        str(data),
        "tfx 1.",
        "image.size = 32",
        "image AUROC",
        "failed in ReconstructionTrainer",
        "not released",
    ):
        assert said in info

    assert in_process.outcome("prune", run, "--keep", "1").returncode == 0
    assert [path.name for path in (run / "serving").iterdir()] == ["3"]
    assert len(list((run / "tfx/Exporter/model").iterdir())) == 2
    assert offnorm.load(run).predict(data / "test/painted_hole/000.png")[0].score is not None


@pytest.mark.thorough
def test_normal_images_alone_train_and_are_blessed(data, tmp_path):
    result = in_process.outcome("train", data / "train/good", "--out", tmp_path, *support.PLUGIN)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert result.returncode == 0 and "only an estimate" in result.stdout
    assert (metrics["blessed"], metrics["normal_images"], metrics["image_auroc"]) == (True, 3, None)


@pytest.mark.usefixtures("graphs_kept")
def test_the_evaluator_agrees_with_the_independent_judge(run, model, data, shared, tmp_path):
    assert in_process.outcome("predict", run, data / "test", "--out", tmp_path, "--maps").returncode == 0
    # predict shrinks a map to these small images' size, which smooths it. Evaluator sees the model's own.
    rows = support.rows(tmp_path / "predictions.csv")
    for row, found in zip(rows, model.predict([row["path"] for row in rows]), strict=True):
        np.save(tmp_path / row["map"], found.anomaly_map)
    judged = runpy.run_path(str(shared.parent / "score.py"))["score"](data, tmp_path / "predictions.csv")
    metrics = json.loads((run / "metrics.json").read_text())
    for name in ("image_auroc", "pixel_auroc", "pixel_ap", "aupro", "recall"):
        assert 100 * metrics[name] == pytest.approx(judged[name], abs=0.1)
    assert lineage.history(str(run))[0].outcome == "pushed as version 1"
