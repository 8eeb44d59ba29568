import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from scipy import spatial

from offnorm import OffnormError
from offnorm.backbones import weights
from offnorm.backbones.dinov2 import Dinov2
from offnorm.config.reconstructors import BackboneSettings, CodebookSettings
from offnorm.engine import logs
from offnorm.reconstructors import coreset, decoder, mixing, screening
from tests import support


def test_dinov2_gives_the_features_of_the_transformers_model():
    """The fixture holds every eighth channel of Dinov2Model's hidden states for a 56 x 84 image."""
    fixture = np.load(support.ROOT / "tests/fixtures/dinov2_small.npz")
    outputs = Dinov2(weights.read(BackboneSettings(), 12), 12)(tf.constant(fixture["image"][None]), (1, 6, 12))
    for block, output in zip((1, 6, 12), outputs, strict=True):
        np.testing.assert_allclose(
            output[0, ..., ::8], fixture[f"block{block}"], atol=2e-3 * fixture[f"block{block}"].std()
        )


def test_weights_from_a_folder(tmp_path):
    settings = BackboneSettings(weights=str(tmp_path))
    with pytest.raises(OffnormError, match="does not exist"):
        weights.read(settings, 1)
    (tmp_path / weights.FILE).symlink_to(weights.locate(BackboneSettings()))
    assert "embeddings.cls_token" in weights.read(settings, 12)
    with pytest.raises(OffnormError, match="13 blocks"):
        weights.read(settings, 13)


def test_the_residual_is_that_of_the_best_affine_mix_of_the_nearest_entries():
    random = np.random.default_rng(0)
    entries, queries = np.float32(random.normal(size=(2048, 12))), np.float32(random.normal(size=(20, 12)))
    found = mixing.nearest(queries, tf.constant(entries), -(entries**2).sum(1) / 2, 5).numpy()
    np.testing.assert_array_equal(found, spatial.KDTree(entries).query(queries, 5)[1])
    expected = [
        np.linalg.lstsq((near[1:] - near[0]).T, query - near[0], rcond=None)[1][0] ** 0.5
        for query, near in zip(queries, entries[found], strict=True)
    ]
    np.testing.assert_allclose(mixing.residual_length(queries, tf.constant(entries[found]), 1e-6), expected, rtol=1e-3)


def test_codebooks_cover_rare_features_and_leave_out_their_fold():
    random = np.random.default_rng(0)
    features = np.float32(random.normal(size=(20_000, 8)))
    features[:300] += 30
    fold_of, allowed = np.arange(20_000) % 3, np.arange(20_000) % 10 > 0
    full, *folds = coreset.select(features, fold_of, allowed, 256, 3, random)
    assert len(set(full)) == 256 and allowed[full].all() and (full < 300).sum() > 10
    for fold, rows in enumerate(folds):
        assert len(set(rows)) == 256 and allowed[rows].all() and fold not in fold_of[rows]


def test_screening_finds_a_repeated_defect():
    random = np.random.default_rng(0)
    sample = np.float16(random.normal(size=(100, 200, 16)))
    sample[[3, 14, 25, 36], 0] += np.float16(6)
    assert set(screening.suspects([sample], [], np.arange(100), CodebookSettings(screen=0.04), random)) == {
        3,
        14,
        25,
        36,
    }


def test_easy_positions_get_a_tenth_of_the_gradient():
    values = tf.ones([1, 10, 1, 1])
    with tf.GradientTape() as tape:
        tape.watch(values)
        damped = decoder.damp_easy(values, tf.range(10.0)[None, :, None], tf.constant(0.8))
    np.testing.assert_allclose(damped, values)
    np.testing.assert_allclose(tape.gradient(damped, values)[0, :, 0, 0], [0.1] * 8 + [1] * 2)


def test_the_decoder_learns_and_finds_defects(data, tmp_path):
    settings = ["image.size=70", "reconstructor.backbone.name=facebook/dinov2-small"]
    settings.append("reconstructor.decoder={groups: [[1], [2]], depth: 2, steps: 40, batch_size: 4}")
    model = support.fit(data, tmp_path, settings, "decoder")
    losses = [
        record["decoder/cosine"] for record in logs.read_log(f"{tmp_path}/reconstructor") if "decoder/cosine" in record
    ]
    assert losses[-1] < losses[0] / 2
    good, holed = (
        [found.score for found in model.predict((data / "test" / kind).iterdir())] for kind in ("good", "painted_hole")
    )
    assert min(holed) > max(good)


def test_tiling_finds_a_hairline_on_a_seam_but_not_outside_the_region(tmp_path):
    def plate(seed):
        return np.random.default_rng(seed).normal(150, 4, (300, 400)).astype(np.uint8)

    (tmp_path / "data").mkdir()
    for seed in range(6):
        Image.fromarray(plate(seed)).save(tmp_path / "data" / f"{seed}.png")
    Image.fromarray(np.tile(np.arange(200) < 150, (150, 1))).save(tmp_path / "roi.png")
    settings = [*support.SMALL_SETTINGS, "image.tiling=true", "image.reduction=2", f"image.roi={tmp_path}/roi.png"]
    model = support.fit(tmp_path / "data", tmp_path, settings)
    inside, outside = plate(9), plate(9)
    inside[100:170, 160] = outside[100:170, 385] = 60
    cracked, elsewhere = model.predict([inside, outside])
    region = cracked.regions[0]
    assert cracked.is_anomaly and region.x < 160 < region.x + region.width
    assert elsewhere.score < cracked.score / 3 and all(found.x < 300 for found in elsewhere.regions)
