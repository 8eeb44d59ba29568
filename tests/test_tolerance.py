"""Undoing a changed lamp, the changed copies, and the watch on a stream."""

import numpy as np
import pytest
import skimage.data
import tensorflow as tf
from scipy import ndimage

from offnorm.images import changes, falloff, geometry, light
from offnorm.reconstructors.codebook import coreset
from offnorm.runtime.images import properties, reading
from offnorm.runtime.model import drift
from offnorm.runtime.model.card import Card
from offnorm.runtime.model.frame import Frame, Tolerance
from offnorm.runtime.model.thresholds import ThresholdRule, Thresholds

SCENE = np.float32(skimage.data.astronaut()[::8, ::8] / 255 * 0.7 + 0.1)
FRAME = Frame(tile=64, stride=1, flexible=False, area=64**2, typical=(64, 64))


def lamp_of(images, brightness=0.15, colour=0.05):
    return light.fit(np.stack([light.levels_of(image) for image in images]), brightness, colour)


def gain_of(image):
    return np.median(np.asarray(image) / SCENE, (0, 1))


@pytest.mark.parametrize("gain", [0.9, 1.1, (1.03, 1, 0.97), (0.88, 0.9, 0.92)])
def test_a_tolerated_change_of_the_lamp_is_undone(gain):
    np.testing.assert_allclose(light.undo(SCENE * np.float32(gain), lamp_of([SCENE] * 3)), SCENE, atol=1e-3)


def test_a_change_past_the_tolerance_stays_in_sight():
    assert gain_of(light.undo(SCENE * 0.5, lamp_of([SCENE] * 3))) == pytest.approx(0.5 / 0.85, abs=0.01)
    cast = np.float32([1.03, 1, 1 / 1.03])
    assert gain_of(light.undo(SCENE * cast * 0.9, lamp_of([SCENE] * 3, colour=0))) == pytest.approx(cast, abs=0.002)


def test_a_new_lamp_is_undone_once_it_is_the_centre():
    dim = SCENE * 0.7
    lamp = light.recentred(lamp_of([SCENE] * 3), np.asarray(light.levels_of(dim))[None])
    assert gain_of(light.undo(dim * 0.9, lamp)) == pytest.approx(1, abs=0.01)


def test_copies_move_no_further_than_is_tolerated():
    frame = FRAME.model_copy(update={"tolerance": Tolerance(move=0.1)})
    dot = np.zeros((64, 64, 3), np.float32)
    dot[30:34, 30:34] = 1
    copies = [changes.to_learn(tf.constant(dot), frame, tf.constant(number, tf.int64)) for number in range(12)]
    moves = np.array([ndimage.center_of_mass(copy.numpy()[..., 0]) for copy in copies]) - 31.5
    assert 4 < np.abs(moves).max() <= 6.4 and moves.min() < -3 < 3 < moves.max()
    assert np.array_equal(changes.to_calibrate(tf.constant(dot), FRAME, tf.constant(0, tf.int64)), dot)


def measured(image, random):
    noisy = np.uint8(np.clip(255 * image * random.normal(1, 0.01) + random.normal(0, 1, image.shape), 0, 255))
    picture = reading.from_array(noisy)
    return properties.measure(picture) | properties.position(picture)


def watch_of(reference):
    known = Thresholds(settings=ThresholdRule(), image=94, pixel=94, scores=list(range(99)))
    by_name = {name: [one[name] for one in reference] for name in reference[0]}
    card = Card(id="", offnorm_version="", kind="", frame=FRAME, thresholds=known, outputs=[], properties=by_name)
    return drift.DriftWatch(card)


PART = np.pad(SCENE, ((16, 16), (16, 16), (0, 0)), constant_values=0.5)


@pytest.mark.parametrize(
    ("changed", "word"),
    [
        (PART * 0.75, "darker"),
        (np.roll(PART, 3, 1), "further right"),
        (ndimage.gaussian_filter(PART, (1, 1, 0)), "more blurred"),
    ],
    ids=["light", "position", "focus"],
)
def test_a_stream_says_which_way_it_drifted_and_when_to_adapt(changed, word):
    random = np.random.default_rng(0)
    watch = watch_of([measured(PART, random) for _ in range(50)])

    def after(image, p_values):
        for p_value in p_values:
            watch.add(p_value, measured(image, random))
        return watch.drift

    assert after(PART, random.random(50)) is None
    unharmed = after(changed, random.random(20))
    assert word in unharmed.changes and not unharmed.adapt_is_due
    assert "offnorm adapt" in after(changed, [0.01] * 20).describe()
    assert after(PART, random.random(60)) is None


def test_a_steady_stream_warns_no_more_often_than_stated():
    random = np.random.default_rng(0)

    def drawn():
        return dict(zip(("warmth", "across"), random.normal(size=2).tolist(), strict=True))

    watch = watch_of([drawn() for _ in range(50)])
    assert not any(watch.add(random.random(), drawn()) for _ in range(drift.IMAGES_BETWEEN_FALSE_WARNINGS))


def test_how_much_of_a_black_and_white_image_is_black_says_nothing_about_the_lamp():
    ramp = np.tile(np.linspace(0, 1, 96, dtype=np.float32)[:, None], (96, 1, 3))
    boards = [np.clip((ramp - share) * 20, 0, 1) for share in np.linspace(0.05, 0.5, 20)]
    lamp = lamp_of(boards)
    for board in boards:
        np.testing.assert_allclose(light.undo(board, lamp), board, atol=0.02)
        np.testing.assert_allclose(light.undo(board * 0.9, lamp), board, atol=0.02)


@pytest.mark.parametrize(("images", "copies", "expected"), [(900, 900, 25), (900, 10, 10), (30, 900, 70)])
def test_copies_get_a_quarter_of_a_book_and_whatever_the_images_leave(images, copies, expected):
    random, is_copy = np.random.default_rng(0), np.arange(images + copies) >= images
    features = np.float32(random.normal(size=(len(is_copy), 8)) * (1 + 9 * is_copy[:, None]))
    (chosen,) = coreset.select(features, np.zeros(len(is_copy), int), np.ones_like(is_copy), 100, 0, random, is_copy)
    assert len(set(chosen)) == 100 and is_copy[chosen].sum() == expected


def evening(images):
    frame = FRAME.model_copy()
    frame.falloff = falloff.fit(np.stack([falloff.levels_of(image) for image in images]), 0.15)
    frame.light = lamp_of(images)
    return lambda image: geometry.recolour(tf.constant(image, tf.float32), frame).numpy()


DOWN, ACROSS = np.indices((64, 64, 1))[:2] / 63
CORNERS = 2 * (DOWN - 0.5) ** 2 + 2 * (ACROSS - 0.5) ** 2


@pytest.mark.parametrize(
    "shade", [ACROSS, 1 - DOWN, (ACROSS + DOWN) / 2, CORNERS], ids=["right", "top", "slant", "rim"]
)
def test_light_that_falls_off_is_evened_out(shade):
    np.testing.assert_allclose(evening([SCENE] * 3)(SCENE * (1 - 0.15 * shade)), SCENE, rtol=0.02)


def test_a_steeper_falloff_stays_in_sight_and_a_stain_is_not_taken_for_one():
    evened, stained = evening([SCENE] * 3), SCENE.copy()
    gains = np.median(evened(SCENE * np.exp(-0.5 * ACROSS)) / SCENE, (0, 2))
    assert np.log(gains[0] / gains[-1]) == pytest.approx(0.5 + falloff.ROOM * np.log(0.85), abs=0.02)
    stained[:24, :24] *= 0.6
    gains = (evened(stained) / stained)[..., 0]
    assert np.ptp(gains) < 0.02


def test_a_white_background_is_white_again_wherever_the_part_lies():
    boards = [np.float32(np.random.default_rng(seed).random((16, 16, 1)) > 0.4) for seed in range(12)]
    *known, new = (np.kron(0.2 + 0.8 * board, np.ones((4, 4, 3), np.float32)) for board in boards)
    evened = evening(known)(np.round(255 * new * (1 - 0.15 * ACROSS)) / 255)
    assert (evened[new == 1] == 1).all() and evened[new < 1] == pytest.approx(0.2, abs=0.01)
