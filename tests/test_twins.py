"""Near twins and families are found without a setting, and the threshold is then set for new ones."""

import numpy as np
import pytest
from PIL import Image
from scipy.spatial import distance
from skimage import data as photographs

import offnorm
from offnorm.base.errors import OffnormError
from offnorm.data import grouping, twins
from offnorm.reconstructors.codebook import coreset
from offnorm.reconstructors.stored import Description
from tests import support

WIDTH = 64
NOISE = np.sqrt(2 * WIDTH)  # the distance between two images that differ by a deviation of 1


def clustered(sizes, apart, seed=0):
    """Images that scatter by 1 about centres that scatter by `apart`, and each one's centre."""
    random, truth = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    return random.normal(0, apart, (len(sizes), WIDTH))[truth] + random.normal(size=(len(truth), WIDTH)), truth


def same_division(first, second):
    first, second = np.array(first), np.array(second)
    return np.array_equal(first[:, None] == first, second[:, None] == second)


def settled(features, names=None, named=None, products=None, copy_distance=NOISE):
    count = len(features)
    names = names or [f"{number}.png" for number in range(count)]
    blocks = np.arange(count) if named is None else named
    return grouping.settle(grouping.Images(names, products or [""] * count, blocks, features, copy_distance))


@pytest.mark.parametrize("sizes", [[25] * 8, [25] * 10, [5, 40, 27, 27, 12, 30, 8, 27], [3] * 40, [2] * 30, [60] * 3])
def test_frames_of_one_part_are_found(sizes):
    features, truth = clustered(sizes, 2 if max(sizes) > 3 else 3)
    found = settled(features)
    assert same_division(found.groups, truth) and found.divisions == [found.groups] and "twins" in found.found


@pytest.mark.parametrize("frames", [6, 25])
def test_odd_frames_stay_with_their_parts(frames):
    features, truth = clustered([frames] * 8, 2)
    features[::frames] += np.random.default_rng(1).normal(0, 1.6, (8, WIDTH))
    assert same_division(twins.find(features, NOISE), truth)


def test_parts_of_two_unnamed_products_are_not_taken_for_the_products():
    features, truth = clustered([15] * 8, 2)
    features[truth < 4] += 10
    assert same_division(twins.find(features, NOISE), truth)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("dimensions", [8, WIDTH])
def test_images_without_twins_stay_alone(seed, dimensions):
    features = np.random.default_rng(seed).normal(size=(200, dimensions))
    features[:3] = features[3:6] + 0.01  # a few repeats change nothing
    found = settled(features)
    assert found.groups == found.twins == list(range(200)) and not found.found


@pytest.mark.parametrize(("count", "copy_distance"), [(5, NOISE / 1.4), (10, NOISE / 2.5)])
def test_products_are_no_groups_though_they_are_named_like_some(count, copy_distance):
    features, truth = clustered([30] * count, 3)
    names = [f"cloth{product}_{number}.png" for number, product in enumerate(truth)]
    assert len(set(settled(features, names, copy_distance=copy_distance).groups)) == len(features)


def test_named_products_are_no_groups_however_alike_their_parts():
    features, truth = clustered([25] * 8, 3)
    names = [f"cap{product}_{number}.png" for number, product in enumerate(truth)]
    assert len(set(settled(features, names, products=list(map(str, truth))).groups)) == len(features)


@pytest.mark.parametrize("name", ["slide{group}_{number}.png", "2026-03-0{group}/{number}.png"])
def test_names_count_where_the_images_bear_them_out_and_move_the_threshold_alone(name):
    features, truth = clustered([40] * 5, 0.6)

    def names_for(groups):
        return [name.format(group=group, number=number) for number, group in enumerate(groups)]

    found = settled(features, names_for(truth))
    assert same_division(found.groups, truth) and found.twins == list(range(200))
    assert len(set(settled(features, names_for(np.random.default_rng(0).permutation(truth))).groups)) == len(features)


def test_naming_groups_leaves_the_ranking_as_it_was_unless_they_are_twins():
    features, truth = clustered([40] * 5, 0.6)
    found = settled(features, named=truth)
    assert found.divisions == [settled(features).twins, truth.tolist()] and not found.found
    features, truth = clustered([40] * 5, 3)
    assert settled(features, named=truth, copy_distance=None).divisions == [truth.tolist()]


def test_named_groups_that_are_twins_of_each_other_become_one():
    features, truth = clustered([20] * 8, 2)
    assert same_division(settled(features, named=np.arange(160) // 10).groups, truth)


def test_the_nearest_within_and_beyond_a_group_are_those_of_all_pairs():
    features, truth = clustered([4, 7, 1], 1)
    pairs, is_own = distance.cdist(features, features) + np.diag([np.inf] * 12), truth[:, None] == truth
    expected = np.where(is_own, pairs, np.inf).min(1), np.where(is_own, np.inf, pairs).min(1)
    np.testing.assert_allclose(twins.nearest_within_and_beyond(features, truth), expected)


def test_each_division_gets_codebooks_without_its_folds():
    random = np.random.default_rng(0)
    divisions = np.array([np.arange(600) % 3, np.arange(600) // 200])
    _, *books = coreset.select(np.float32(random.normal(size=(600, 8))), divisions, np.ones(600, bool), 64, 3, random)
    kept = [set(divisions[number // 3][rows]) for number, rows in enumerate(books)]
    assert kept == [{1, 2}, {0, 2}, {0, 1}] * 2


def frame(place, seed):
    """One of 25 places in a photograph of gravel, a little moved and noisy."""
    random = np.random.default_rng([place, seed])
    top, left = np.array(divmod(place, 5)) * 100 + random.integers(0, 3, 2)
    pixels = photographs.gravel()[top : top + 96, left : left + 96]
    return np.clip(pixels + random.normal(0, 2, pixels.shape), 0, 255).astype(np.uint8)


def write_frames(folder, each):
    folder.mkdir(parents=True)
    for number in range(8 * each):
        Image.fromarray(frame(number % 8 * 3, number)).save(folder / f"{number}.png")


@pytest.mark.thorough
def test_the_rate_holds_for_new_places_with_no_group_named(tmp_path):
    write_frames(tmp_path / "data", 6)
    with support.messages() as said:
        model = support.fit(tmp_path / "data", tmp_path, support.SMALL_SETTINGS)
    assert any("8 groups of near twins" in line for line in said)
    assert "8 calibration groups" in model.thresholds.describe()
    new = [frame(place, 0) for place in range(25) if place % 3]
    holed = [np.where(np.hypot(*(np.indices((96, 96)) - 40)) < 10, 0, image).astype(np.uint8) for image in new]
    assert sum(found.is_anomaly for found in model.predict(new)) <= 2
    assert all(found.is_anomaly for found in model.predict(holed))
    assert not any(found.is_anomaly for found in model.predict([frame(place, 999) for place in (0, 3, 6)]))


@pytest.mark.thorough
def test_twins_are_found_in_tiled_images(tmp_path):
    write_frames(tmp_path / "data", 4)
    tiled = ["image={size: 56, tiling: true, reduction: 1}"]
    support.fit(tmp_path / "data", tmp_path, [*support.SMALL_SETTINGS, *tiled])
    assert len(set(Description.load(f"{tmp_path}/reconstructor").grouping.groups)) == 8
    assert offnorm.load(tmp_path).thresholds.grouped


def test_twins_stop_a_training_that_cannot_leave_them_out(tmp_path):
    write_frames(tmp_path / "data", 5)
    settings = [*support.SMALL_SETTINGS, support.NO_TOLERANCE, "image.size=56", "reconstructor.codebook.folds=0"]
    with pytest.raises(OffnormError, match=r"near twins.*data.group_pattern"):
        support.fit(tmp_path / "data", tmp_path, settings)


def test_what_the_copies_change_is_taken_out_and_the_rest_stays():
    random = np.random.default_rng(0)
    features = random.normal(size=(12, 40))
    copies = features[:8] + random.normal(size=(8, 2)) @ np.eye(2, 40)
    steady, copy_distance = twins.without_changes(features, copies)
    np.testing.assert_allclose(steady, features * (np.arange(40) > 1), atol=1e-5)
    assert copy_distance == pytest.approx(0, abs=1e-5)
