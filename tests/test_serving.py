import base64
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from tensorflow_serving.apis import prediction_log_pb2

import offnorm
from offnorm.config.scoring import ThresholdSettings
from offnorm.data import synthetic
from offnorm.export import litert
from offnorm.updating import recalibrating
from tests import in_process, support

ALONE = """
import json, sys, tensorflow as tf
serve = tf.saved_model.load(sys.argv[1]).signatures["serving_default"]
data = [open(path, "rb").read() for path in sys.argv[2:]]
assert "offnorm" not in sys.modules
batches = [[data[at : at + size] for at in range(0, len(data), size)] for size in (1, 3, 99)]
scores = lambda batch: serve(image_bytes=tf.constant(batch))["score"].numpy().tolist()
print(json.dumps([[score for batch in each for score in scores(batch)] for each in batches]))
"""


def test_tensorflow_alone_gives_predicts_scores_at_any_batch_size(run, data, tmp_path):
    images = tmp_path / "im, [é]"
    shutil.copytree(data / "test/painted_stain", images)
    source, exif = Image.open(images / "000.png"), Image.Exif()
    exif[274] = 6
    source.convert("L").resize((100, 60)).save(images / "grey.png")
    source.resize((301, 450)).save(images / "=1+1.jpg", exif=exif)
    source.save(images / "<b>x.BMP")
    (images / "cut.png").write_bytes((images / "000.png").read_bytes()[:200])
    script = "import sys; from offnorm.pipeline import cli; sys.exit(cli.main() * ('tfx' not in sys.modules))"
    names = sorted(path.name for path in images.iterdir())
    result = subprocess.run(
        [sys.executable, "-c", script, "predict", run, *names, "--out", tmp_path / "out", "--maps", "--overlays"],
        cwd=images,
        capture_output=True,
        text=True,
    )
    support.one_message(result, "cut.png")
    rows = {row["path"]: row for row in support.rows(tmp_path / "out/predictions.csv")}
    assert [key for key, value in rows.pop("cut.png").items() if value] == ["path", "is_anomaly", "error"]
    assert list(rows["000.png"]) == ["path", "score", "p_value", "is_anomaly", "map", "error", "note"]
    assert np.load(tmp_path / "out" / rows["./=1+1.jpg"]["map"]).shape == (301, 450)
    assert rows["<b>x.BMP"]["score"] == rows["000.png"]["score"]
    assert len(list((tmp_path / "out/overlays").iterdir())) == 5
    environment = {key: value for key, value in support.environment().items() if key != "TF_ENABLE_ONEDNN_OPTS"}
    served = subprocess.run(
        [sys.executable, "-c", ALONE, run / "model", *rows],
        cwd=images,
        env=environment,
        capture_output=True,
        check=True,
    )
    for scores in json.loads(served.stdout):
        assert scores == pytest.approx([float(row["score"]) for row in rows.values()], rel=1e-4)


def test_arrays_paths_and_the_pixel_signature_agree(model, data):
    path = data / "test/painted_hole/000.png"
    pixels = np.asarray(Image.open(path))
    by_path, by_array, as_float, bad = model.predict([path, pixels, pixels / 255, np.zeros((2, 2, 9))])
    assert by_path.score == by_array.score
    assert [model.run("pixels", pixels[None])["score"][0], as_float.score] == pytest.approx(
        [by_path.score] * 2, rel=1e-4
    )
    assert "1 to 4" in bad.error
    calibration = model.card.thresholds
    by_image = [np.array(calibration.scores)[np.equal(calibration.blocks, block)] for block in set(calibration.blocks)]
    for found in model.predict((data / "test/good").iterdir()):
        as_high = sum(np.mean(scores >= found.score) for scores in by_image)  # an image and its copy count as one
        assert found.p_value == pytest.approx((1 + as_high) / (len(by_image) + 1))
        assert found.is_anomaly == (found.p_value <= np.float32(0.05))  # as p-values are rounded


def test_a_defect_in_the_corner_of_a_long_image(model, data):
    image = np.hstack(
        [np.asarray(Image.open(data / f"test/good/00{index}.png").resize((768, 768))) for index in (0, 1)]
    )
    image[-130:, -130:] = (255, 0, 255)
    (found,) = model.predict(image)
    peak = np.unravel_index(found.anomaly_map.argmax(), found.anomaly_map.shape) / np.array(found.anomaly_map.shape)
    assert peak[0] > 1 - 130 / 768 and peak[1] > 1 - 130 / 1536
    region = found.regions[0]
    assert (region.x + region.width, region.y + region.height) == (1536, 768) and region.x > 1100


def test_twelve_bit_data_keeps_its_contrast_in_training_and_serving(tmp_path):
    def scores(name, convert):
        (tmp_path / name).mkdir()
        for seed in range(8):
            Image.fromarray(convert(support.noise(seed, 32, 32, 1) // 15 * 15)).save(tmp_path / name / f"{seed}.tif")
        model = support.fit(
            tmp_path / name, tmp_path / f"{name}-run", [*support.PLUGIN_SETTINGS, "export.outputs=[error]"]
        )
        return model.predict([convert(np.tile(np.uint8([0, 255]), (32, 16)))])[0].extras["error"].mean()

    assert scores("12", lambda x: (x / 255 * 4095).astype(np.uint16)) == pytest.approx(0.5, abs=0.02)


def test_the_warm_up_request_runs(model, run):
    (record,) = tf.data.TFRecordDataset(str(run / "serving/1/assets.extra/tf_serving_warmup_requests"))
    request = prediction_log_pb2.PredictionLog.FromString(record.numpy()).predict_log.request
    outputs = model.run(request.model_spec.signature_name, list(tf.make_ndarray(request.inputs["image_bytes"])))
    assert set(outputs) == {"score", "p_value", "is_anomaly", "anomaly_map", "reason_map"}


@pytest.mark.thorough
def test_recalibration_keeps_the_scores_and_moves_the_verdicts(run, model, tmp_path):
    synthetic.write_set(str(tmp_path / "new"), train=30, test=0, side=96, seed=5)
    paths = sorted((tmp_path / "new/train/good").iterdir())
    for path in paths:
        Image.open(path).resize((40, 40)).resize((96, 96)).point(lambda value: value // 2).save(path)
    result = in_process.outcome("predict", run, *paths, "--out", tmp_path / "out")
    assert (
        result.returncode == 0
        and "darker" in result.stderr
        and "more blurred than the training images" in result.stderr
    )
    recalibrating.recalibrate(
        offnorm.load(run), list(map(str, paths[:20])), ThresholdSettings(), str(tmp_path / "model")
    )
    before, after = model.predict(paths[20:]), offnorm.load(tmp_path).predict(paths[20:])
    assert [found.score for found in before] == [found.score for found in after]
    assert sum(found.is_anomaly for found in before) >= 8 and sum(found.is_anomaly for found in after) <= 2


@pytest.mark.thorough
@pytest.mark.parametrize(("quantise", "tolerance"), [(False, 0.02), (True, 0.5)])
def test_the_litert_export_agrees(quantise, tolerance, model, data, tmp_path):
    agreement = litert.export(model, quantise, [str(path) for path in data.glob("test/*/*")], str(tmp_path))
    assert agreement.images == 12 and agreement.same_verdicts >= 12 - quantise
    assert agreement.largest_score_difference < tolerance


@pytest.mark.usefixtures("graphs_kept")
def test_evaluate_writes_names_as_text(run, data, tmp_path):
    shutil.copytree(data / "test/good", tmp_path / "data/OK")
    (tmp_path / "data/<i>NG").mkdir()
    shutil.copy(data / "test/painted_stain/000.png", tmp_path / "data/<i>NG/<b>x.png")
    result = in_process.outcome(
        "evaluate",
        run / "model",
        tmp_path / "data",
        "--out",
        tmp_path / "out",
        "--set",
        "evaluation.min_pixel_auroc=0.5",
    )
    assert result.returncode == 3 and "cannot measure" in result.stderr
    assert json.loads((tmp_path / "out/metrics.json").read_text())["recall_by_kind"] == {"<i>NG": 1}
    page = (tmp_path / "out/report.html").read_text()
    assert "&lt;b&gt;x.png" in page and "<b>x" not in page and "<i>" not in page
    sources = [part.split('"')[0] for part in page.split('src="')[1:]]
    assert len(sources) > 6 and all(base64.b64decode(source.split(";base64,")[1]) for source in sources)


def test_a_newer_or_damaged_model_is_refused(run, tmp_path):
    shutil.copytree(run / "model", tmp_path / "model", ignore=shutil.ignore_patterns("variables.data*"))
    with pytest.raises(offnorm.OffnormError, match="damaged"):
        offnorm.load(tmp_path)
    (tmp_path / "model/assets.extra/offnorm.json").write_text('{"format_version": 2}')
    with pytest.raises(offnorm.OffnormError, match="newer offnorm"):
        offnorm.load(tmp_path)
