"""Things that are missing, out of place or too many, and the reasons that regions give."""

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageDraw
from scipy import special

import offnorm
from offnorm.calibration import fitting
from offnorm.config.reconstructors import ReconstructorSettings
from offnorm.config.scoring import DistributionSettings
from offnorm.reconstructors.base import Context, Term
from offnorm.reconstructors.codebook import inventory, whole
from offnorm.reconstructors.codebook.inventory import InventoryError
from offnorm.reconstructors.codebook.kind import Material
from offnorm.reconstructors.codebook.missing import MissingError
from offnorm.reconstructors.codebook.sketch import WIDTH
from offnorm.runtime.model import onnx_model
from offnorm.runtime.model.frame import Frame
from offnorm.runtime.model.judge import Judge
from offnorm.runtime.model.options import Options
from offnorm.runtime.model.prediction import Prediction
from offnorm.runtime.model.regions import Names, Region
from offnorm.runtime.model.thresholds import ThresholdRule, Thresholds
from offnorm.scoring import evidence, image_graph
from tests import support

SIDE, IMAGES, FOLDS = 8, 60, 3
FRAME = Frame(tile=14 * SIDE, stride=14, flexible=True, area=(14 * SIDE) ** 2, typical=(14 * SIDE, 14 * SIDE))
GROUND, THING = np.random.default_rng(0).normal(0, 0.1, (2, WIDTH))
FIXED = (9, 14, 45, 50)


def sketch(places, random):
    cells = GROUND + random.normal(0, 0.004, (SIDE**2, WIDTH))
    cells[list(places)] += THING - GROUND
    return np.float32(cells)


def loose(count, random):
    return sketch(random.permutation(SIDE**2)[:count], random)


def fitted(kind_class, sketches, copies=None):
    kind = kind_class(Context(ReconstructorSettings(), FRAME), [4])
    everyone, fold_of = np.ones(len(sketches), bool), np.arange(len(sketches))[None] % FOLDS
    kind.fit(Material(np.array(sketches), copies, everyone, ~everyone, fold_of, FOLDS), np.random.default_rng(0))
    return kind


def errors(kind, one, fold=None):
    return kind.errors({kind.kind: tf.constant(one[None])}, fold)


@pytest.fixture
def random():
    return np.random.default_rng(1)


@pytest.mark.parametrize("fold", [None, 1])
def test_both_searches_are_the_least_distance_within_one_cell_among_the_five_likest_images(random, fold):
    known = np.array([sketch(FIXED, random) for _ in range(IMAGES)])
    new = sketch([9, 14, 45, 27], random)
    found = errors(fitted(MissingError, known), new, fold)
    others = known[np.arange(IMAGES) % FOLDS != fold]
    likest = others[np.argsort(np.linalg.norm(others - new, axis=(1, 2)))[:5]].reshape(5, SIDE, SIDE, WIDTH)
    own, missing, out_of_place = new.reshape(SIDE, SIDE, WIDTH), np.zeros((SIDE, SIDE)), np.zeros((SIDE, SIDE))
    for row, column in np.ndindex(SIDE, SIDE):
        near = np.s_[max(0, row - 1) : row + 2, max(0, column - 1) : column + 2]
        missing[row, column] = min(np.linalg.norm(own[near] - one[row, column], axis=-1).min() for one in likest)
        out_of_place[row, column] = min(np.linalg.norm(one[near] - own[row, column], axis=-1).min() for one in likest)
    np.testing.assert_allclose(np.concatenate(found.term_maps), [missing, out_of_place], atol=2e-3)
    assert (missing.argmax(), out_of_place.argmax()) == (50, 27)


def test_what_differs_all_over_counts_for_less_than_a_missing_thing(random):
    kind, restless = fitted(MissingError, [sketch(FIXED, random) for _ in range(IMAGES)]), sketch(FIXED, random)
    restless += random.normal(0, 0.15, restless.shape)
    all_over, lacking = errors(kind, restless), errors(kind, sketch(FIXED[:3], random))
    assert np.max(all_over.term_maps[0]) > np.max(lacking.term_maps[0]) and all_over.numbers[0] < lacking.numbers[0]
    highest = np.sort(np.ravel(all_over.term_maps[0]))[::-1]
    assert float(all_over.numbers[0][0]) == pytest.approx(highest[:3].mean() - 0.8 * highest[12], rel=1e-4)


def test_a_few_copies_show_the_inventory_what_a_move_changes(random, monkeypatch):
    def scene(things, others):
        cells = sketch(FIXED[:things], random)
        cells[:others] -= 2 * np.float32(GROUND)
        return cells

    def share_of_a_missing_thing():
        """A move takes one of the others out of view."""
        kind = fitted(InventoryError, sketches, np.array([scene(4, 3), scene(4, 3)]))
        moved, lacking = (float(errors(kind, one).numbers[0][0]) for one in (scene(4, 3), scene(3, 4)))
        return moved / lacking

    sketches = [scene(4, 4) for _ in range(IMAGES)]
    with_changes = share_of_a_missing_thing()
    monkeypatch.setattr(inventory, "CHANGES", 0.0)
    assert with_changes < 0.5 < share_of_a_missing_thing()


def test_copies_do_not_blunt_the_count_of_things_that_lie_anywhere(random):
    kind = fitted(InventoryError, [loose(6, random) for _ in range(IMAGES)], np.array([loose(5, random)] * 2))
    assert errors(kind, loose(5, random)).numbers[0] > 5 * errors(kind, loose(6, random)).numbers[0]
    assert not np.any(kind.books[kind.kind].change)


def test_each_kind_counts_only_where_the_good_images_suit_it(random):
    fixed, free = [sketch(FIXED, random) for _ in range(IMAGES)], [loose(6, random) for _ in range(IMAGES)]
    uncounted = [loose(random.integers(2, 40), random) for _ in range(IMAGES)]
    assert fitted(MissingError, fixed).is_useful and not fitted(MissingError, free).is_useful
    assert fitted(InventoryError, free).is_useful and not fitted(InventoryError, uncounted).is_useful


def test_a_training_image_that_lacks_a_thing_is_odd(random):
    sketches = np.array([sketch(FIXED[:3] if number == 7 else FIXED, random) for number in range(IMAGES)])
    odd = fitted(MissingError, sketches).oddness(sketches, np.arange(IMAGES), random)
    assert odd[7] > 7 and np.delete(odd, 7).max() < 2


@pytest.mark.parametrize("miscounted", [0, 2])
def test_one_thing_too_few_or_too_many_stands_out_and_the_things_are_shown(random, miscounted):
    kind = fitted(InventoryError, [loose(5 if number < miscounted else 6, random) for number in range(IMAGES)])
    by_count = {count: [errors(kind, loose(count, random)).numbers[0] for _ in range(10)] for count in (5, 6, 7)}
    assert min(by_count[5] + by_count[7]) > 2 * max(by_count[6])
    shown = errors(kind, sketch(FIXED, random)).term_maps[0].numpy().ravel()
    assert sorted(np.argsort(shown)[-4:]) == list(FIXED)


@pytest.mark.parametrize("kind_class", [MissingError, InventoryError])
def test_further_images_become_normal_and_the_old_ones_stay_so(random, kind_class):
    def image(count):
        return sketch(FIXED[:count], random) if kind_class is MissingError else loose(count, random)

    def error(count):
        return float(errors(kind, image(count)).numbers[0][0])

    kind = fitted(kind_class, [image(4) for _ in range(IMAGES)])
    before = error(3)
    extension = kind.extend(kind.books[kind.kind].adaptable(), [image(3)[None] for _ in range(30)], np.zeros(30))
    extension.leave_out(None)
    assert max(error(3), error(4)) < before / 3
    extension.leave_out(0)
    assert error(3) == pytest.approx(before, rel=0.2)


def test_an_image_borrows_only_the_changes_of_others_in_its_fold(random):
    means, changes = np.arange(12.0)[:, None], 100 * np.arange(1.0, 10)[:, None]
    trusted, fold_of = np.arange(12) != 4, np.arange(12)[None] % 3
    material = Material(None, None, trusted, np.zeros(12, bool), fold_of, 3)
    lent = whole._borrowed(means, means[:9] + changes, material, random)
    lenders, images = np.divmod(lent.features[lent.usable, 0].astype(int) - 100, 100)
    assert list(images) == list(lent.images[lent.usable]) and set(images) == set(range(12)) - {4}
    assert all(lenders % 3 == images % 3) and all(lenders != images) and 4 not in lenders


@pytest.fixture(scope="module")
def judge_errors():
    """An image with so much of each error -> its score, its map and its reasons."""
    random, terms = np.random.default_rng(0), [Term(), Term("something is missing")]
    local, numbers = np.float32(random.gamma(4, size=(80, SIDE, SIDE, 1))), np.float32(random.gamma(2, size=(80, 2)))
    settings = DistributionSettings(diffuse_weight=1)
    distribution = fitting.fit([(local, numbers)], settings, "sum", FRAME, None, ["whole", "missing"], terms)
    distribution.fit.term_maps = [(1.0, 0.5)]

    def judge(flaw=0.0, whole=2.0, missing=2.0):
        found = {"errors": local[0].copy(), "diffuse": np.float32([whole, missing])}
        found["term_maps"] = np.ones((SIDE, SIDE, 1), np.float32)
        found["errors"][1, 1], found["term_maps"][6, 6] = 4 + flaw, missing
        judged = image_graph.judge(distribution, tf.nest.map_structure(tf.constant, found), FRAME)
        reasons = Names(judged["reason_map"].numpy(), distribution.reasons)
        thresholds = Thresholds(settings=ThresholdRule(), image=4, pixel=4, scores=[0, 1])
        verdict = Judge(thresholds, Options()).decide(
            Prediction(size=(80, 80)), float(judged["score"]), judged["anomaly_map"].numpy(), None, {"reason": reasons}
        )
        return verdict, distribution

    return judge


def places_of(found):
    return sorted(((one.x + one.width // 2) // 10, one.reason) for one in found.regions)


def test_each_region_lies_where_its_reason_is(judge_errors):
    flaw, missing = (1, "unusual surface"), (6, "something is missing")
    assert places_of(judge_errors()[0]) == []
    assert places_of(judge_errors(flaw=40)[0]) == [flaw]
    assert places_of(judge_errors(missing=30)[0]) == [missing]
    both, _ = judge_errors(flaw=30, missing=50)
    assert places_of(both) == [flaw, missing] and both.anomaly_map.max() == both.score


def test_an_image_that_is_only_unusual_as_a_whole_has_no_speck(judge_errors):
    found, _ = judge_errors(whole=40)
    assert found.is_anomaly and found.anomaly_map.max() < 4
    assert found.regions == [Region(0, 0, 80, 80, 6400, found.score, "unusual as a whole")]
    assert places_of(judge_errors(whole=400, flaw=40)[0]) == [(1, "unusual surface")]


@pytest.mark.parametrize(
    ("maps", "surprises", "reason"),
    [
        ([9.2, 32.8, 11.7], [9.4, 18.0, 20.4], 2),  # a chip is missing from a board
        ([4.4, 40.1, -1.1], [8.0, 17.8, 3.5], 1),  # from one without tracks
        ([9.1, 25.8, 6.3], [13.5, 17.4, 14.5], 0),  # a bottle's rim is broken
        ([4.4, 40.1, -1.1], [8.0, -1e4, 3.5], 0),  # the second error has no weight
    ],
)
def test_a_bare_place_is_not_taken_for_a_flaw(maps, surprises, reason):
    found = evidence.Evidence(tf.constant([[maps]]), tf.constant(surprises), [False, True, False])
    assert found.reasons().numpy().item() == reason


def test_the_map_then_peaks_at_the_score_of_the_places_alone(judge_errors):
    (found, distribution), (plain, _) = judge_errors(whole=400, flaw=40), judge_errors(whole=2, flaw=40)
    (centre, spread), (whole_centre, whole_spread) = distribution.fit.overall, distribution.fit.diffuse[0]
    without_whole = special.logsumexp([plain.score * spread + centre, (2 - whole_centre) / whole_spread], b=[1, -1])
    assert found.anomaly_map.max() == pytest.approx((without_whole - centre) / spread, rel=1e-3)


def board(seed, without=None, has_tracks=True):
    """Four like chips on a board. Without its tracks it is mostly noise, in which nothing keeps its place."""
    random = np.random.default_rng(seed)
    tracks = 50 * has_tracks * np.kron(np.random.default_rng(0).random((28, 28)) < 0.3, np.ones((4, 4)))
    image = Image.fromarray(np.uint8(random.normal((40, 110, 60), 2, (112, 112, 3)) + tracks[..., None]))
    corners = np.array([(14, 14), (70, 14), (14, 70), (70, 70)]) + random.integers(-1, 2, (4, 2))
    for number, (x, y) in enumerate(corners):
        if number != without:
            ImageDraw.Draw(image).rectangle([x, y, x + 26, y + 26], (30, 30, 30), (220, 220, 220), 3)
    return image


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("has_tracks", "reason"), [(True, "something is missing"), (False, "something is missing or out of place")]
)
def test_a_missing_chip_is_outlined_where_it_should_be_by_both_runtimes(has_tracks, reason, tmp_path):
    (tmp_path / "data").mkdir()
    for seed in range(50):
        board(seed, None, has_tracks).save(tmp_path / "data" / f"{seed}.png")
    support.fit(tmp_path / "data", tmp_path, ["image.size=112", "threshold.paint_defects=false"], "default")
    images = [np.asarray(board(100 + number, number, has_tracks)) for number in range(4)]
    done = support.offnorm("export", tmp_path / "model", "--check", tmp_path / "data", "--out", tmp_path / "onnx")
    assert done.returncode == 0, done.stderr
    for model in (offnorm.load(tmp_path), onnx_model.load(tmp_path / "onnx")):
        for number, found in enumerate(model.predict(images)):
            first = found.regions[0]
            assert found.is_anomaly and first.reason == reason
            assert (first.y + first.height // 2) // 56 * 2 + (first.x + first.width // 2) // 56 == number
