"""Trained models on fresh good images: as they were trained, changed, adapted, and of several products."""

import shutil

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage, stats
from skimage import data as photographs
from sklearn.metrics import roc_auc_score

import offnorm
from offnorm.calibration import passes
from offnorm.config.scoring import ThresholdSettings
from offnorm.data import synthetic
from offnorm.export.saved_model.parts import Parts
from offnorm.pipeline import lineage
from offnorm.runtime.datasets.entries import Entry
from offnorm.updating import adapting, novelty, recalibrating
from tests import in_process, released, support
from tests.cloths import PYRAMID

PRODUCTS = {"plain": (0, 4), "ribbed": (40, 12)}  # the depth of each one's ribs, and its noise


def flagged(predictions):
    return sum(found.is_anomaly for found in predictions)


@pytest.fixture(scope="module")
def fresh(once):
    folder = once("fresh", lambda folder: synthetic.write_set(str(folder), train=80, test=4, side=96, seed=1))
    parts = ("train/good/*", "test/painted_stain/*")
    return [[np.asarray(Image.open(path)) for path in sorted(folder.glob(part))] for part in parts]


def p_values_if_the_rate_holds(model, good, bad):
    """On fresh good images, whose scores another lamp must not move."""
    calibration = model.card.thresholds
    # The count that this many calibration images exceed by chance once in a hundred.
    most = stats.betabinom(len(good), calibration.independent + 1 - calibration.rank, calibration.rank).isf(0.01)
    usual = model.predict(good)
    assert flagged(usual) <= most and flagged(model.predict(bad)) == len(bad)
    relit, scores = [image * (0.92, 0.9, 0.88) for image in good[:10]], [found.score for found in usual[:10]]
    exact = model.predict(np.uint16(257 * image + 0.5) for image in relit)
    assert [found.score for found in exact] == pytest.approx(scores, abs=0.1)
    rounded = model.predict(np.uint8(image + 0.5) for image in relit)  # which adds noise that no gain undoes
    assert np.mean(np.abs(np.subtract([found.score for found in rounded], scores))) < 0.25
    return [found.p_value for found in usual]


def test_the_rate_holds_on_fresh_normals_and_under_another_lamp(model, fresh):
    good, bad = fresh
    assert np.mean(p_values_if_the_rate_holds(model, good[:40], bad)) > 0.3


@pytest.mark.thorough
def test_a_small_models_p_values_are_neither_too_low_nor_too_high(fresh, tmp_path):
    """With only 30 training images they are too high, since a fold's book then lacks much of what the full one has."""
    synthetic.write_set(f"{tmp_path}/data", train=80, test=2, side=96)
    model = support.fit(tmp_path / "data", tmp_path, support.SMALL_SETTINGS)
    assert 0.3 < np.mean(p_values_if_the_rate_holds(model, *fresh)) < 0.7


@pytest.mark.thorough
def test_adapting_needs_only_the_model_and_twenty_images(run, model, fresh, tmp_path):
    good, bad = ([np.uint8(ndimage.gaussian_filter(0.6 * image, (1, 1, 0))) for image in part] for part in fresh)
    for number, image in enumerate(good[:20]):
        (tmp_path / "new").mkdir(exist_ok=True)
        Image.fromarray(image).save(tmp_path / f"new/{number}.png")
    alone = shutil.copytree(run / "model", tmp_path / "old")
    assert "about 5%" in in_process.offnorm("adapt", alone, tmp_path / "new", "--out", tmp_path / "out")
    adapted = offnorm.load(tmp_path / "out")
    assert flagged(model.predict(good[20:30])) >= 9
    found = adapted.predict([*good[20:50], *bad])
    assert flagged(found[:30]) <= 5
    assert roc_auc_score([0] * 30 + [1] * len(bad), [one.score for one in found]) > 0.9


@pytest.mark.thorough
def test_a_pipeline_releases_the_model_that_it_has_adapted_and_taught(tmp_path):
    def write(name, seeds, gain, is_spotted=False):
        (tmp_path / name).mkdir(parents=True)
        for seed in seeds:
            image = np.uint8(gain * cloth(*PRODUCTS["ribbed"], np.random.default_rng(seed)))
            image[20:30, 20:30] *= not is_spotted
            Image.fromarray(image).save(tmp_path / name / f"{seed}.png")

    write("data/train/good", range(30), 1)
    write("dim", range(30, 60), 0.5)
    write("data/test/good", range(60, 70), 0.5)
    write("data/test/spot", range(70, 75), 0.5, is_spotted=True)
    write("verdicts/good", range(75, 78), 0.5)
    write("verdicts/bad", range(78, 80), 0.5, is_spotted=True)
    settings = [*PYRAMID, f"pipeline.adapt_to={tmp_path / 'dim'}", "evaluation.max_false_alarm_rate=0.3"]
    settings.append(f"pipeline.learn_from={tmp_path / 'verdicts'}")
    in_process.offnorm("train", tmp_path / "data", "--out", tmp_path / "run", *support.as_flags(settings))
    info = in_process.offnorm("info", tmp_path / "run")
    assert f"Adapted to  {tmp_path / 'dim'}" in info and f"Verdicts    {tmp_path / 'verdicts'}" in info
    served = offnorm.load(tmp_path / "run/serving")
    assert served.card.id == lineage.history(str(tmp_path / "run"))[0].output("Learner", "learned", "model_id")
    unadapted = offnorm.load(next(tmp_path.glob("run/tfx/Exporter/**/saved_model.pb")).parent)
    good, bad = (sorted(tmp_path.glob(f"data/test/{kind}/*")) for kind in ("good", "spot"))
    assert flagged(unadapted.predict(good)) == 10
    assert flagged(served.predict(good)) <= 3 and flagged(served.predict(bad)) == 5


def test_a_models_own_images_neither_recalibrate_nor_adapt_it(model, data, tmp_path):
    paths = sorted(map(str, data.glob("train/good/*")))
    with pytest.raises(offnorm.OffnormError, match="was trained on 30 others"):
        recalibrating.recalibrate(model, paths, ThresholdSettings(), str(tmp_path))
    with pytest.raises(offnorm.OffnormError, match="was trained on 30 others"):
        adapting.adapt(model.folder, [Entry(path, path) for path in paths], ThresholdSettings(), str(tmp_path))


def test_a_released_model_is_told_to_retrain(tmp_path):
    released.unpack(tmp_path)
    with pytest.raises(offnorm.OffnormError, match="Train it again with this release"):
        adapting.adapt(str(tmp_path / "gan-run"), [], ThresholdSettings(), str(tmp_path / "out"))


def cloth(ribs, noise, random, axis=0):
    pattern = np.tile(ribs * np.sin(np.arange(48) * np.pi / 3), (48, 1)).swapaxes(0, axis)
    return np.uint8(128 + pattern + random.normal(0, noise, (48, 48)).clip(-60, 60))


@pytest.mark.thorough
def test_each_product_is_recognised_and_has_its_own_threshold(tmp_path):
    random = np.random.default_rng(0)
    (tmp_path / "data").mkdir()
    for name, look in PRODUCTS.items():
        for number in range(40):
            Image.fromarray(cloth(*look, random)).save(tmp_path / f"data/{name}_{number}.png")
    model = support.fit(tmp_path / "data", tmp_path, [*PYRAMID, "data.product_pattern=^([a-z]+)_", "split.holdout=0"])
    calibration = model.card.thresholds
    assert calibration.of("plain").image < calibration.of("ribbed").image
    for name, look in PRODUCTS.items():
        found = model.predict(cloth(*look, random) for _ in range(100))
        assert sum(one.product == name for one in found) >= 97 and flagged(found) <= 15
        assert 0.35 < np.mean([one.p_value for one in found]) < 0.75
        assert found[0].p_value == pytest.approx(calibration.of(name).p_value(found[0].score))
    (stranger,) = model.predict(cloth(40, 12, random, axis=1))
    assert stranger.product == "" and stranger.is_anomaly


def test_another_scene_is_foreign_to_the_default_model_and_a_blur_is_not(model, fresh):
    parts = Parts.of(model)
    reconstructing, good = passes.Reconstructing(parts.trained), np.float32(fresh[0][0]) / 255
    scenes = ndimage.gaussian_filter(0.7 * good, (0.7, 0.7, 0)), np.float32(photographs.astronaut()[::5, ::5]) / 255
    found = [reconstructing.errors_of(scene, None) for scene in scenes]
    assert [novelty.is_foreign(one, parts.distribution, parts.trained) for one in found] == [False, True]
