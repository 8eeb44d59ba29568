"""What good verdicts make harmless, which verdicts are doubted, and how kinds are named."""

import dataclasses
import io
import shlex

import numpy as np
import pytest
import tensorflow as tf

import offnorm
from offnorm.base.errors import OffnormError
from offnorm.export.saved_model.parts import Parts
from offnorm.pipeline.commands import learn as command
from offnorm.reconstructors.codebook import mixing
from offnorm.reconstructors.descriptors import ALLOWED, SUMMARY
from offnorm.runtime.datasets.entries import Entry
from offnorm.runtime.line.latest import Latest
from offnorm.runtime.model.options import Options
from offnorm.scoring import naming
from offnorm.scoring.harmless import Bank, Harmless
from offnorm.scoring.lesson import KINDS, Lesson
from offnorm.scoring.usual import Usual
from offnorm.updating import examining, forgiving, learning, releasing, verdicts
from tests import cloths, in_process, support

WIDTH = 96
MARK, HOLE, SCRATCH, RUST = np.eye(WIDTH, dtype=np.float32)[:4]


def noise(random, *shape):
    return 0.02 * random.standard_normal((*shape, WIDTH), np.float32)


@pytest.fixture(scope="module")
def usual():
    """Of one channel, whose level is 0.2 and whose top is 0.5, and of one whole-image error of 1."""
    return Usual.of(np.tile([0.5, 0.4, 0.2, 1.0], (20, 1)), 1, [noise(np.random.default_rng(0), 500)])


def bank_of(centre, allowance=0.0, count=40):
    entries = centre + noise(np.random.default_rng(1), count)
    return Bank(entries, np.full((count, 1), allowance, np.float32), np.arange(count) % 4)


def outputs(things, number=1.0):
    """A reconstructor's, for a tile of 12 x 12 cells with these features at some places."""
    features = noise(np.random.default_rng(2), 1, 12, 12)
    for (row, column), thing in things.items():
        features[0, row : row + 2, column : column + 2] += thing
    errors = np.linalg.norm(features, axis=-1, keepdims=True)
    return {"errors": tf.constant(errors), "local_0": tf.constant(features), "diffuse": tf.constant([[number]])}


def of_image(lesson, found):
    return lesson.on_image({name: value[0] for name, value in lesson.on_tiles(found).items()}, [12, 12])


def test_a_bank_gives_the_error_of_the_best_mix_and_can_do_without_an_image():
    bank, query = bank_of(MARK, count=10), MARK + noise(np.random.default_rng(3), 1)
    others = bank.entries[bank.owners != 2].astype(float)
    offsets = others - query
    gram = offsets @ offsets.T
    weights = np.linalg.solve(gram + mixing.PATCH_RIDGE * np.trace(gram) * np.eye(8), np.ones(8))
    expected = np.linalg.norm(weights / weights.sum() @ others - query)
    assert bank(tf.constant(query), tf.constant([2], tf.int64)).errors.numpy()[0] == pytest.approx(expected, rel=1e-3)
    assert bank(tf.constant(query), tf.range(4, dtype=tf.int64)).errors[0] > 100


def test_a_mark_is_forgiven_anywhere_and_a_defect_beside_it_is_not(usual):
    lesson = Lesson(harmless=Harmless(bank_of(MARK, allowance=4)), usual=usual)
    before = outputs({(2, 7): MARK, (5, 7): HOLE}, number=7.0)
    after = of_image(lesson, before)
    assert np.all(after["errors"] <= before["errors"][0])
    assert after["errors"][2:4, 7:9].numpy() == pytest.approx(0.2, abs=1e-3)
    assert np.array_equal(after["errors"][5:7, 7:9], before["errors"][0, 5:7, 7:9])
    assert after["diffuse"].numpy()[0] == pytest.approx(3.0) and ALLOWED in lesson.maps
    assert of_image(lesson, outputs({(5, 7): HOLE}, number=7.0))["diffuse"][0] == 7.0


@pytest.mark.parametrize(("peaks", "marks"), [((0.7, 0.55), 1), ((2.0, 0.9), 2), ((2.0, 0.7), 1), ((0.4, 0.3), 0)])
def test_an_images_worst_spot_is_a_mark_also_where_it_is_faint(peaks, marks):
    heat = np.zeros((12, 12))
    heat[2, 2], heat[8, 8] = peaks
    areas = forgiving.areas_of(heat)
    assert len(areas) == marks and all(area[2, 2] for area in areas[:1])


def test_a_condition_excuses_only_images_under_it(usual):
    harmless = Harmless(conditions=bank_of(MARK, allowance=4), ordinary=bank_of(0 * MARK))
    for summary, number, expected in ((MARK, 7.0, 3.0), (MARK, 2.0, 1.0), (0 * MARK, 7.0, 7.0), (HOLE, 7.0, 7.0)):
        found = harmless.on_image({SUMMARY: tf.constant(summary), "diffuse": tf.constant([number])}, usual)
        assert found["diffuse"].numpy()[0] == pytest.approx(expected)


def test_each_place_gets_its_own_kind_also_from_a_stored_lesson(usual, tmp_path):
    random = np.random.default_rng(4)
    looks = {"hole": HOLE + noise(random, 5), "scratch": SCRATCH + noise(random, 5)}
    namer, right = naming.Namer.fit(looks, usual)
    Lesson(harmless=Harmless(bank_of(MARK)), namer=namer, usual=usual).save(str(tmp_path))
    lesson = Lesson.load(str(tmp_path))
    things = {(0, 0): HOLE, (0, 10): SCRATCH, (10, 0): RUST, (2, 2): MARK}
    named = of_image(lesson, outputs(things))[KINDS]
    assert [lesson.names["kind"][int(named[place])] for place in list(things)[:3]] == ["hole", "scratch", "unknown"]
    assert right == 10


def test_the_least_fit_is_by_ridges_that_lack_each_defect(usual):
    random = np.random.default_rng(5)
    looks = {"hole": HOLE + 5 * noise(random, 4), "scratch": SCRATCH + 5 * noise(random, 3)}
    table, targets = np.asarray(usual.evened(np.vstack(list(looks.values())))), np.eye(2)[[0] * 4 + [1] * 3]
    fits = []
    for row in range(7):
        rest, wanted = np.delete(table, row, 0), np.delete(targets, row, 0)
        fits.append(max(table[row] @ np.linalg.solve(rest.T @ rest + naming.PENALTY * np.eye(WIDTH), rest.T @ wanted)))
    assert naming.Namer.fit(looks, usual)[0].least_fit == pytest.approx(naming.LEAST_FIT * np.median(fits), rel=1e-3)


def test_what_is_known_of_verdicts_at_once():
    def bad(*kinds):
        return [Entry("a.png", "a.png", anomalous=True, kind=kind) for kind in kinds]

    assert "Judge 1 more image as bad" in verdicts.too_few(bad("", ""))
    assert verdicts.too_few(bad("", "", "")) is None and verdicts.too_few([Entry("a.png", "a.png")]) is None
    (advice,) = verdicts.advice(bad("Thread top", "thread_top", "thread_top", "bad", "NG", "unknown", *["hole"] * 5))
    assert advice.startswith("thread_top has 3 verdicts")


def test_a_user_at_a_terminal_is_asked_until_the_answer_is_clear(monkeypatch):
    doubts = [verdicts.Doubt(Entry(name, name), "It is odd.") for name in "abc"]
    monkeypatch.setattr("sys.stdin", io.StringIO("\nyes\nG\nbad\ns\n"))
    assert command._ask(doubts, "doubts.html") == {"a": "good", "b": "bad", "c": "skip"}
    assert command._ask(doubts, "doubts.html") is None


@pytest.fixture(scope="module")
def cloth_model(once):
    return cloths.full_model(once)


def test_the_gate_takes_a_runs_limits_and_refuses_a_folder_that_the_line_would_not_follow(cloth_model, tmp_path):
    (tmp_path / "tfx").mkdir()
    (tmp_path / "config.yaml").write_text("evaluation: {min_recall: 0.9, max_auroc_drop: 0.1}")
    gate = releasing.Gate.of(str(tmp_path / "serving"), cloth_model.folder, None, ["evaluation.max_auroc_drop=0"])
    assert (gate.run, gate.limits.min_recall, gate.limits.max_auroc_drop) == (str(tmp_path), 0.9, 0)
    for folder, words in ((tmp_path, "is a run folder"), (cloth_model.folder, "is one model")):
        with pytest.raises(OffnormError, match=words):
            releasing.Gate.of(str(folder), cloth_model.folder)


def test_slips_stop_the_command_with_their_names_and_pictures(cloth_model, tmp_path):
    line = cloths.Line(11, region=True, tiling=True)
    line.write(tmp_path / "verdicts/good", 6, line.dotted)
    (hole,) = line.write(tmp_path / "verdicts/good", 1, line.holed)
    (twin,) = line.write(tmp_path / "verdicts/good", 1)
    (copy,) = line.write(tmp_path / "verdicts/bad", 1, lambda _: cloths.nudged(twin.path))
    result = in_process.outcome("learn", cloth_model.folder, tmp_path / "verdicts", "--out", tmp_path / "out")
    support.one_message(result, "2 verdicts may be wrong", "a plain defect", f"Compare bad/{copy.name}", "doubts.html")
    flags = shlex.split(result.stderr.rpartition(" add ")[2])
    assert flags == [f"--checked=good/{hole.name}", f"--checked=good/{twin.name}"]
    page = (tmp_path / "out/doubts.html").read_text()
    assert page.count("data:image/jpeg") == 3 and hole.name in page
    assert not (tmp_path / "out/model").exists()


def studied(model, parts, entries):
    return learning.study(examining.Examiner.of(parts), model.card, entries)


def rejected(result, make):
    images = [make() for _ in range(10)]
    return sum(result.inspector(np.float32(image[..., None] / 255).repeat(3, 2)).rejected for image in images)


def test_a_mark_outlasts_a_second_round_and_is_forgotten_with_its_verdicts(cloth_model, tmp_path):
    line = cloths.Line(12, region=True, tiling=True)
    dotted = line.write(tmp_path, 6, line.dotted)
    first = studied(cloth_model, Parts.of(cloth_model), dotted)
    assert not first.doubts and rejected(first, line.dotted) <= 2 and rejected(first, line.holed) == 10

    (contrary,) = line.write(tmp_path, 1, line.dotted, is_bad=True)
    second = studied(cloth_model, first.parts, [*line.write(tmp_path, 2), contrary])
    assert [doubt.entry for doubt in second.doubts] == [contrary] and rejected(second, line.dotted) <= 2

    third = studied(cloth_model, second.parts, [dataclasses.replace(entry, anomalous=True) for entry in dotted])
    assert not third.doubts and rejected(third, line.dotted) == 10


@pytest.mark.thorough
def test_slips_that_vouch_for_each_other_are_shown_beside_the_known_defect(cloth_model, tmp_path):
    line = cloths.Line(13, region=True, tiling=True)
    slips, known = line.write(tmp_path, 4, line.holed), line.write(tmp_path, 2, line.holed, is_bad=True)
    doubts = studied(cloth_model, Parts.of(cloth_model), [*line.write(tmp_path, 6, line.dotted), *slips, *known]).doubts
    assert {doubt.entry for doubt in doubts} == set(slips)
    assert all(doubt.like in known and doubt.box for doubt in doubts)


@pytest.mark.thorough
def test_a_running_line_takes_up_what_passes_the_gate(cloth_model, tmp_path):
    line = cloths.Line(14, region=True, tiling=True)
    line.write(tmp_path / "first/good", 3)
    line.write(tmp_path / "second/good", 6, line.dotted)
    line.write(tmp_path / "second/bad/hole", 5, line.holed)
    line.write(tmp_path / "tests/good", 4)
    line.write(tmp_path / "tests/bad", 4, line.holed)
    line.write(tmp_path / "tests/bad", 2)

    def learn(model, name, *more):
        release = ["--release", tmp_path / "line", "--test", tmp_path / "tests", *more]
        return in_process.outcome("learn", model, tmp_path / name, "--out", tmp_path / f"{name}-model", *release)

    refused = learn(cloth_model.folder, "first", "--set", "evaluation.min_recall=1")
    assert refused.returncode == 3 and "was not released" in refused.stderr and not list(tmp_path.glob("line/[0-9]"))
    assert learn(cloth_model.folder, "first").returncode == 0
    latest = Latest(str(tmp_path / "line"), Options())
    assert latest.model.predict(line.dotted())[0].is_anomaly
    assert learn(tmp_path / "first-model", "second", "--set", "evaluation.max_auroc_drop=1").returncode == 0
    latest.look()
    latest.look()
    assert latest.model.card.id == offnorm.load(tmp_path / "second-model").card.id
    dotted, holed = latest.model.predict([line.dotted(), line.holed()])
    assert not dotted.is_anomaly and holed.regions[0].kind == "hole"
