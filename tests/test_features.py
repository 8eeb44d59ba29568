import functools

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from scipy import spatial

from offnorm.config.by_component import TrainerSettings
from offnorm.engine import logs
from offnorm.pipeline import load_config
from offnorm.reconstructors import decoder, stored, training
from offnorm.reconstructors.codebook import coreset, mixing, relative
from offnorm.reconstructors.codebook.books import Book
from offnorm.reconstructors.codebook.local import LocalError
from tests import codebooks, support


def test_the_residual_is_that_of_the_best_affine_mix_of_the_nearest_entries():
    random = np.random.default_rng(0)
    entries, queries = np.float32(random.normal(size=(4096, 12))), np.float32(random.normal(size=(20, 12)))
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
    sample[[3, 14, 25, 36], 0] += np.float16(12)
    found = codebooks.screened(sample, random, screen=0.04, screen_deviations=3, doubt_deviations=None)
    assert set(found.suspects) == {3, 14, 25, 36} and not found.doubtful.any()


def test_a_doubtful_image_loses_its_defect_and_keeps_the_rest():
    random = np.random.default_rng(0)
    sample = np.float16(random.normal(size=(100, 200, 16)))
    sample[7, 5:8] *= np.float16(3)
    found = codebooks.screened(sample, random, screen_deviations=1000, doubt_deviations=2)
    assert not len(found.suspects) and found.doubtful[7] and found.doubtful.mean() < 0.1
    local = codebooks.kind_for(LocalError, sample, size=16)
    local.oddness([sample[:, None]], np.arange(100), random)
    assert local.rare[7, 5:8].all() and local.rare[7].mean() < 0.15


@pytest.mark.thorough
def test_orientations_make_a_turned_training_image_normal_as_a_whole(tmp_path):
    (tmp_path / "data").mkdir()
    stripes = 128 + 60 * np.sin(np.arange(56) / 1.5)
    images = np.uint8(stripes + np.random.default_rng(0).normal(0, 4, (8, 56, 56)))
    for number, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / "data" / f"{number}.png")
    settings = [*support.SMALL_SETTINGS, "image.size=56", "reconstructor.codebook={orientations: 2, folds: 0}"]
    settings.append(support.NO_TOLERANCE)
    train, _ = support.prepare(tmp_path / "data", tmp_path, settings)
    training.train(
        train.examples, TrainerSettings.of(load_config(None, None, settings)), f"{tmp_path}/c", "", f"{tmp_path}/r"
    )
    trained, tiles = stored.Trained(f"{tmp_path}/r"), np.float32(images[..., None].repeat(3, -1) / 255)
    plain, transposed, upside_down = (
        np.median(trained(tf.constant(turned))["diffuse"])
        for turned in (tiles, tiles.swapaxes(1, 2), tiles[:, ::-1, ::-1])
    )
    assert max(plain, transposed) < upside_down / 10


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


@pytest.mark.thorough
def test_tiling_finds_a_hairline_on_a_seam_but_not_outside_the_region(tmp_path):
    def plate(seed):
        return np.random.default_rng(seed).normal(150, 4, (300, 400)).astype(np.uint8)

    (tmp_path / "data").mkdir()
    for seed in range(6):
        Image.fromarray(plate(seed)).save(tmp_path / "data" / f"{seed}.png")
    Image.fromarray(np.tile(np.arange(200) < 150, (150, 1))).save(tmp_path / "roi.png")
    settings = [*support.SMALL_SETTINGS, "image.tiling=true", "image.reduction=2", f"image.roi={tmp_path}/roi.png"]
    model = support.fit(tmp_path / "data", tmp_path, [*settings, support.NO_TOLERANCE])
    inside, outside = plate(9), plate(9)
    inside[100:170, 160] = outside[100:170, 385] = 60
    cracked, elsewhere = model.predict([inside, outside])
    region = cracked.regions[0]
    assert cracked.is_anomaly and region.x < 160 < region.x + region.width
    assert elsewhere.score < cracked.score / 3 and all(found.x < 300 for found in elsewhere.regions)


def test_a_whole_image_error_does_not_jump_where_neighbours_tie():
    random = np.random.default_rng(0)
    entries, images = np.float32(random.normal(size=(64, 8))), np.arange(64)
    book = relative.RelativeBook(64, 8, 8, 6, mixing.WHOLE_RIDGE)
    book.fill(entries, [images] * 2)
    book.measure_usual(entries, images, [images] * 2)

    def largest_step(errors_of, steps):
        return np.abs(np.diff(errors_of(tf.constant(np.linspace(*ends, steps, dtype=np.float32))))).max()

    ends, with_a_cut = random.normal(size=(2, 8)), functools.partial(Book.__call__, book)
    assert largest_step(with_a_cut, 20_000) > 0.9 * largest_step(with_a_cut, 2000)
    assert largest_step(book, 20_000) < 0.2 * largest_step(book, 2000)


@pytest.mark.parametrize(("groups", "power"), [(None, 1.4), (np.arange(64) // 4 % 4, 2)])
def test_a_relative_error_is_divided_by_those_of_the_entries_nearby(groups, power):
    random = np.random.default_rng(0)
    entries = np.float32(np.concatenate([random.normal(0, 1, (32, 12)), random.normal(50, 3, (32, 12))]))
    queries, images = np.float32(random.normal([[0], [50]], [[1], [3]], (2, 12))), np.arange(64) // 2
    chosen = relative.select(images % 2, np.ones(64, bool), 64, 2, random)
    book = relative.RelativeBook(64, 12, 12, 4, 1e-6)
    book.fill(entries, chosen)
    book.measure_usual(entries, images, chosen, groups)

    def nearest(query, rows, count):
        return rows[np.argsort(np.linalg.norm(entries[rows] - query, axis=1))[:count]]

    def fading(query, rows, count):
        near = nearest(query, rows, count + 1)
        squared = np.square(entries[near] - query).sum(1)
        return near[:-1], np.minimum((squared[-1] - squared) / (mixing.FADING * np.ptp(squared)), 1)[:-1]

    def faded_error(query, rows):
        near, presence = fading(query, rows, 4)
        offsets, trace = entries[near] - query, np.square(entries[nearest(query, rows, 5)] - query).sum()
        weights = np.linalg.solve(offsets @ offsets.T + np.diag(trace / 5 * (1 / presence - 1) ** 2), np.ones(4))
        return np.linalg.norm(weights @ offsets / weights.sum())

    def usual_nearby(query, rows, usual):
        near, presence = fading(query, rows, 16)
        return np.average([usual[row] for row in near], weights=presence)

    def error(query, rows):
        near = entries[nearest(query, rows, 4)]
        return np.linalg.lstsq((near[1:] - near[0]).T, query - near[0], rcond=None)[1][0] ** 0.5

    for fold, rows in ((None, np.arange(64)), (tf.constant(0, tf.int64), np.flatnonzero(images % 2))):
        usual = {row: error(entries[row], rows[images[rows] != images[row]]) for row in rows}
        if groups is not None:
            usual = {row: np.sqrt(usual[row] * error(entries[row], rows[groups[rows] != groups[row]])) for row in rows}
        expected = [faded_error(query, rows) / usual_nearby(query, rows, usual) ** power for query in queries]
        np.testing.assert_allclose(book(tf.constant(queries), fold), expected, rtol=2e-2)
