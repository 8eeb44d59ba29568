"""Outlines from the tiles' scores, on made-up grids of them."""

import types

import numpy as np
import pytest
import shapely
from scipy import ndimage
from skimage import color

from offnorm import OffnormError
from offnorm.config import loading
from offnorm.config.slides import SlideSettings
from offnorm.slides.outlining import density, evidence, restaining
from offnorm.slides.outlining.tiles import Mosaic, Status
from offnorm.slides.reading import shapes
from offnorm.slides.reading.grid import Grid

NORMAL = types.SimpleNamespace(scores=np.random.default_rng(1).standard_normal(400), image=1.65, pixel=1.65)
SIDE = 20


def noise(seed=0):
    return np.random.default_rng(seed).standard_normal((SIDE, SIDE))


def found(scores, maps=None, smallest=0.0, **settings):
    """Tiles are 100 px wide, with 8 cells along a side."""
    maps = np.zeros((8 * SIDE, 8 * SIDE)) if maps is None else maps
    part = {"places": np.argwhere(np.ones_like(scores)), "status": np.full(SIDE**2, Status.SCORED)}
    part |= {"score": scores.ravel(), "map": maps.reshape(SIDE, 8, SIDE, 8).swapaxes(1, 2).reshape(-1, 8, 8)}
    mosaic = Mosaic.of(Grid(100 * SIDE, 100 * SIDE, 100, 1.0), 8, np.ones(maps.shape, bool), [part])
    return density.find(mosaic, NORMAL, SlideSettings(**settings), [0.5], smallest)


def f1(outline, truth):
    return 2 * outline.intersection(truth).area / (outline.area + truth.area)


def test_neighbours_outline_a_lesion_in_which_single_tiles_often_pass():
    scores = noise()
    scores[4:11, 6:14] += 2.2
    assert np.mean(scores[4:11, 6:14] > NORMAL.image) < 0.8
    outline = found(scores).outline(0.5, 0)
    assert len(shapes.polygons_of(outline)) == 1 and f1(outline, shapely.box(600, 400, 1400, 1100)) > 0.8


@pytest.mark.parametrize("contrast", [4, 7])
def test_a_clear_lesion_that_cuts_through_tiles_is_outlined_no_wider_than_it_is(contrast):
    lesion = shapely.Point(930, 1060).buffer(270)
    tops, lefts = 100 * np.indices((SIDE, SIDE))
    covered = shapely.area(shapely.intersection(shapely.box(lefts, tops, lefts + 100, tops + 100), lesion)) / 100**2
    outlines = [found(noise(seed) + contrast * covered).outline(0.5, 0) for seed in range(6)]
    assert np.mean([f1(outline, lesion) for outline in outlines]) > 0.9
    assert np.mean(shapely.area(outlines)) == pytest.approx(lesion.area, rel=0.1)


def test_normal_slides_are_outlined_at_up_to_the_chosen_rate(monkeypatch):
    def outlined(rate):
        tissue, settings = np.hypot(*np.indices((SIDE, SIDE))) < SIDE, SlideSettings(false_outline_rate=rate)
        # Wider and higher than in calibration, as a new slide's scores are.
        results = [evidence.weigh(0.3 + 1.3 * noise(seed), tissue, NORMAL.scores, settings) for seed in range(150)]
        return np.mean([(one.patches | one.blatant).any() for one in results])

    monkeypatch.setattr(evidence, "DRAWS", 60)
    assert outlined(0.05) <= 0.05 < outlined(0.3) <= 0.3


def test_tissue_that_lies_in_patches_needs_more_evidence(monkeypatch):
    def outlined():
        tissue, count = np.ones((SIDE, SIDE), bool), 0
        for seed in range(40):
            scores = 0.7 * noise(seed) + 5 * ndimage.gaussian_filter(noise(seed + 100), 2, mode="wrap")
            count += evidence.weigh(scores, tissue, NORMAL.scores, SlideSettings()).patches.any()
        return count

    monkeypatch.setattr(evidence, "DRAWS", 60)
    heeded = outlined()
    monkeypatch.setattr(evidence, "_likeness", lambda *_: 0.0)
    assert heeded <= 6 and outlined() >= 15


def test_a_slide_corrects_for_its_own_stain_but_cannot_hide_being_abnormal_all_over():
    restained = found(noise() + 0.9)
    assert restained.outline(0.5, 0).is_empty and restained.shift == pytest.approx(0.9, abs=0.2)
    assert not found(noise() + 0.9, stain_correction=False).outline(0.5, 0).is_empty
    abnormal = found(noise() + 3.5)
    assert abnormal.outline(0.5, 0).area > 0.9 * abnormal.tissue.area
    assert abnormal.is_mostly_abnormal and not restained.is_mostly_abnormal
    assert not found(noise() + 1.3).is_mostly_abnormal and found(noise() + 1.3).outline(0.5, 0).is_empty


def test_a_slide_that_is_mostly_a_faint_lesion_is_not_taken_for_normal():
    scores = noise()
    scores[:, :16] += 2.2
    assert f1(found(scores).outline(0.5, 0), shapely.box(0, 0, 1600, 2000)) > 0.93


def test_a_stain_is_a_factor_on_each_dyes_density():
    def dyed(haematoxylin, eosin):
        return np.uint8(np.round(255 * np.exp(-np.array([[haematoxylin, eosin, 0]]) @ color.rgb_from_hed)))

    assert restaining.Stain(2, 0.5).applied_to(dyed(0.3, 0.8)) == pytest.approx(dyed(0.6, 0.4), abs=1)


@pytest.mark.parametrize(("fading", "lesion", "factor"), [(1, 0, 1), (0.4, 0, 2.5), (1, 3, 1), (1.5, 0, 0.65)])
def test_a_stain_is_corrected_only_where_it_explains_the_scores(fading, lesion, factor):
    usual = np.full((24, 4, 4, 3), (190, 120, 190), np.uint8)

    def scores_of(tiles):
        return lesion + np.abs(tiles - usual.astype(int)).mean((1, 2, 3)) / 15

    sample = restaining.Stain(fading, fading, fading).applied_to(usual)
    assert restaining.best(sample, scores_of, NORMAL.scores) == (factor, factor, factor)


def test_a_blatant_lesion_is_outlined_by_its_map_or_else_by_its_tiles():
    scores, maps = noise(), np.zeros((8 * SIDE, 8 * SIDE))
    scores[2, 15] = scores[10:14, 5:9] = maps[84:108, 44:68] = 40
    tile, mapped = sorted(shapes.polygons_of(found(scores, maps).outline(0.5, 0)), key=lambda part: part.area)
    assert f1(tile, shapely.box(1500, 200, 1600, 300)) > 0.85 and f1(mapped, shapely.box(550, 1050, 850, 1350)) > 0.95
    (kept,) = shapes.polygons_of(found(scores, maps, smallest=300).outline(0.5, 0))
    assert kept.equals(mapped)


@pytest.mark.parametrize(
    ("assignments", "said"),
    [
        (["Tile-Bandwidth=2"], "tile_bandwidth would have no effect.*method=flags"),
        (["method=flags", "false_outline_rate=1%"], "false_outline_rate would have no effect.*method=scores"),
    ],
)
def test_a_key_of_the_other_method_is_refused(assignments, said):
    with pytest.raises(OffnormError, match=said):
        loading.assigned(SlideSettings, assignments)


def test_only_the_method_setting_chooses_the_method():
    assert loading.assigned(SlideSettings, ["tile_bandwidth=1.5"]).method == "scores"
    assert loading.assigned(SlideSettings, ["method=flags", "tile_bandwidth=2"]).tile_bandwidth == 2
