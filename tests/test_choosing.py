"""What the pipeline chooses from good images, and the painted defects that it chooses by."""

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from offnorm import OffnormError
from offnorm.calibration import sensitivity
from offnorm.calibration.passes import Case
from offnorm.choosing import chooser, scales
from offnorm.config.by_component import TrainerSettings
from offnorm.config.choosing import ChooseSettings
from offnorm.data import painting
from offnorm.images import poses
from offnorm.pipeline import load_config
from offnorm.reconstructors.choices import Choices, Scale, Trial
from offnorm.runtime.model.frame import Frame
from tests import support

PYRAMID = [
    "reconstructor.backbone.kind=user_code:ColourPyramid",
    "reconstructor.codebook={views: [{blocks: [1]}], diffuse: [{blocks: [2]}], size: 512, layout: false}",
]


def trainer_settings(*settings):
    return TrainerSettings.of(load_config(None, None, settings))


def test_the_poses_are_the_eight_of_a_square():
    picture = np.arange(6.0).reshape(2, 3)
    expected = {
        "upright": picture,
        "mirror": np.fliplr(picture),
        "flip": np.flipud(picture),
        "left": np.rot90(picture),
        "half": np.rot90(picture, 2),
        "right": np.rot90(picture, -1),
        "diagonal": picture.T,
        "antidiagonal": np.rot90(picture, 2).T,
    }
    for name in poses.POSES:
        np.testing.assert_array_equal(
            poses.posed(tf.constant(picture[None, ..., None]), name)[0, ..., 0], expected[name]
        )


@pytest.mark.parametrize("kind", painting.KINDS)
def test_a_painted_defect_has_its_area_and_lies_on_the_part(kind):
    image = np.full((200, 300, 3), 0.5, np.float32)
    image[120:180, 200:260] = np.random.default_rng(0).random((60, 60, 1))
    for seed in range(10):
        changed = np.abs(painting.paint(image, kind, 10, np.random.default_rng(seed)) - image).max(-1) > 0.05
        rows, columns = np.nonzero(changed)
        assert 50 < changed.sum() < 140 and 112 < rows.mean() < 188 and 192 < columns.mean() < 268


def test_a_painted_defect_keeps_to_the_region_and_fits_any_image():
    image, random = np.float32(support.noise(0, 100, 100) / 255), np.random.default_rng(0)
    left_quarter = np.tile(np.arange(20) < 5, (20, 1))
    for _ in range(10):
        assert np.nonzero(painting.paint(image, "spot", 6, random, left_quarter) != image)[1].max() < 32
    for kind in painting.KINDS:
        assert (painting.paint(np.zeros((3, 5, 3), np.float32), kind, 40, random) > 0).any()


@pytest.mark.parametrize(("least_area", "width", "found"), [(0, 2, True), (150, 16, True), (10**6, 64, False)])
def test_the_smallest_defect_is_that_of_a_detector_of_known_reach(least_area, width, found):
    """A disc of 11 px has an area of 95, and one of 16 px 201."""
    plain = np.full((260, 260, 3), 0.5, np.float32)

    def is_flagged(image, _):
        return np.abs(image - plain)[..., 0].sum() / painting.CONTRAST > least_area

    frame = Frame(tile=28, stride=14, flexible=True, area=28**2, typical=(260, 260))
    measured = sensitivity.measure([Case(None)], lambda _: plain, is_flagged, frame)
    assert (measured.width, measured.found) == (width, found)


@pytest.mark.parametrize(
    ("typical", "settings", "expected"),
    [
        ((150, 150), [], ["224 px"]),
        ((256, 256), [], ["224 px", "280 px"]),
        ((900, 900), ["choose.sizes=[200, 100]"], ["98 px", "196 px"]),
        ((900, 900), [], ["224 px", "280 px", "336 px"]),
        ((2000, 2000), [], ["tiles of 224 px, shrunk 2.5 times"]),
        ((2000, 2000), ["image.tiling=false"], ["224 px", "280 px", "336 px"]),
        (
            (700, 700),
            ["choose={sizes: [336], smallest_defect: 3}"],
            ["336 px", "tiles of 336 px, shrunk 1.4 times", "tiles of 336 px"],
        ),
    ],
)
def test_the_scales_on_offer(typical, settings, expected):
    assert [scale.describe() for scale in scales.candidates(trainer_settings(*settings), typical, 14)] == expected


@pytest.mark.parametrize(
    ("found", "budget", "size", "tried", "why"),
    [
        ((18, 20, 20), None, 1, 1, "cheapest at which"),
        ((17, 19, 20), None, 2, 2, "cheapest at which"),
        ((3, 9, 20), None, 3, 2, "finest"),
        ((3, 9, 20), 2.5, 2, 3, "over 2.5 s"),
        ((3, 9, 20), 0.5, 1, 1, "slower than"),
    ],
)
def test_the_cheapest_scale_that_suffices_within_the_budget(found, budget, size, tried, why):
    def run(scale):
        return Trial(scale=scale, found=found[scale.size - 1], painted=20, seconds=scale.size)

    scale, trials, reason = scales.pick(
        [Scale(size=size) for size in (1, 2, 3)], run, 5, ChooseSettings(seconds=budget, smallest_defect=5)
    )
    assert (scale.size, len(trials)) == (size, tried) and why in reason


@pytest.mark.parametrize(
    ("found", "rises", "size", "tried"),
    [
        ((18, 20, 20), (0.2, 0.3, 0.4), 1, [1]),
        ((6, 7, 7), (0.09, 0.1, 0.1), 1, [1, 3]),
        ((3, 5, 8), (0.1, 0.13, 0.14), 3, [1, 3]),
        ((1, 1, 1), (0.01, 0.01, 0.0), 3, [1, 3]),  # no scale sees them, so nothing speaks for a cheaper one
        ((6, 15, 20), (0.08, 0.22, 0.24), 2, [1, 2, 3]),
        ((6, 15, 20), (0.08, 0.15, 0.24), 3, [1, 2, 3]),
    ],
)
def test_more_pixels_are_taken_only_where_they_may_gain(found, rises, size, tried):
    def run(scale):
        return Trial(scale=scale, found=found[scale.size - 1], painted=20, seconds=1, rise=rises[scale.size - 1])

    scale, trials, _ = scales.pick([Scale(size=size) for size in (1, 2, 3)], run, 5, ChooseSettings())
    assert (scale.size, [trial.scale.size for trial in trials]) == (size, tried)


def examples_of(images, folder):
    (folder / "data").mkdir()
    for number, image in enumerate(images):
        Image.fromarray(np.uint8(image)).save(folder / "data" / f"{number}.png")
    return support.prepare(folder / "data", folder, ["split.holdout=0"])[0].examples


@pytest.mark.thorough
def test_a_smaller_defect_that_matters_gets_a_finer_scale(tmp_path):
    coarse = np.random.default_rng(0).normal(128, 6, (24, 24, 24))
    examples = examples_of(coarse.repeat(8, 1).repeat(8, 2), tmp_path)

    def choose(width):
        wishes = f"choose={{sizes: [24, 48], smallest_defect: {width}}}"
        return chooser.choose(examples, trainer_settings(*PYRAMID, wishes, "reconstructor.codebook.poses=[]"))

    large, small = choose(40), choose(2)
    assert large.scale == Scale(size=24) and large.trials[0].found >= 18 and "40 px wide" in large.reasons[0]
    assert small.scale.reduction is not None and small.trials[0].found < 18
    applied = small.applied_to(trainer_settings()).image
    assert (applied.size, applied.tiling, applied.reduction) == (48, True, small.scale.reduction)


@pytest.mark.parametrize(
    ("pattern", "expected", "weight"),
    [(0, set(poses.POSES[1:]), 1.0), (np.tile([-40, 40, 0, 0, 40, -40], 8), {"mirror", "flip", "half"}, 0.35)],
    ids=["noise", "stripes"],
)
def test_only_the_poses_that_the_good_images_share_are_normal(pattern, expected, weight, tmp_path):
    examples = examples_of(np.random.default_rng(0).normal(128, 8, (24, 48, 48)) + pattern, tmp_path)
    choices = chooser.choose(examples, trainer_settings(*PYRAMID, "image.size=48"))
    assert (set(choices.poses), choices.diffuse_weight, choices.scale) == (expected, weight, None)


def test_a_setting_overrides_its_choice():
    choices = Choices(scale=Scale(size=280), poses=["half"])
    own = trainer_settings("image.size=112", "reconstructor.codebook.poses=[Flip]")
    assert choices.applied_to(own) == own and not own.leaves_choices
    applied = choices.applied_to(trainer_settings())
    assert (applied.image.size, applied.reconstructor.codebook.poses) == (280, ("half",))
    with pytest.raises(OffnormError, match=r"image\.size: auto"):
        trainer_settings("image.size=112", "choose.smallest_defect=4")


def test_only_what_can_change_a_choice_reruns_the_chooser():
    def seen(*settings):
        return TrainerSettings.for_choosing(load_config(None, None, settings))

    assert seen() == seen("threshold.false_alarm_rate=1%", "reconstructor.codebook.size=64", "checks.on_anomaly=stop")
    assert seen() != seen("choose.smallest_defect=5")
