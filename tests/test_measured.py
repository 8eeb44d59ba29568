"""Heights and temperatures keep their meaning, and photographs keep their tolerance of light."""

import numpy as np
import pytest
import skimage.data
import tensorflow as tf
import tifffile

from offnorm.base.errors import OffnormError
from offnorm.config.by_component import TrainerSettings
from offnorm.data import painting
from offnorm.export.onnx import onnx_export
from offnorm.images import decoding
from offnorm.pipeline import load_config
from offnorm.reconstructors import training
from offnorm.runtime.images import measured, reading
from offnorm.runtime.images.levels import Levels
from offnorm.runtime.model import intake, onnx_model
from tests import cloths, red_model, support

SIDE = 64
ROWS, COLUMNS = np.indices((SIDE, SIDE)) / SIDE - 0.5
RADIUS = np.hypot(ROWS, COLUMNS)


def dome(seed, missing=np.nan):
    """592 to 600 mm, with 2% of the pixels missing."""
    random = np.random.default_rng(seed)
    depth = 599.7 - 7.4 * np.exp(-(RADIUS**2) / 0.1) + random.normal(0, 0.2) * ROWS + random.normal(0, 0.04, ROWS.shape)
    return np.where(random.random(ROWS.shape) < 0.02, missing, depth).astype(np.float32)


def celsius(seed):
    return np.float32(22 + 10 * np.exp(-(RADIUS**2) / 0.05) + np.random.default_rng(seed).normal(0, 0.05, ROWS.shape))


def kelvin(degrees):
    return np.uint16(100 * (degrees + 273.15))


def gravel(seed):
    return skimage.data.gravel()[8 * seed : 8 * seed + SIDE, :SIDE].astype(np.float32)


def dead_pixels(pixels):
    return np.where(RADIUS < 0.02, 0, pixels)


# How a scene is stored, and its values that mean "missing".
MEASURED = {
    "kelvin": (lambda seed: kelvin(celsius(seed)), []),
    "rough kelvin": (lambda seed: kelvin(22 + gravel(seed) / 25), []),
    "hot kelvin": (lambda seed: kelvin(9 * celsius(seed) - 180), []),
    "celsius": (celsius, []),
    "frost": (lambda seed: celsius(seed) - 40, []),
    "zero": (lambda seed: dome(seed, 0), [0]),
    "nan": (dome, [0]),
    "largest float": (lambda seed: dome(seed, -3.4e38), [0]),
    "metres": (lambda seed: dome(seed, 0) / 1000, [0]),
    "about zero": (lambda seed: np.nan_to_num(dome(seed) - 596), [0]),
    "negative": (lambda seed: np.nan_to_num(-dome(seed), nan=-9999), [-9999, 0]),
    "whole mm": (lambda seed: dome(seed, 65535).round().astype(np.uint16), [0, 65535]),
    "far belt": (lambda seed: np.uint16(np.where(RADIUS < 0.4, dome(seed, 0), 1500 + 9 * ROWS)), [0]),
    "signed": (lambda seed: np.int16(np.nan_to_num(100 * (dome(seed) - 590), nan=-32768)), [-32768, 0]),
}
PHOTOGRAPHS = {
    "12 bits": lambda seed: np.uint16(16 * gravel(seed)),
    "16 bits": lambda seed: np.uint16(257 * gravel(seed)),
    "low contrast": lambda seed: np.uint16(2500 + 3 * gravel(seed)),
    "dead pixels": lambda seed: np.uint16(dead_pixels(1500 + 8 * gravel(seed))),
    "black and white": lambda seed: np.uint16(65535 * (gravel(seed) > 128)),
    "smooth": lambda seed: np.random.default_rng(seed).poisson(3000 * np.exp(-4 * RADIUS**2)).astype(np.uint16),
    "floats": lambda seed: gravel(seed) / 255,
}


def surveys(scene):
    return [reading.from_array(scene(seed)).survey() for seed in range(6)]


def seen(values, scale):
    return decoding.decode(tf.constant(reading.from_array(values).encoded()), Levels(scale=scale)).numpy()


@pytest.mark.parametrize("name", MEASURED)
def test_measurements_are_known_and_fill_the_greys(name):
    scene, fills = MEASURED[name]
    scale = measured.Scale.of(surveys(scene))
    assert measured.are_measured(surveys(scene)) and scale.fills == fills
    picture = reading.from_array(scene(9))
    values = picture.pixels[..., 0]
    on_part = ~(np.isnan(values) | np.isin(values, fills)) & (RADIUS < 0.39)
    shades = 0.1 + 0.8 * np.interp(values[on_part], scale.values, scale.shades)
    np.testing.assert_allclose(seen(scene(9), scale)[on_part], np.stack([shades] * 3, 1), atol=2e-4)
    assert np.ptp(shades) > 0.15 and np.ptp(np.asarray(picture.preview(SIDE))[on_part]) > 50


@pytest.mark.parametrize("name", PHOTOGRAPHS)
def test_photographs_are_not_taken_for_measurements(name):
    assert not measured.are_measured(surveys(PHOTOGRAPHS[name]))


def test_a_painted_defect_is_a_real_difference_of_the_stated_size():
    scale, flat = measured.Scale.of(surveys(celsius)), np.full((SIDE, SIDE), 27, np.float32)
    painted = painting.paint(seen(flat, scale), "spot", 12, np.random.default_rng(0))
    row, column = np.unravel_index(np.abs(painted - seen(flat, scale))[..., 0].argmax(), flat.shape)
    moved = [seen(flat + sign * scale.difference(painting.CONTRAST), scale)[0, 0] for sign in (1, -1)]
    assert any(np.allclose(painted[row, column], colour, atol=1e-4) for colour in moved)


def test_a_hole_shows_unless_it_is_as_small_as_good_images_have_them():
    values = np.full((SIDE, SIDE), 596, np.float32)
    values[5, 5], values[20:40, 20:40] = np.nan, 0
    image = seen(values, measured.Scale.of(surveys(dome)))
    np.testing.assert_allclose(image[[5, 30], [5, 30]], [image[50, 50], measured.MISSING], atol=1e-5)
    whole = measured.Scale.of(surveys(lambda seed: np.nan_to_num(dome(seed), nan=596)))
    np.testing.assert_allclose(seen(values, whole)[5, 5], measured.MISSING, atol=1e-5)


def write(folder, scene, count):
    folder.mkdir(parents=True)
    for seed in range(count):
        tifffile.imwrite(folder / f"{seed}.tif", scene(seed))
    return folder


@pytest.mark.parametrize(
    ("scene", "settings", "forgives_light"),
    [
        (PHOTOGRAPHS["12 bits"], [], True),
        (PHOTOGRAPHS["12 bits"], ["data.measured=true"], False),
        (MEASURED["kelvin"][0], [], False),
        (MEASURED["kelvin"][0], ["data.measured=false"], True),
    ],
)
def test_only_photographs_are_forgiven_a_change_of_light(scene, settings, forgives_light, tmp_path):
    examples = support.prepare(write(tmp_path / "data", scene, 8), tmp_path, settings)[0].examples
    trainer = TrainerSettings.of(load_config(None, None, settings))
    frame = training.fit_frame(examples, trainer, training.reconstructor_class("codebook"))
    assert (frame.light is not None) == forgives_light


def test_nan_does_not_pass_a_model_of_photographs(tmp_path):
    (found,) = onnx_model.load(red_model.write(tmp_path)).predict(dome(0))
    assert found.is_anomaly and "NaN" in found.error


def dented(values):
    return np.where(np.isin(values, 0), 0, values + (np.hypot(ROWS - 0.15, COLUMNS) < 0.07)).astype(np.float32)


def with_hole(values):
    return np.where(RADIUS < 0.15, np.nan, values)


CASES = {
    "heights": (
        lambda seed: dome(seed, 0),
        [dome(100 + seed) for seed in range(5)],
        [
            dented(dome(50, 0)),
            dented(dome(51)),
            with_hole(dome(52, 0)),
            dome(53) + 5,
            dome(54) / 1000,
            dome(55) * np.nan,
        ],
    ),
    "kelvin": (
        lambda seed: kelvin(celsius(seed)),
        [np.float32(kelvin(celsius(100 + seed))) for seed in range(5)],
        [kelvin(celsius(50) + 40), kelvin(celsius(51) + 4 * (np.hypot(ROWS - 0.3, COLUMNS) < 0.04))],
    ),
}


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        pytest.param("heights", cloths.PYRAMID, id="heights-pyramid"),
        pytest.param("heights", support.SMALL_SETTINGS, id="heights", marks=pytest.mark.thorough),
        pytest.param("kelvin", support.SMALL_SETTINGS, id="kelvin", marks=pytest.mark.thorough),
    ],
)
def test_both_runtimes_find_what_is_wrong_with_measurements(name, settings, tmp_path):
    scene, good_in_another_form, bad = CASES[name]
    saved = support.fit(write(tmp_path / "data", scene, 24), tmp_path, settings)
    onnx_export.export(saved, [str(tmp_path / "data/0.tif")], str(tmp_path / "onnx"))
    images = [*good_in_another_form, *bad, np.zeros((SIDE, SIDE), np.uint8)]
    expected, found = (model.predict(images) for model in (saved, onnx_model.load(tmp_path / "onnx")))
    assert [one.score for one in found] == pytest.approx([one.score for one in expected], rel=1e-3, abs=0.05)
    for results in (expected, found):
        good, wrong = results[:5], results[5:-1]
        assert sum(one.is_anomaly for one in good) <= 1 and not any(one.error for one in good + wrong)
        assert all(one.is_anomaly for one in wrong)
        assert results[-1].is_anomaly and results[-1].error == intake.NOT_MEASURED


def test_a_picture_among_measurements_stops_the_training(tmp_path):
    support.write_images(write(tmp_path / "data", dome, 8), ["preview.png"])
    with pytest.raises(OffnormError, match=r"preview\.png cannot be.*data\.measured=false"):
        support.prepare(tmp_path / "data", tmp_path)
