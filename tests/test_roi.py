"""A region of interest confines every error, and switches off none."""

import json

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from skimage import data as photographs

import offnorm
from offnorm.base import files
from offnorm.base.errors import OffnormError
from offnorm.config import by_component, carried
from offnorm.export.onnx import onnx_export
from offnorm.images import confining, geometry, light
from offnorm.pipeline import load_config
from offnorm.reconstructors import checkpoint_key
from offnorm.runtime.model import card, onnx_model
from offnorm.runtime.model.frame import Frame, Roi
from offnorm.scoring.distribution import Fit
from tests import cloths, support

SIDE = 160
ROWS, COLUMNS = np.indices((SIDE, SIDE))
REGION = np.hypot(ROWS - 70, COLUMNS - 90) < 50
PART = np.hypot(ROWS - 70, COLUMNS - 90) < 40


def belt(seed, with_part=True):
    random = np.random.default_rng(seed)
    image = random.normal(70, 3, (SIDE, SIDE))
    top, left = random.integers(0, 512 - SIDE, 2)
    part = photographs.gravel()[top : top + SIDE, left : left + SIDE]
    return np.where(PART & with_part, part, image).astype(np.uint8)


def littered(image, seed):
    return np.where(REGION, image, support.noise(seed, SIDE, SIDE, 1))


@pytest.fixture(scope="module")
def confined(once):
    def build(folder):
        (folder / "data").mkdir(parents=True)
        for seed in range(20):
            Image.fromarray(belt(seed)).save(folder / "data" / f"{seed}.png")
        Image.fromarray(REGION).save(folder / "roi.png")
        settings = [support.NO_TOLERANCE, "tolerance.light=15%", "reconstructor.codebook.layout=true"]
        support.fit(folder / "data", folder, [*support.SMALL_SETTINGS, *settings, f"image.roi={folder}/roi.png"])

    return offnorm.load(once("confined", build))


@pytest.mark.usefixtures("graphs_kept")
def test_clutter_outside_the_region_moves_no_score_or_map_of_a_tiled_model(once):
    line = cloths.full_line(6)
    cluttered = line.good()
    before, after = cloths.full_model(once).predict([cluttered * line.inside, cluttered])
    assert after.score == before.score and np.array_equal(after.anomaly_map, before.anomaly_map)


@pytest.mark.thorough
def test_nothing_outside_the_region_moves_a_score_or_a_map(confined):
    clean = [belt(seed) for seed in range(100, 104)]
    dirty = [littered(image, seed) for seed, image in enumerate(clean)]
    for before, after in zip(confined.predict(clean), confined.predict(dirty), strict=True):
        assert after.score == before.score and np.array_equal(after.anomaly_map, before.anomaly_map)


@pytest.mark.thorough
def test_an_empty_belt_is_rejected_and_no_error_is_switched_off(confined):
    assert all(found.is_anomaly for found in confined.predict([belt(seed, False) for seed in range(3)]))
    assert Fit.load(files.join(confined.folder, card.PARTS)).rule.diffuse_weights == [1.0, 0.5]


@pytest.mark.thorough
def test_the_onnx_export_is_confined_too(confined, tmp_path):
    images = [belt(100), littered(belt(100), 0), belt(0, False)]
    for number, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / f"{number}.png")
    onnx_export.export(confined, [str(tmp_path / f"{number}.png") for number in range(3)], str(tmp_path / "onnx"))
    clean, dirty, empty = onnx_model.load(tmp_path / "onnx").predict(images)
    assert clean.score == dirty.score == pytest.approx(confined.predict(images[0])[0].score, abs=1e-2)
    assert empty.is_anomaly


@pytest.mark.parametrize("size", [(SIDE, SIDE), (400, 400), (90, 90)])
def test_the_lamp_is_measured_within_the_region(size):
    roi = Roi.of(REGION, (1.0, 1.0, 1.0))
    inside = np.random.default_rng(0).uniform(0.2, 0.4, (*size, 3)).astype(np.float32)
    levels = light.levels_of(confining.confine(tf.constant(inside), roi), roi)
    np.testing.assert_allclose(levels, np.tile(0.2 + 0.2 * light.SHARES, (3, 1)), atol=0.015)


def test_a_thin_region_of_a_large_image_does_not_vanish():
    mask, image = np.zeros((3000, 3000), bool), np.full((300, 300, 3), 0.3, np.float32)
    mask[:, 1500:1502] = True
    frame = Frame(tile=112, stride=14, flexible=True, area=112**2, typical=mask.shape)
    frame.roi = confining.fit(mask, [image], frame)
    assert frame.roi.mask.any(1).all() and frame.roi.fill == pytest.approx([0.3] * 3)
    assert np.ptp(geometry.fit(tf.ones([3000, 3000, 3]), frame)) > 0.1


def test_a_repainted_region_reruns_chooser_and_the_training(tmp_path):
    def fingerprints(mask):
        Image.fromarray(mask).save(tmp_path / "roi.png")
        config = load_config(None, None, [f"image.roi={tmp_path}/roi.png"])
        chosen = (by_component.TrainerSettings.of(config), by_component.TrainerSettings.for_choosing(config))
        return {checkpoint_key.fingerprint(settings, None) for settings in chosen}

    assert not fingerprints(REGION) & fingerprints(PART)


def test_a_pipeline_that_was_compiled_to_train_without_its_region_stops():
    assert carried.load(by_component.ErrorSettings, json.dumps({"roi": None})) == by_component.ErrorSettings()
    with pytest.raises(OffnormError, match="offnorm compile"):
        carried.load(by_component.ErrorSettings, json.dumps({"roi": "roi.png"}))
