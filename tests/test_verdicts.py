"""What an exported model answers when an image or a score is bad, and whose card it takes."""

import io
import shutil

import numpy as np
import pytest
import tensorflow as tf

import offnorm
from offnorm.config.scoring import ThresholdSettings
from offnorm.export import litert
from offnorm.export.saved_model import building, verdicts
from offnorm.updating import recalibrating
from tests import released, support
from tests.test_bad_input import giant_png

GOOD = [support.encoded(support.noise(seed, 32, 32)) for seed in range(2)]
# Finite, so that the reader takes it, but its errors overflow.
OVERFLOWING = np.where(support.noise(0, 32, 32) > 127, 3.4e38, -3.4e38).astype(np.float32)


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


@pytest.fixture(scope="module")
def small(once):
    def build(folder):
        (folder / "data").mkdir(parents=True)
        for seed in range(20):
            (folder / "data" / f"{seed}.png").write_bytes(support.encoded(support.noise(seed, 32, 32)))
        settings = [*support.PLUGIN_SETTINGS, "export.outputs=[pixel_flags]"]
        support.fit(folder / "data", folder, settings)

    return offnorm.load(once("small-model", build))


def serve(model, signature, batch):
    """As a server would, with none of `Model`'s own care."""
    return {name: value.numpy() for name, value in model.graph.signatures[signature](tf.constant(batch)).items()}


def test_what_is_no_number_is_flagged_after_the_graph_is_optimised(small):
    scores = np.float32([np.nan, np.inf, -np.inf, -1e6, -1e6])
    maps = np.full((5, 2, 2), -1e6, np.float32)
    maps[3, 0, 0] = np.nan
    decide = tf.function(lambda found: verdicts.decide(found, small.graph, True), autograph=False)
    found = decide({"score": tf.constant(scores), "anomaly_map": tf.constant(maps)})
    assert found["is_anomaly"].numpy().tolist() == [True, True, True, True, False]
    assert found["p_value"].numpy() == pytest.approx([1 / (1 + len(small.card.thresholds.scores))] * 4 + [1])
    assert found["flagged_pixels"].numpy().tolist() == [0, 0, 0, 1, 0]


def test_bad_images_are_flagged_and_leave_their_batch_alone(small):
    bad = [b"", b"text", GOOD[0][:200], b"\xff\xd8\xff", b"BM", giant_png(), npy(np.full((4, 4, 3), np.nan, "f4"))]
    alone = serve(small, "strict", GOOD)
    found = serve(small, "serving_default", [GOOD[0], *bad, GOOD[1]])
    for name, values in alone.items():
        np.testing.assert_array_equal(found[name][[0, -1]], values)
    assert np.isnan(found["score"][1:-1]).all()
    assert found["is_anomaly"][1:-1].all() and found["pixel_flags"][1:-1].all()
    assert found["p_value"][1:-1] == pytest.approx(1 / (1 + len(small.card.thresholds.scores)))
    with pytest.raises(tf.errors.InvalidArgumentError, match="over 150,000,000 pixels"):
        serve(small, "strict", [giant_png()])


def test_the_scores_signature_has_no_map(small):
    batch = [*GOOD, b"text"]
    found, whole = serve(small, "scores", batch), serve(small, "serving_default", batch)
    assert set(found) == {"score", "p_value", "is_anomaly", "flagged_pixels", "flagged_share"}
    for name, values in found.items():
        np.testing.assert_array_equal(values, whole[name])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_score_that_is_no_number_is_an_anomaly_and_an_error(small):
    served = serve(small, "serving_default", [npy(OVERFLOWING)])
    assert np.isnan(served["score"][0]) and served["is_anomaly"][0]
    found, sound = small.predict([OVERFLOWING, GOOD[0]])
    assert found.is_anomaly is True and "not a number" in found.error
    assert sound.error is None


@pytest.mark.parametrize("quantise", [False, True])
def test_litert_flags_what_is_no_number(quantise, small, tmp_path):
    (tmp_path / "a.png").write_bytes(GOOD[0])
    litert.export(small, quantise, [str(tmp_path / "a.png")], str(tmp_path))
    run = tf.lite.Interpreter(str(tmp_path / litert.FILE)).get_signature_runner()
    image = np.float32(support.noise(0, 32, 32)[None] / 255)
    assert not run(image=image)["is_anomaly"][0]
    for value in (np.nan, np.inf, -np.inf):
        image[0, 3, 3, 0] = value
        found = run(image=image)
        assert found["is_anomaly"][0]
        assert found["p_value"][0] == pytest.approx(1 / (1 + len(small.card.thresholds.scores)), rel=1e-3)  # float16


def test_a_model_with_another_models_card_is_refused(small, tmp_path):
    support.write_images(tmp_path / "new", [f"{index}.png" for index in range(6)])
    paths = [str(path) for path in (tmp_path / "new").iterdir()]
    recalibrating.recalibrate(offnorm.load(small.folder), paths, ThresholdSettings(), str(tmp_path / "model"))
    copy = offnorm.load(tmp_path)
    assert copy.card.id != small.card.id
    shutil.copy(f"{small.folder}/{small.card.FILE}", tmp_path / "model/assets.extra")
    with pytest.raises(offnorm.OffnormError, match="another model's"):
        offnorm.load(tmp_path)


def test_a_released_model_flags_what_is_no_number_and_knows_its_card(tmp_path):
    released.unpack(tmp_path)
    old, batch = offnorm.load(tmp_path / "gan-run"), GOOD[:1]
    kernel = next(weight for weight in old.graph.weights if weight.shape.rank == 4)
    kernel.assign(kernel * np.nan)
    unmended = serve(old, "serving_default", batch)
    assert np.isnan(unmended["score"][0])
    (found,) = old.predict(batch)
    assert found.is_anomaly is True and "not a number" in found.error
    assert old.run("serving_default", batch)["is_anomaly"][0]
    building.save_as_new_model(old.graph, old.card, str(tmp_path / "copy"))
    assert serve(offnorm.load(tmp_path / "copy"), "serving_default", batch)["is_anomaly"][0]
    shutil.copy(tmp_path / "recalibrated/model" / old.card.FILE, f"{old.folder}/assets.extra")
    with pytest.raises(offnorm.OffnormError, match="another model's"):
        offnorm.load(old.folder)
