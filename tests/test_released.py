"""What users stored with commit 8519ca2 opens with today's code."""

import json
import re
import shutil
import tarfile

import numpy as np
import pytest

import offnorm
from offnorm.engine import checkpoints
from offnorm.pipeline import lineage
from offnorm.slides.outlining.results import SlideResult
from tests import in_process, released, support


@pytest.fixture
def old(tmp_path):
    released.unpack(tmp_path)
    return tmp_path


def read_json(path):
    return json.loads(path.read_text())


def column(table, name):
    return [float(row[name]) for row in support.rows(table) if row[name]]


def scores(model, folder):
    """Of the test images, in the order of the old predictions."""
    paths = [folder / row["path"] for row in support.rows(folder / "predicted/gan-run/predictions.csv")]
    return [found.score for found in offnorm.load(model).predict(paths)]


def old_scores(model, folder):
    return column(folder / "predicted" / model / "predictions.csv", "score")


@pytest.mark.parametrize("release", released.RELEASES)
def test_the_archives_are_small_and_name_only_their_own_folder(release):
    archives = list(released.HERE.glob(f"{release}/*.tar.xz"))
    assert len(archives) == 4 and sum(path.stat().st_size for path in archives) < 5_000_000
    for path in archives:
        with tarfile.open(path) as archive:
            for member in filter(tarfile.TarInfo.isfile, archive):
                # SQLite cuts a long value where its page ends, so only the start of the folder's name is looked for.
                assert not re.search(rb"/tmp/(?!off)|site-packages", archive.extractfile(member).read()), member.name


# The very same GAN graph differs by 1.5e-5 between TensorFlow's kernels, which vary with the processor.
@pytest.mark.parametrize(("model", "within"), [("codebook-run", 1e-5), ("recalibrated", 1e-5), ("gan-run", 1e-4)])
def test_predict_gives_the_old_scores_verdicts_and_maps(model, within, old):
    before, now = old / "predicted" / model, old / "now"
    shutil.copytree(before, now)  # so that it also writes into an old output folder
    (now / "predictions.csv").unlink()
    in_process.offnorm("predict", old / model, old / "data/test", "--maps", "--out", now)
    rows = [support.rows(folder / "predictions.csv") for folder in (before, now)]
    assert len(rows[0]) == 6
    for was, found in zip(*rows, strict=True):
        assert found["path"].endswith(was["path"]) and found["is_anomaly"] == was["is_anomaly"]
        for name in ("score", "p_value"):
            assert float(found[name]) == pytest.approx(float(was[name]), abs=within)
        np.testing.assert_allclose(np.load(now / found["map"]), np.load(before / was["map"]), atol=1e-3)


@pytest.mark.thorough
def test_evaluate_gives_the_old_figures(old):
    in_process.offnorm("evaluate", old / "codebook-run", old / "data", "--out", old / "now")
    before, now = (read_json(old / name / "metrics.json") for name in ("codebook-run", "now"))
    for name in ("image_auroc", "image_ap", "pixel_auroc", "recall", "normal_images"):
        assert now[name] == pytest.approx(before[name], abs=1e-3), name


@pytest.mark.thorough
def test_recalibrate_gives_the_old_thresholds_and_keeps_the_scores(old):
    rate = "threshold.false_alarm_rate=0.2"
    in_process.offnorm(
        "recalibrate", old / "codebook-run", old / "more/train/good", "--set", rate, "--out", old / "now"
    )
    model, before = offnorm.load(old / "now"), read_json(old / "recalibrated/model/assets.extra/offnorm.json")
    assert model.card.thresholds.image == pytest.approx(before["thresholds"]["image"], abs=1e-5)
    assert model.card.thresholds.pixel == pytest.approx(before["thresholds"]["pixel"], abs=1e-3)
    assert scores(old / "now", old) == pytest.approx(old_scores("codebook-run", old), abs=1e-5)
    # The cut is the 20th of 24 scores, since (24 + 1) * (1 - 0.2) = 20.
    assert sum(found.is_anomaly for found in model.predict(sorted(old.glob("more/train/good/*")))) == 4


def test_a_slide_result_opens_and_is_made_again_alike(old):
    folder = old / "slide-result/slide"
    before, tiles = read_json(folder / "slide.json"), column(folder / "tiles.csv", "score")
    before.pop("format_version")
    released.assert_kept(before, SlideResult.load(str(folder)).model_dump(mode="json"))
    in_process.offnorm("slide", old / "codebook-run", old / "slide.tiff", "--out", old / "slide-result")
    now = SlideResult.load(str(folder))
    assert (now.slide, now.tiles, now.regions) == (str(old / "slide.tiff"), before["tiles"], before["regions"])
    assert column(folder / "tiles.csv", "score") == pytest.approx(tiles, rel=1e-4)


@pytest.mark.thorough
def test_export_converts_an_old_model(old):
    in_process.offnorm("export", old / "codebook-run", "--check", old / "data/test", "--out", old / "now")
    agreement = read_json(old / "now/agreement.json")
    assert (agreement["images"], agreement["same_verdicts"], agreement["input_shape"]) == (6, 6, [1, 56, 56, 3])
    assert agreement["largest_score_difference"] < 0.01
    assert (old / "now/model.tflite").read_bytes()[4:8] == b"TFL3"


def test_info_and_prune(old):
    run = old / "codebook-run"
    said = in_process.offnorm("info", run)
    model_id = read_json(run / "model/assets.extra/offnorm.json")["id"]
    for words in (model_id, "works at 56 px", "image.size = 56", "pushed as version 1", "pushed as version 2"):
        assert words in said
    assert "No model has been released" in in_process.offnorm("info", old / "gan-stopped")

    in_process.offnorm("prune", run, "--keep", "1")
    assert [path.name for path in (run / "serving").iterdir()] == ["2"]
    assert len(list((run / "tfx/Exporter/model").iterdir())) == 1
    assert scores(run, old) == pytest.approx(old_scores("codebook-run", old), abs=1e-5)
    assert in_process.offnorm("info", run) == said

    in_process.offnorm("prune", old / "gan-stopped")
    assert list(old.glob("gan-stopped/checkpoints/*/step-000000008"))


@pytest.mark.thorough
def test_train_into_an_old_folder_adds_a_version_with_the_same_maps(once):
    """Its scores are not the same, since that release gave doubtful images a floor in the whole-image error."""
    run = released.trained_again(once, "codebook")
    assert [one.outcome for one in lineage.history(str(run))] == [f"pushed as version {n}" for n in (1, 2, 3)]
    assert offnorm.load(run).card.id == read_json(run / "serving/3/assets.extra/offnorm.json")["id"]
    paths = sorted(run.parent.glob("data/test/*/*"))
    new, earlier = (offnorm.load(model).predict(paths) for model in (run, run / "serving/2"))
    np.testing.assert_allclose([one.anomaly_map for one in new], [one.anomaly_map for one in earlier], atol=1e-3)


@pytest.mark.thorough
def test_the_stopped_gan_resumes_to_the_model_that_the_release_made_of_it(once):
    run = released.trained_again(once, "gan")
    assert "Resuming from step 8." in (run.parent / "output.txt").read_text()
    (training,) = (run / "checkpoints").iterdir()
    assert checkpoints.listed(str(training))[-1].marker.position.run_step == 18
    assert scores(run, run.parent) == pytest.approx(old_scores("gan-run", run.parent), abs=1e-2)
