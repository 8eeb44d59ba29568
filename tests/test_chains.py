"""After any chain of updates, ONNX agrees with the SavedModel, and both reject a hole and an empty frame."""

import dataclasses
import random

import numpy as np
import pytest

import offnorm
from offnorm.config.scoring import ThresholdSettings
from offnorm.export.onnx import onnx_export
from offnorm.runtime.model.onnx_model import OnnxModel
from offnorm.updating import learning, recalibrating
from tests import cloths, in_process, support

UPDATES = ("adapt", "learn", "recalibrate")
BACKBONES = {"pyramid": cloths.PYRAMID, "real": [*support.SMALL_SETTINGS, "image.size=56"]}


def updated(model, update, line, folder):
    """The new model, and the images that it was given."""
    out = str(folder / "model")
    if update == "learn":
        entries = line.write(folder / "good", 4) + line.write(folder / "bad", 8, line.faint, is_bad=True)
        dotted = line.write(folder / "good", 5, line.dotted)
        entries += dotted
        entries += [dataclasses.replace(one, kind="hole") for one in line.write(folder / "bad", 3, line.holed, True)]
        learning.learn(model.folder, entries, out, checked=[one.name for one in dotted])  # a ring's rim is a streak
        return offnorm.load(out), entries
    if update == "adapt":
        line.lamp = 1.6 - line.lamp
    entries = line.write(folder / "good", 20) + line.write(folder / "good", 1, line.holed)
    if update == "adapt":
        rows = [f"{entry.path},{entry.group}" for entry in entries]
        (folder / "good.csv").write_text("\n".join(["path,group", *rows]))
        in_process.offnorm("adapt", model.folder, folder / "good.csv", "--out", out)
    else:
        recalibrating.recalibrate(model, entries, ThresholdSettings(), out)
    return offnorm.load(out), entries


def check(model, line, given=()):
    """`given` are the last update's own images, on which errors tie most often."""
    black = np.zeros_like(line.empty())
    bad = [line.holed(product) for product in line.names for _ in range(3)] + [line.empty(), black]
    good = [line.good(product) for product in line.names for _ in range(20 // len(line.names))]
    found = model.predict([*bad, *good, *given])
    assert all(one.is_anomaly for one in found[: len(bad)])
    assert sum(one.is_anomaly for one in found[len(bad) :][: len(good)]) <= 8
    return [*bad, *good, *given], found


def worst_kinds(results):
    return [one.regions[0].kind for one in results]


def run_chain(model, line, steps, folder):
    given = []
    assert model.card.frame.tiled == line.tiling and bool(model.card.thresholds.products) == line.products
    for number, step in enumerate(steps):
        if step in UPDATES:
            model, entries = updated(model, step, line, folder / str(number))
            given = [entry.path for entry in entries]
        images, found = check(model, line, given)
        if step == "learn":
            assert sum(one.is_anomaly for one in model.predict([line.dotted() for _ in range(10)])) <= 3
        if "learn" in steps[: number + 1]:
            assert "hole" in worst_kinds(found[: 3 * len(line.names)])
        if step == "export":
            onnx_export.export(model, given, str(folder / str(number)))
            copied = OnnxModel(str(folder / str(number))).predict(images)
            assert [one.score for one in copied] == pytest.approx([one.score for one in found], rel=1e-3, abs=5e-3)
            assert [one.product for one in copied] == [one.product for one in found]
            assert worst_kinds(copied[: 3 * len(line.names)]) == worst_kinds(found[: 3 * len(line.names)])
            # A calibration image may be the threshold itself.
            clear = [abs(one.score - model.thresholds.of(one.product).image) > 0.01 for one in found]
            verdicts = np.array([[one.is_anomaly for one in results] for results in (found, copied)])
            assert np.array_equal(*verdicts[:, clear])


@pytest.mark.parametrize("updates", ["learn", pytest.param("learn adapt", marks=pytest.mark.thorough)])
def test_updating_and_exporting_with_a_region_products_groups_and_tiles(updates, once, tmp_path):
    run_chain(cloths.full_model(once), cloths.full_line(9), [*updates.split(), "export"], tmp_path)


@pytest.mark.thorough
@pytest.mark.parametrize("seed", range(1, 5))
def test_a_random_chain(seed, tmp_path):
    draw = random.Random(seed)
    line = cloths.Line(seed, *(draw.random() < 0.6 for _ in range(4)))
    steps = [*UPDATES, draw.choice(UPDATES)]
    draw.shuffle(steps)
    steps.insert(draw.randrange(1, len(steps)), "export")
    model = line.train(tmp_path / "trained", BACKBONES["pyramid" if line.tiling else "real"])
    run_chain(model, line, [*steps, "export"], tmp_path)
