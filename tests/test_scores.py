"""The default preset's score: its parts, their soft maximum, and the map that goes with it."""

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageDraw
from scipy import ndimage, spatial, special, stats

from offnorm.calibration import fitting
from offnorm.config.scoring import DistributionSettings
from offnorm.pipeline import load_config
from offnorm.reconstructors.codebook import layout
from offnorm.runtime.model.frame import Frame
from offnorm.scoring import distribution, scaling
from tests import support

FRAME = Frame(tile=9, stride=1, flexible=False, area=81, typical=(9, 9))
SOFT = {
    "combine": "soft_maximum",
    "per_position": False,
    "background": 0.6,
    "surround": 0,
    "top_share": 0.01,
    "diffuse_weight": 0.5,
}


@pytest.mark.parametrize("law", [stats.expon(3, 2), stats.gumbel_r(40, 5)])
def test_surprise_is_minus_the_log_of_the_share_of_higher_normal_values(law):
    centre, spread = scaling.in_surprise(law.rvs(20_000, random_state=0))
    shares = np.array([0.1, 0.01, 0.001])
    np.testing.assert_allclose((law.isf(shares) - centre) / spread, -np.log(shares), rtol=0.05)


def soft_fit(roi=None, **changed):
    random = np.random.default_rng(0)
    errors, diffuse = np.float32(random.gamma(4, size=(60, 9, 9, 1))), np.float32(random.gamma(2, size=(60, 2)))
    settings = DistributionSettings(**SOFT | changed, layout_weight=0.25)
    return errors, diffuse, fitting.fit([(errors, diffuse)], settings, "sum", FRAME, roi, ["whole", "layout"])


def test_the_score_is_the_soft_maximum_of_the_parts_surprises():
    errors, diffuse, fitted = soft_fit()
    standard = stats.zscore(errors.reshape(60, -1), None, ddof=1)
    parts = np.column_stack([standard.max(1) - 0.6 * np.median(standard, 1), diffuse]).T
    surprises = [(part - centre) / spread for part in parts for centre, spread in [scaling.in_surprise(part)]]
    expected = special.logsumexp(np.array([[1], [0.5], [0.25]]) * surprises, 0)
    low, middle, high = np.quantile(expected, [0.16, 0.5, 0.84])
    found = [fitted.score(fitted.distances(one), whole, FRAME) for one, whole in zip(errors, diffuse, strict=True)]
    np.testing.assert_allclose(found, (expected - middle) / ((high - low) / 2), atol=2e-3)


@pytest.mark.parametrize("whole", [0.0, 100.0])
def test_the_map_peaks_at_the_score_and_keeps_its_order(whole):
    errors, _, fitted = soft_fit()
    distances = fitted.distances(errors[0])
    score = fitted.score(distances, np.float32([whole, 0]), FRAME)
    values, plain = (
        fitted.anomaly_map(fitted.map_distances(errors[0]), score, FRAME).numpy(),
        fitted.map_at(fitted.map_distances(errors[0]), (256, 256)).numpy(),
    )
    assert values.max() == score and np.diff(values.ravel()[np.argsort(plain, None)]).min() > -1e-4
    assert np.median(values) < 0  # a whole-image error does not light up the whole map


def test_part_of_the_background_is_the_mean_nearby():
    errors, _, fitted = soft_fit(surround=0.25)
    busy = errors[0] + np.arange(2, 11, dtype=np.float32)[:, None]
    plain = ((busy - errors.mean()) / errors.std())[..., 0]
    background = 0.75 * np.median(plain) + 0.25 * ndimage.uniform_filter(plain, 7, mode="nearest")
    np.testing.assert_allclose(fitted.distances(busy), plain - 0.6 * background, atol=5e-3)


def test_the_background_is_that_of_the_region_of_interest():
    errors, _, fitted = soft_fit(roi=np.tile(np.arange(9) < 3, (9, 1)), surround=0.5)
    lit_outside = errors[0] + 50 * (np.arange(9) >= 3)[:, None].astype(np.float32)
    np.testing.assert_allclose(fitted.distances(lit_outside)[:, :3], fitted.distances(errors[0])[:, :3], atol=1e-5)


def test_the_layouts_map_is_the_mahalanobis_distance_at_each_position():
    random = np.random.default_rng(0)
    features = np.float32(random.normal(size=(41, 196, 5)) * random.uniform(1, 3, (196, 5)))
    fitted = layout.Layout(196, 5)
    fitted.fit(features[:40], np.arange(40) % 2 == np.arange(2)[:, None])
    for fold, known in ((None, features[:40]), (tf.constant(1, tf.int64), features[:40:2])):
        covariances = np.array([np.cov(known[:, at].T, ddof=0) for at in range(196)])
        shrunk = 0.8 * covariances + 0.2 * covariances.mean(0)
        distances = [
            spatial.distance.mahalanobis(features[40, at], known[:, at].mean(0), np.linalg.inv(shrunk[at]))
            for at in range(196)
        ]
        np.testing.assert_allclose(fitted(tf.constant(features[40:]), fold)[0], distances, 1e-3)


def test_an_image_is_outlined_just_when_it_is_flagged(model, data):
    """Spots from too faint to see up to plain, so that both verdicts occur, and scores near the threshold too."""
    images = []
    for shade, path in enumerate(sorted((data / "test/good").iterdir()) * 4):
        spot = Image.open(path).convert("RGB")
        ImageDraw.Draw(spot, "RGBA").ellipse([36, 36, 56, 56], (200, 30, 30, 11 * shade))
        images.append(np.asarray(spot))
    predictions = model.predict(images)
    assert {found.is_anomaly for found in predictions} == {True, False}
    assert all(found.is_anomaly == bool(found.regions) for found in predictions)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("preset", "settings"),
    [
        ("fast", ["image.size=98", "threshold.paint_defects=false"]),
        ("default", ["choose.sizes=[70, 98]"]),
    ],
)
def test_the_feature_presets_find_defects(preset, settings, data, tmp_path):
    """Only the sizes are made small. `default` makes every choice, and learns the layout."""
    model = support.fit(data, tmp_path, [*settings, "reconstructor.codebook={size: 1024, sample: 3000}"], preset)
    good, holed = (model.predict(sorted((data / "test" / kind).iterdir())) for kind in ("good", "painted_hole"))
    assert min(found.score for found in holed) > max(found.score for found in good)
    assert preset == "fast" or model.card.thresholds.sensitivity.width > 2
    weights = distribution.Fit.load(f"{tmp_path}/distribution").rule.diffuse_weights
    assert weights == ([1.0, 0.5] if preset == "default" else [1.0])  # gravel has no up or down


@pytest.mark.parametrize(
    ("settings", "share"),
    [
        ([], 0.004),
        (["version=1"], 0.004),
        (["split.threshold=0.1"], 0.1),
        (["reconstructor.codebook.folds=0"], 0.2),
        (["reconstructor.kind=user_code:MeanColour"], 0.2),
    ],
)
def test_the_calibration_split_is_small_only_under_cross_fitting(settings, share):
    config = load_config(None, None, settings)
    assert config.split.shares(config.reconstructor.cross_fits).threshold == share
