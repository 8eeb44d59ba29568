"""No bad image among the good ones ruins an update, and no update blinds a model."""

import dataclasses
import functools
import shutil

import numpy as np
import pytest
from PIL import Image

import offnorm
from offnorm.base.errors import OffnormError
from offnorm.config.scoring import ThresholdSettings
from offnorm.data import synthetic
from offnorm.export import agreement
from offnorm.runtime.datasets.entries import Entry
from offnorm.runtime.model.card import Card
from offnorm.runtime.model.frame import Frame
from offnorm.runtime.model.thresholds import Sensitivity, ThresholdRule, Thresholds
from offnorm.scoring.distribution import Distribution, Fit, ScoreRule
from offnorm.scoring.lesson import Head
from offnorm.updating import adapting, blinding, learning, normals, novelty, recalibrating, suspects
from offnorm.updating.inspecting import Inspector, Scored
from tests import cloths, in_process, support

FRAME = Frame(tile=64, stride=4, flexible=True, area=64**2, typical=(64, 64))


def calibrated(centre=0.0, **products):
    scores = np.sort(np.random.default_rng(0).normal(centre, 1, 200)).tolist()
    plain = Thresholds(settings=ThresholdRule(), image=0, pixel=0, scores=scores).at_rate(0.05)
    return plain.model_copy(update={"products": products})


@pytest.mark.parametrize(("good", "bad"), [(19, 1), (17, 3), (9, 1), (7, 3), (190, 10), (6, 14)])
@pytest.mark.parametrize(("centre", "spread", "defect"), [(0, 1, 9), (30, 3, 60)], ids=["as before", "new lamp"])
def test_bad_scores_stand_out_however_many_and_alike(good, bad, centre, spread, defect):
    random, lost = np.random.default_rng(0), 0
    for _ in range(50):
        scores = np.append(random.normal(centre, spread, good), np.full(bad, defect))
        found = suspects.standing_out(scores, calibrated().scores)
        assert found[good:].all()
        lost += found[:good].sum()
    assert lost <= 0.01 * 50 * good


def test_each_product_is_its_own_measure():
    usual = calibrated(plain=calibrated(0), rough=calibrated(20), rare=calibrated(0))
    scores = [*np.linspace(-1, 1, 9), 15, *np.linspace(19, 21, 10), 15]
    found = suspects.among_peers(scores, ["plain"] * 10 + ["rough"] * 10 + ["rare"], usual)
    assert np.flatnonzero(found).tolist() == [9, 20]


def test_spots_are_told_from_a_condition():
    fit = Fit(rule=ScoreRule(top_share=0.01), distance="sum", images=99, alignment=0, per_position=False)
    fit.local = (2.55, 0.3)  # of the three highest of 256 standard normal cells
    fitted, random = Distribution(fit, *np.float32([[[[0]]], [[[1]]]])), np.random.default_rng(0)

    def find(spots, edge=0):
        errors = random.standard_normal((20, 16, 16, 1), np.float32)
        errors[:, 0] += edge
        for image, (row, column) in enumerate(spots):
            errors[image, row : row + 2, column : column + 2] += 8
        found = novelty.find(errors, [""] * 20, fitted, FRAME, calibrated(), refocused=False)
        return np.flatnonzero(found.has_own_spot).tolist(), found.has_common_spot.any()

    assert find([]) == find([], edge=12) == ([], False)
    assert find([(8, 8)] * 3, edge=12) == ([0, 1, 2], False)
    assert find(random.integers(2, 13, (20, 2))) == (list(range(20)), False)
    assert find([(8, 8)] * 20) == ([], True)


def test_the_sieve_names_what_it_leaves_out_and_stops_at_a_third():
    def sieve(confirmed=False):
        looks = [{"contrast": 0.2, "brightness": 0.25}] * 11 + [{"contrast": 0.9, "brightness": 0.004}]
        entries = [Entry("", f"{at}.png", confirmed=confirmed) for at in range(12)]
        images = [normals.NewImage(entry, entry.name, look, bytes) for entry, look in zip(entries, looks, strict=True)]
        return normals.Sieve(images, {"contrast": [0.2], "brightness": [0.5]})

    few, many, checked = sieve(), sieve(), sieve(confirmed=True)
    few.leave_out(few.kept, np.arange(11) < 3, normals.STANDS_OUT)
    with support.messages() as said:
        few.tell()
    assert "0.png, 1.png, 2.png (far above the others in score); 11.png (empty)" in said[0]
    with pytest.raises(OffnormError, match=r"5 of 12 images do not look good.*3\.png.*--confirmed"):
        many.leave_out(many.kept, np.arange(11) < 4, normals.STANDS_OUT)
    checked.leave_out(checked.kept, [True] * 11, normals.STANDS_OUT)
    assert len(checked.kept) == 11


def test_the_guard_refuses_the_loss_of_one_product_or_of_empty_frames():
    def inspector(thresholds, blind_to_black=False):
        def score(image, _):
            """The area that differs from grey. A bluish image is of the second product."""
            is_odd = np.abs(image[..., 0] - 0.5) > 0.1
            area = 0 if blind_to_black and not image.any() else is_odd.sum()
            return Scored(float(area), is_odd * 1e9, "b" if np.median(image[..., 2]) > 0.55 else "a")

        return Inspector(score, thresholds, FRAME)

    def at(a, b):
        products = {name: calibrated().model_copy(update={"image": image}) for name, image in (("a", a), ("b", b))}
        return calibrated(**products).model_copy(update={"sensitivity": Sensitivity(width=6, found=True)})

    def canvas(product, blue):
        return blinding.Canvas(lambda: support.encoded(np.full((64, 64, 3), (128, 128, blue), np.uint8)), product)

    canvases, old = [canvas("a", 128), canvas("b", 160)], inspector(at(20, 20))
    said = blinding.check(old, inspector(at(20, 35)), canvases, "").describe()
    assert "of b was 20.00, and is now 35.00" in said and "of 8 px. Before, they were found from 6 px" in said
    with pytest.raises(OffnormError, match=r"of b would go from 20\.00 to 400\.00, and only 0 of 20 .* 11 px"):
        blinding.check(old, inspector(at(20, 400)), canvases, "")
    with pytest.raises(OffnormError, match="empty black frame would pass"):
        blinding.check(old, inspector(at(20, 20), blind_to_black=True), canvases, "")


def test_verdicts_may_pardon_an_image_on_which_a_model_for_tissue_found_painted_defects_by_luck():
    def check(recorded):
        thresholds = calibrated().model_copy(update={"image": 20, "sensitivity": recorded})

        def by_old(image, _):
            """Any change takes the bluish image over the threshold, and none the grey one."""
            is_bluish, is_changed = np.median(image[..., 2]) > 0.55, np.ptp(image[..., 0]) > 0
            return Scored(19.0 * is_bluish + 2 * is_changed, np.zeros(image.shape[:2]), None)

        def by_new(image, _):
            return Scored(99.0 * (np.median(image[..., 0]) in (0, 1)), np.zeros(image.shape[:2]), None)

        pixels = [np.full((64, 64, 3), (128, 128, blue), np.uint8) for blue in (128, 160)]
        canvases = [blinding.Canvas(functools.partial(support.encoded, one)) for one in pixels]
        old, new = (Inspector(score, thresholds, FRAME) for score in (by_old, by_new))
        return blinding.check(old, new, canvases, "", picked=True)

    assert not check(None).before.found
    with pytest.raises(OffnormError, match="only 0 of 20 painted defects"):
        check(Sensitivity(width=6, found=True))


def test_a_converted_copy_may_differ_only_near_the_threshold():
    by = calibrated()
    compared = [agreement.Reference(name, by.image + rise, 0, True, None) for name, rise in (("near", 0.2), ("far", 3))]
    agreement.require_no_misses(compared, [False, True], by, "")
    with pytest.raises(OffnormError, match="passes far, which"):
        agreement.require_no_misses(compared, [False, False], by, "")


@pytest.mark.parametrize("shift", [-9, 9])
def test_a_head_follows_a_new_condition(shift):
    old = np.random.default_rng(0).standard_normal((101, 3), np.float32)
    head, defect = Head(np.float32([1, 0, 0]), np.float32(-3)), np.float32([8, 0, 0])
    moved = head.recentred(old + shift, old)
    assert moved(old + shift + defect).numpy() == pytest.approx(head(old + defect).numpy(), abs=1e-4)


@pytest.fixture(scope="module")
def cloth_model(once):
    return cloths.full_model(once)


def update(command, model, entries, out):
    if command == "adapt":
        adapting.adapt(model.folder, entries, ThresholdSettings(), str(out))
    else:
        recalibrating.recalibrate(model, entries, ThresholdSettings(), str(out))


@pytest.mark.parametrize(
    ("command", "lamp"), [("recalibrate", 1), pytest.param("adapt", 0.6, marks=pytest.mark.thorough)]
)
def test_repeated_holes_and_an_empty_frame_are_left_out_by_name(command, lamp, cloth_model, tmp_path):
    line = cloths.full_line(1, lamp=lamp)
    good = line.write(tmp_path / "new", 20)
    bad = line.write(tmp_path / "new", 3, lambda product: line.holed(product, (40, 40)))
    bad += line.write(tmp_path / "new", 1, lambda _: line.empty())
    said = in_process.offnorm(command, cloth_model.folder, tmp_path / "new", "--out", tmp_path / "out")
    assert [entry for entry in good + bad if entry.name in said] == bad
    assert "The threshold of fine was" in said and "Painted defects are found" in said
    found = offnorm.load(tmp_path / "out").predict([entry.path for entry in bad + good])
    assert all(one.is_anomaly for one in found[: len(bad)])
    assert sum(one.is_anomaly for one in found[len(bad) :]) <= 2


@pytest.mark.parametrize(
    ("command", "corner", "reason"),
    [
        ("recalibrate", None, "20 of 20 images do not look good"),
        pytest.param("adapt", None, "with a spot", marks=pytest.mark.thorough),
        pytest.param("adapt", (40, 40), "with a new mark at one place", marks=pytest.mark.thorough),
    ],
)
def test_a_wholly_defective_folder_is_refused(command, corner, reason, cloth_model, tmp_path):
    line = cloths.full_line(2)
    with pytest.raises(OffnormError, match=reason):
        update(
            command,
            cloth_model,
            line.write(tmp_path, 10, lambda product: line.holed(product, corner)),
            tmp_path / "out",
        )
    assert not (tmp_path / "out").exists()


@pytest.mark.thorough
def test_a_confirmed_mark_is_adapted_to(cloth_model, tmp_path):
    line = cloths.full_line(3)
    entries = line.write(tmp_path, 20, lambda product: line.holed(product, (40, 40)))
    update("adapt", cloth_model, [dataclasses.replace(one, confirmed=True) for one in entries], tmp_path / "out")
    found = offnorm.load(tmp_path / "out").predict([line.holed(corner=(40, 40)) for _ in range(10)])
    assert sum(one.is_anomaly for one in found) <= 3


@pytest.mark.thorough
@pytest.mark.parametrize("command", ["recalibrate", "adapt"])
def test_frames_of_a_few_parts_count_as_those_parts(command, model, tmp_path):
    synthetic.write_set(str(tmp_path), train=4, test=0, side=96, seed=3)
    parts, random = sorted(tmp_path.glob("train/good/*")), np.random.default_rng(0)
    entries = [Entry(str(tmp_path / f"{number}.png"), f"{number}.png") for number in range(20)]
    for entry, part in zip(entries, parts * 5, strict=True):
        frame = np.asarray(Image.open(part)) + random.normal(0, 1, (96, 96, 1))
        Image.fromarray(np.uint8(frame.clip(0, 255))).save(entry.path)
    update(command, model, entries, tmp_path / "out")
    calibration = Card.load(str(tmp_path / "out")).thresholds
    assert calibration.grouped and calibration.independent == 4
    assert model.graph.model_id.numpy().decode() == model.card.id  # the model in hand is as it was


def test_learning_confirms_no_empty_frame_and_refuses_a_blinding_rule(cloth_model, tmp_path):
    line = cloths.full_line(4)
    entries = line.write(tmp_path, 3) + line.write(tmp_path, 1, lambda _: line.empty())
    with support.messages() as said, pytest.raises(OffnormError, match="would blind the model"):
        learning.learn(
            cloth_model.folder, entries, str(tmp_path / "out"), ThresholdSettings(method="sigma", sigmas=1e4)
        )
    assert any(entries[-1].name in one and "empty" in one for one in said)
    assert not (tmp_path / "out").exists()


@pytest.mark.thorough
def test_a_refusal_is_one_message_and_leaves_an_earlier_result(cloth_model, tmp_path):
    line = cloths.full_line(5)
    line.write(tmp_path / "new", 20)
    in_process.offnorm("recalibrate", cloth_model.folder, tmp_path / "new", "--out", tmp_path / "out")
    earlier = offnorm.load(tmp_path / "out").card.id
    shutil.rmtree(tmp_path / "new")
    line.write(tmp_path / "new", 3)
    for number in range(14):
        Image.fromarray(line.holed()).save(tmp_path / f"new/{number}.png")
    named = ["--set", f"data.good={','.join(line.names)}"]  # or their names alone would stop it
    result = support.offnorm("recalibrate", cloth_model.folder, tmp_path / "new", *named, "--out", tmp_path / "out")
    support.one_message(result, "14 of 20 images", "0.png")
    assert offnorm.load(tmp_path / "out").card.id == earlier
