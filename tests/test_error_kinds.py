"""A new kind of error is one class: nothing else has to name it."""

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import offnorm
from offnorm.calibration import passes
from offnorm.calibration.cases import CrossFitted
from offnorm.config.scoring import ThresholdSettings
from offnorm.data.records import Examples
from offnorm.reconstructors import known_errors
from offnorm.reconstructors.base import Term
from offnorm.reconstructors.codebook import kinds
from offnorm.reconstructors.codebook.kind import ErrorKind, Errors
from offnorm.reconstructors.stored import Trained
from offnorm.runtime.datasets.entries import Entry
from offnorm.updating import adapting
from tests import support

SIDE, CELLS = 56, 4


class Mean(tf.Module):
    def __init__(self):
        self.mean = tf.Variable(0.0, trainable=False)

    def adaptable(self):
        return {"mean": self.mean}


class Redness(ErrorKind):
    """How far red minus green lies from its mean over the training images."""

    kind = "redness"

    @classmethod
    def is_wanted(cls, settings):
        return True

    def __init__(self, context, widths):
        super().__init__(context, widths)
        self.books, self.terms = {"redness": Mean()}, [Term()]

    def row_specs(self, plan):
        return tf.TensorSpec([])

    def sample(self, by_pose, plan, seed):
        return tf.reduce_mean(by_pose["upright"]["redness"])

    def oddness(self, tables, blocks, random):
        return np.abs(tables - np.median(tables)) / 1e-4

    def fit(self, material, random):
        values, (fold_of,) = np.float32(material.tables), material.fold_of
        self.books["redness"].mean.assign(values[material.trusted].mean())
        without = [values[material.trusted & (fold_of != fold)].mean() for fold in range(material.folds)]
        self.without = tf.Variable(without, trainable=False)

    def describe(self, look):
        cells = tf.image.resize(look.tiles[..., :1] - look.tiles[..., 1:2], [CELLS, CELLS], "area")
        return {"redness": tf.reshape(cells, [-1, CELLS**2, 1])}

    def errors(self, features, fold):
        mean = self.books["redness"].mean if fold is None else tf.gather(self.without, fold)
        offsets = tf.reshape(features["redness"] - mean, [-1, CELLS, CELLS])
        return Errors([tf.abs(offsets)], [tf.abs(tf.reduce_mean(offsets, [1, 2]))])

    @classmethod
    def extend(cls, variables, images, folds):
        class Extension:
            def leave_out(self, fold):
                variables["mean"].assign(np.stack(images)[folds != fold].mean())

        return Extension()


def plate(seed, redder=0):
    random = np.random.default_rng(seed)
    return np.uint8(random.normal(120, 12, (SIDE, SIDE, 3)) + np.array([redder, 0, 0]))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("redness")
    (folder / "data").mkdir()
    for seed in range(24):
        Image.fromarray(plate(seed, redder=3 * (seed == 5))).save(folder / "data" / f"{seed}.png")
    kinds.KINDS.append(Redness)
    try:
        settings = [*support.SMALL_SETTINGS, support.NO_TOLERANCE, f"image.size={SIDE}", "split.holdout=0"]
        support.fit(folder / "data", folder, [*settings, "distribution.diffuse_weight=0"])
        yield folder
    finally:
        kinds.KINDS.remove(Redness)


def test_a_new_kind_screens_is_cross_fitted_and_counts_in_the_map_and_the_score(folder):
    trained, model = Trained(f"{folder}/reconstructor"), offnorm.load(folder)
    assert trained.description.diffuse_parts == ["whole", "redness"]
    assert [name.rpartition("/")[2] for name in trained.description.suspects] == ["5.png"]
    tile = tf.constant(plate(99)[None] / 255, tf.float32)
    assert len({float(trained(tile, tf.constant(fold, tf.int64))["diffuse"][0, 1]) for fold in range(5)}) == 5

    spotted = plate(99)
    spotted[:14, 42:, 0] += 6
    plain, tinted, found = model.predict([plate(99), plate(99, redder=2), spotted])
    assert not plain.is_anomaly and tinted.is_anomaly and found.is_anomaly
    assert found.regions[0].x > SIDE / 2 > found.regions[0].y


@pytest.mark.thorough
def test_a_new_kind_adapts(folder, tmp_path):
    entries = [Entry(str(tmp_path / f"{seed}.png"), f"{seed}.png") for seed in range(100, 120)]
    for seed, entry in enumerate(entries, 100):
        Image.fromarray(plate(seed, redder=2)).save(entry.path)
    adapting.adapt(str(folder), entries, ThresholdSettings(), f"{tmp_path}/adapted")
    as_before, tinted = offnorm.load(tmp_path / "adapted").predict([plate(99), plate(99, redder=2)])
    assert as_before.is_anomaly and not tinted.is_anomaly


def test_the_errors_that_training_hands_on_are_those_of_a_second_look(folder):
    trained, known = Trained(f"{folder}/reconstructor"), known_errors.load(f"{folder}/reconstructor")
    cases = list(CrossFitted(trained, Examples(f"{folder}/train-e")).cases(0, 5))
    for case, found in passes.Reconstructing(trained).over(cases, 5):
        assert known[case.key].keys() == found.keys()
        for name, values in found.items():
            np.testing.assert_allclose(known[case.key][name], values, rtol=1e-4, atol=1e-5)
