"""What an exported model answers when an image or a score is bad, and whose card it takes."""

import io
import shutil
import types

import numpy as np
import pytest
import tensorflow as tf

import offnorm
from offnorm.config.scoring import ThresholdSettings
from offnorm.export import litert
from offnorm.export.saved_model import building, verdicts
from offnorm.runtime.images.levels import Levels
from offnorm.runtime.images.measured import Scale
from offnorm.runtime.model.frame import Frame
from offnorm.runtime.model.judge import Judge
from offnorm.runtime.model.options import Options
from offnorm.runtime.model.prediction import Prediction
from offnorm.runtime.model.thresholds import ThresholdRule, Thresholds
from offnorm.updating import blinding, recalibrating
from offnorm.updating.inspecting import Inspector, Scored
from tests import released, support
from tests.test_bad_input import giant_png

FRAME = Frame(tile=32, stride=4, flexible=True, area=32**2, typical=(32, 32))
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


def calibrated(scores, image, **more):
    return Thresholds(settings=ThresholdRule(), image=image, pixel=image, scores=scores, **more)


ONE = calibrated([1, 2, 3, 4], 3)
PAIRED = calibrated([1, 2, 3, 4], 3, blocks=[0, 1, 2, 2])  # the last two scores count as one
TWO = calibrated([1, 2, 3, 4], 3, products={"nut": calibrated([1, 2, 3], 2), "bolt": calibrated([10, 20, 30, 40], 30)})
ABOVE_3 = float(np.nextafter(np.float32(3), np.float32(4)))
# Thresholds, product_index, score and a value of the map; then the verdict, and the p-value as worked out by hand.
VERDICTS = {
    "low": (ONE, None, -1e6, 0, False, 5 / 5),
    "between scores": (ONE, None, 2.5, 0, False, 3 / 5),
    "at the threshold": (ONE, None, 3, 0, False, 3 / 5),
    "at it in float32": (calibrated([0.05, 0.1], 0.1), None, float(np.float32(0.1)), 0, False, 2 / 3),
    "just above it": (ONE, None, ABOVE_3, 0, True, 2 / 5),
    "above all": (ONE, None, 5, 0, True, 1 / 5),
    "a high map alone": (ONE, None, 2.5, 9, False, 3 / 5),
    "weighted": (PAIRED, None, 3.5, 0, True, 1.5 / 4),
    **{f"a score of {value}": (ONE, None, value, 0, True, 1 / 5) for value in (np.nan, np.inf, -np.inf, 3e38, -3e38)},
    **{f"{value} in the map": (ONE, None, 0, value, True, 1 / 5) for value in (np.nan, -np.inf, -3e38)},
    "high for its product": (TWO, 0, 2.5, 0, True, 2 / 4),
    "low for its product": (TWO, 1, 25, 0, False, 3 / 5),
    "below a short product's scores": (TWO, 0, -1, 0, False, 4 / 4),
    "no number, of a product": (TWO, 1, np.nan, 0, True, 1 / 5),
    "no known product": (TWO, -1, 0, 0, True, 1 / 4),
}


@pytest.mark.parametrize("case", VERDICTS)
def test_the_graph_and_python_give_the_same_verdict(case):
    thresholds, product, score, in_map, is_anomaly, p_value = VERDICTS[case]
    anomaly_map = np.float32([[in_map, 0], [0, 0]])
    judged = Judge(thresholds, Options()).decide(Prediction(size=(2, 2)), score, anomaly_map, product)
    assert (judged.is_anomaly, judged.p_value) == (is_anomaly, pytest.approx(p_value))

    inspector = Inspector(lambda *_: Scored(score, anomaly_map, judged.product), thresholds, FRAME)
    assert inspector(anomaly_map).rejected == is_anomaly

    # With arguments and not constants, so that Grappler rewrites the graph as it does a served one.
    tables = types.SimpleNamespace(**verdicts.tables(thresholds))
    decide = tf.function(lambda found: verdicts.decide(found, tables, True), autograph=False)
    given = {"score": score, "anomaly_map": anomaly_map} | ({} if product is None else {verdicts.PRODUCT: product})
    found = decide({name: tf.constant(np.float32(value)[None]) for name, value in given.items()})
    assert (bool(found["is_anomaly"][0]), float(found["p_value"][0])) == (is_anomaly, pytest.approx(p_value))
    assert int(found["flagged_pixels"][0]) == bool(in_map)


def test_an_update_records_the_depth_of_the_defects_that_it_paints_on_measurements():
    """Values from 10 to 26 fill the shades from 0.1 to 0.9, and a defect differs by a quarter of black to white."""
    levels = Levels(scale=Scale(values=[10, 26], shades=[0, 1]))
    canvas = blinding.Canvas(lambda: support.encoded(np.full((32, 32, 3), 128, np.uint8)))

    def score(image, _):
        return Scored(float(np.sum(np.abs(image - 0.5) > 0.1)), image[..., 0])

    for frame, depth in ((FRAME, None), (FRAME.model_copy(update={"levels": levels}), pytest.approx(5))):
        inspector = Inspector(score, ONE, frame)
        effect = blinding.check(inspector, inspector, [canvas], "")
        assert effect.after.depth == depth
    assert "differ by 5 in the images' unit" in effect.describe()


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


def spoil(model):
    kernel = next(weight for weight in model.graph.weights if weight.shape.rank == 4)
    kernel.assign(kernel * np.nan)


def test_a_released_model_flags_what_is_no_number_and_knows_its_card(tmp_path):
    released.unpack(tmp_path)
    old, batch = offnorm.load(tmp_path / "gan-run"), GOOD[:1]
    spoil(old)
    unmended = serve(old, "serving_default", batch)
    assert np.isnan(unmended["score"][0])
    (found,) = old.predict(batch)
    assert found.is_anomaly is True and "not a number" in found.error
    assert old.run("serving_default", batch)["is_anomaly"][0]
    building.export_recalibrated(old, old.thresholds, {}, None, str(tmp_path / "copy"))
    copy = offnorm.load(tmp_path / "copy")
    assert not np.isnan(serve(copy, "serving_default", batch)["score"][0])
    spoil(copy)
    assert serve(copy, "serving_default", batch)["is_anomaly"][0]
    shutil.copy(tmp_path / "recalibrated/model" / old.card.FILE, f"{old.folder}/assets.extra")
    with pytest.raises(offnorm.OffnormError, match="another model's"):
        offnorm.load(old.folder)
