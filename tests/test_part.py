"""The inspection follows a part that lies loose."""

import dataclasses
import functools
import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from scipy import ndimage

import offnorm
from offnorm.base.errors import OffnormError
from offnorm.data import part_example, part_picture, splitting
from offnorm.export import litert
from offnorm.export.onnx import onnx_export
from offnorm.export.onnx.builder import Symbol, tensor_info
from offnorm.export.onnx.layouts import LayoutBuilder
from offnorm.export.onnx.translation import Translator
from offnorm.export.saved_model import following
from offnorm.images import decoding, geometry, locating, posing, silhouette, studying
from offnorm.pipeline import load_config
from offnorm.runtime.images.picture import encode_png
from offnorm.runtime.model import examples, inputs, onnx_model, places
from offnorm.runtime.model.frame import Frame
from tests import figures, in_process, onnx_models, support
from tests.figures import belt, figure, laid

ABSENT, CUT_OFF, SEVERAL = (places.REASONS[one] for one in (places.ABSENT, places.CUT_OFF, places.SEVERAL))
SETTINGS = [*support.PLUGIN_SETTINGS, "image.size=64", "split.holdout=0"]
PLACE = (120.25, 60.5, 130.0)
GOOD = laid(figure(), *PLACE)
UNSEEN = {
    ABSENT: np.asarray(belt(1)),
    CUT_OFF: laid(figure(), 12, 70, 90),
    SEVERAL: laid(figure(), 150, 100, 20, laid(figure(), 50, 50, -70)),
}


def shot(image):
    return lambda convert: convert(tf.convert_to_tensor(image), decoding.shades)


def studied(draw, example, mask, **on):
    images = [laid(draw(), *place, belt(seed, **on)) for seed, place in enumerate(figures.places(6))]
    return studying.study(example / np.float32(255), mask, [lambda one=one: shot(one) for one in images], figures.SIZE)


BOX = np.pad(np.ones((72, 72), bool), [(39, 39), (64, 64)])


def off_by(found, expected):
    return np.hypot(*np.subtract(found[:2], expected[:2])), abs((found[2] - expected[2] + 180) % 360 - 180)


@pytest.fixture(scope="module")
def frame():
    part = studied(figure, laid(figure(), 100, 75, 0), BOX)
    part = studying.settled(part, np.array([0.95]), np.zeros((1, 6)))
    region = studying.region_of(part)
    return Frame(tile=64, stride=1, flexible=True, area=64**2, typical=part.window, part=part, roi=region)


def cyan_of(frame, pixels):
    """What a model would give that takes only cyan for a defect."""

    def score(image):
        seen = geometry.fit(image, frame)
        errors = tf.image.resize(tf.nn.relu(seen[..., 1:2] - seen[..., :1] - 0.2), frame.map_size)[..., 0]
        return {"score": tf.reduce_max(errors), "anomaly_map": errors}

    return following.inspect(score, shot(pixels), frame)


@pytest.fixture(scope="module")
def inspect(frame):
    traced = tf.function(functools.partial(cyan_of, frame), [tf.TensorSpec([None, None, 3], tf.uint8)], autograph=False)
    return lambda image: {name: value.numpy() for name, value in traced(image).items()}


def place_of(outputs):
    place, reason = places.take(dict(outputs))
    assert not reason
    return dataclasses.astuple(place)


def test_the_place_and_angle_are_found_to_a_fraction_of_a_pixel_under_any_lamp(inspect):
    for place, lamp in zip(figures.places(12, seed=1), np.linspace(0.6, 1.2, 12), strict=True):
        distance, turn = off_by(place_of(inspect(np.uint8((laid(figure(), *place) * lamp).clip(0, 255)))), place)
        assert distance < 0.3 and turn < 0.5


def test_dirt_inside_the_box_but_beside_the_part_is_hidden(inspect):
    dirty = GOOD.copy()
    for point in ((-20, -24), (24, 22)):
        x, y = map(round, figures.turned(point, *PLACE))
        dirty[y - 2 : y + 3, x - 2 : x + 3] = (0, 255, 255)
    assert inspect(dirty)["score"] == 0 and inspect(laid(figure(spot=figures.HAND), *PLACE))["score"] > 0.5


@pytest.mark.parametrize("zoom", [1, 4])
def test_the_map_and_the_place_are_in_the_images_own_pixels(inspect, zoom):
    found = inspect(laid(figure(spot=(0, 10)), *PLACE, belt(size=tuple(np.multiply(figures.SIZE, zoom))), zoom))
    values = found["anomaly_map"]
    middle = (np.add(ndimage.center_of_mass(values), 0.5) / values.shape * figures.SIZE)[::-1]
    assert middle == pytest.approx(figures.turned((0, 10), *PLACE), abs=0.4) and values.max() == found["score"]
    assert place_of(found)[:2] == pytest.approx(np.multiply(PLACE[:2], zoom), abs=0.3 * zoom)


def test_an_image_without_one_whole_part_has_its_reason(inspect):
    found = [places.take(inspect(image)) for image in (*UNSEEN.values(), GOOD[:1, :1])]
    assert [reason for _, reason in found] == [*UNSEEN, ABSENT]
    assert found[0][0] is None and found[1][0].x == pytest.approx(12, abs=1)


def test_the_next_part_coming_into_view_and_a_broken_part_are_inspected(inspect):
    for image in (laid(figure(), 5, 90, 0, GOOD), laid(figure(head=False), *PLACE)):
        distance, turn = off_by(place_of(inspect(image)), PLACE)
        assert distance < 1 and turn < 3


def test_finding_the_part_translates_to_a_fixed_graph_that_opencv_runs(frame, inspect):
    image, builder = laid(figure(spot=(0, 10)), 45, 100, -33), LayoutBuilder()

    @tf.function(autograph=False)
    def in_a_batch(pixels):
        return {name: value[None] for name, value in cyan_of(frame, pixels).items()}

    traced = in_a_batch.get_concrete_function(tf.TensorSpec(image.shape))
    found = Translator(builder).call(traced, Symbol("pixels", image.shape, dtype=np.dtype(np.float32)))
    outputs = [(tensor_info(name, np.float32, value.shape), value) for name, value in found.items()]
    graph = builder.model([tensor_info("pixels", np.float32, image.shape)], outputs).SerializeToString()
    expected = inspect(image)
    for run in (onnx_models.in_onnx_runtime, onnx_models.in_opencv):
        for name, values in zip(found, run(graph, list(found), {"pixels": np.float32(image)}), strict=True):
            assert np.abs(np.ravel(values) - np.ravel(expected[name])).mean() < 1e-3, name


@pytest.fixture(scope="module")
def folder(once):
    return once("part", lambda folder: support.fit(folder / "data", folder, [*figures.write_set(folder), *SETTINGS]))


@pytest.fixture(scope="module")
def exported(folder, load_graph_once):
    with load_graph_once():
        return offnorm.load(folder)


@pytest.mark.thorough
def test_the_saved_model_itself_rejects_an_image_without_one_whole_part(exported):
    lenient = offnorm.load(exported.folder, threshold=1e9)
    found = lenient.predict(UNSEEN.values())
    assert [one.error.split("; ")[0] for one in found] == list(UNSEEN) and all(one.is_anomaly for one in found)
    lenient.graph.image_threshold.assign(1e9)
    served = lenient.run("scores", [*map(encode_png, (GOOD, *UNSEEN.values())), b"no image"])
    assert served["is_anomaly"].tolist() == [False] + [True] * 4
    assert served[places.PROBLEM][:4].tolist() == [places.FOUND, places.ABSENT, places.CUT_OFF, places.SEVERAL]


@pytest.mark.thorough
def test_a_mask_of_the_image_is_cut_out_with_its_part(frame):
    spotted = laid(figure(spot=figures.HAND), *PLACE)

    def is_cyan(image):
        return image[..., 1] - image[..., 0] > 0.5

    seen = geometry.mask_as_seen(is_cyan(spotted / 255), encode_png(spotted), frame)
    expected = is_cyan(geometry.decode(encode_png(spotted), frame).numpy())
    assert (seen & expected).sum() > 0.8 * (seen | expected).sum()


@pytest.mark.thorough
@pytest.mark.usefixtures("graphs_kept")
def test_predict_writes_the_place_and_the_reason(folder, tmp_path):
    (tmp_path / "in").mkdir()
    for name, image in {"a": GOOD, "b": UNSEEN[ABSENT]}.items():
        Image.fromarray(image).save(tmp_path / "in" / f"{name}.png")
    in_process.outcome("predict", folder, tmp_path / "in", "--out", tmp_path / "out")
    good, empty = support.rows(tmp_path / "out" / "predictions.csv")
    assert [float(good[name]) for name in places.OUTPUTS[:3]] == pytest.approx(PLACE, abs=0.5)
    assert (empty["is_anomaly"], empty["part_x"]) == ("true", "") and ABSENT in empty["error"]
    assert part_picture.load(str(folder / "reconstructor")).width > 4 * part_picture.SIDE


@pytest.mark.thorough
def test_every_onnx_engine_agrees_and_litert_is_refused(exported, tmp_path):
    images = [GOOD, laid(figure(spot=(0, 10)), 45, 100, -33), *UNSEEN.values()]
    onnx_export.export(exported, [encode_png(GOOD)], str(tmp_path))
    light, expected, frame = onnx_model.load(tmp_path, device="cpu"), exported.predict(images), exported.card.frame
    images.append(np.pad(GOOD, [(0, 40), (0, 0), (0, 0)], mode="edge"))  # which only the graph for any size takes
    for found, wanted in zip(light.predict(images), [*expected, *exported.predict(images[-1])], strict=True):
        assert found.score == pytest.approx(wanted.score, rel=1e-3, abs=0.01) and found.error == wanted.error
        assert np.mean(np.abs(found.anomaly_map - wanted.anomaly_map) > 0.01) < 0.01
    assert found.place.x == pytest.approx(PLACE[0], abs=0.3)
    assert light.predict(examples.Example.made_up(0).picture(frame).pixels)[0].place.angle == pytest.approx(
        examples.PART_TURN, abs=1
    )
    fixed, names = (tmp_path / "model-fixed.onnx").read_bytes(), ["score", "is_anomaly", *places.OUTPUTS]
    feed = {inputs.INPUTS["uint8"]: np.float32(images[1].transpose(2, 0, 1)[None])}
    wanted = [expected[1].score, 1.0, *dataclasses.astuple(expected[1].place), places.FOUND]
    for run in (onnx_models.in_opencv, onnx_models.in_openvino):
        assert [float(np.ravel(one)[0]) for one in run(fixed, names, feed)] == pytest.approx(wanted, rel=1e-3, abs=0.02)
    with pytest.raises(OffnormError, match="Export it to ONNX"):
        litert.export(exported, False, [], str(tmp_path))


CASES = {
    "a nearly symmetric part": (figures.tile, {}, {}, 1),
    "a dark and grainy belt, and an example on white": (figure, {"level": 35, "grain": 12}, {"level": 255}, 1),
    "a box that is the whole example": (figure, {}, {}, 1),
    "an example from a finer camera": (figure, {}, {"size": (300, 400)}, 2),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.thorough
def test_other_parts_and_belts(case):
    draw, on, example_on, zoom = CASES[case]
    example = laid(draw(), 100, 75, 0, belt(**example_on), zoom)
    part = studied(draw, example, BOX.repeat(zoom, 0).repeat(zoom, 1) | ("whole" in case), **on)
    locator = locating.Locator(part)
    for seed, place in enumerate(figures.places(6, seed=2)):
        distance, turn = off_by(locator.find(shot(laid(draw(), *place, belt(seed + 9, **on))), 1).place(part), place)
        assert distance < 0.7 and turn < 1.5
    area = np.mean(np.asarray(draw())[..., 3] > 0) * (2 * figures.HALF) ** 2
    assert 0.95 * area < part.shape.mask.mean() * part.span**2 < 1.35 * area


def test_a_box_gives_up_a_soft_shadow_and_keeps_a_faint_piece():
    rows, columns = np.indices((256, 256))
    body, faint = (abs(rows - 128) < 30) & (abs(columns - 110) < 40), (abs(rows - 128) < 12) & (abs(columns - 170) < 25)
    shadow = 0.25 * ndimage.gaussian_filter(np.float32(np.roll(body, 18, 0)), 5)
    picture = np.where(body, 0.1, np.where(faint, 0.87, 0.8 - shadow))[None, ..., None].repeat(3, -1)
    found = silhouette.within((abs(rows - 128) < 75) & (abs(columns - 128) < 75), picture)
    assert found[ndimage.binary_erosion(body | faint, iterations=2)].all()
    assert not found[~ndimage.binary_dilation(body | faint, iterations=6)].any()


def test_a_hard_shadow_whose_length_varies_is_no_part_of_the_silhouette():
    rows, columns = np.indices((256, 256))
    body = (abs(rows - 110) < 30) & (abs(columns - 128) < 40)
    shadows = [np.any([np.roll(body, step, 0) for step in range(length)], 0) for length in range(4, 48, 5)]
    pictures = np.stack([np.where(body, 0.1, 0.8 - 0.15 * shadow) for shadow in shadows])[..., None].repeat(3, -1)
    found = silhouette.within((abs(rows - 128) < 75) & (abs(columns - 128) < 75), pictures)
    assert found[ndimage.binary_erosion(body, iterations=2)].all() and not found[150:].any()


@pytest.mark.thorough
def test_a_round_part_is_never_turned():
    part = studied(figures.washer, laid(figures.washer(), 100, 75, 0), BOX)
    found = locating.Locator(part).find(shot(laid(figures.washer(), *PLACE)), 1)
    assert part.is_round and np.array(found.place(part)) == pytest.approx((*PLACE[:2], 0), abs=0.3)


def test_a_pose_strains_turns_and_moves_and_can_be_undone():
    pose, points = tf.constant([[30, 20, 0.7, 0.1, -0.05, 0.03]]), posing.grid((3, 4), (10, 16))
    x, y = (row @ points for row in posing.matrix_of(pose))
    own = points[0] + 1j * points[1]
    expected = 30 + 20j + np.exp(0.7j) * (1.1 * own + (-0.05 + 0.03j) * own.conj())
    np.testing.assert_allclose(x[0].numpy() + 1j * y[0].numpy(), expected, atol=1e-4)
    np.testing.assert_allclose(np.vstack(posing.on_the_part(pose, x, y)), points[:2], atol=1e-4)
    ramp = np.add.outer(100 * (np.arange(25) + 0.5), np.arange(30) + 0.5).astype(np.float32)
    values, _ = posing.View.of(tf.constant(ramp[..., None]), tf.zeros(2), tf.constant([50.0, 60.0])).at(pose, points)
    np.testing.assert_allclose(values[0], (100 * expected.imag + expected.real) / 2, rtol=1e-5)


@pytest.mark.thorough
def test_a_training_image_without_the_part_stops_training_until_it_may_be_skipped(tmp_path):
    settings = [*figures.write_set(tmp_path), *SETTINGS]
    Image.fromarray(UNSEEN[CUT_OFF]).save(tmp_path / "data" / "half.png")
    with pytest.raises(OffnormError, match=r"1 of 15 .*half\.png \(the part is cut off.*--set part.on_unfound=skip"):
        support.prepare(tmp_path / "data", tmp_path / "stopped", settings)
    train, _ = support.prepare(tmp_path / "data", tmp_path / "skipped", [*settings, "part.on_unfound=skip"])
    for kept in (train.examples, train.properties):
        counts = {split: len(list(kept.values(split))) for split in kept.summary.counts}
        assert counts == kept.summary.counts and sum(counts.values()) == 14 and counts[splitting.RECONSTRUCTION]


@pytest.mark.thorough
def test_an_example_of_another_part_stops_training(tmp_path):
    settings = [*figures.write_set(tmp_path), *SETTINGS, "part.on_unfound=skip"]
    Image.fromarray(laid(figures.washer(), 100, 75, 0)).save(tmp_path / "example.png")
    with pytest.raises(OffnormError, match="was not found in the training images"):
        support.prepare(tmp_path / "data", tmp_path / "out", settings)


@pytest.mark.thorough
def test_train_shows_the_part_and_its_model_needs_neither_file(tmp_path):
    settings = support.as_flags([*figures.write_set(tmp_path, 24), *support.SMALL_SETTINGS])
    said = in_process.offnorm("train", tmp_path / "data", "--out", tmp_path / "run", *settings)
    assert "Found the part in 24 images" in said and "run/part.png" in said and (tmp_path / "run/part.png").exists()
    assert "as the model sees it" in (tmp_path / "run/report.html").read_text()
    shutil.rmtree(tmp_path / "data")
    (tmp_path / "example.png").unlink()
    headless, spotted = offnorm.load(tmp_path / "run").predict(
        [laid(figure(head=False), *PLACE), laid(figure(spot=(0, 10)), *PLACE)]
    )
    assert headless.is_anomaly and spotted.is_anomaly and spotted.regions and not headless.error


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (["part.example=a.png"], "part.example needs part.mask"),
        (["part.mask=a.png"], "part.mask needs part.example"),
        (["part.example=a.png", "part.mask=1,2,3"], "x,y,width,height"),
        (["part.example=a.png", "part.mask=b.png", "image.roi=c.png"], "leave one of them out"),
        (["part.on_unfound=skip"], "no effect"),
    ],
)
def test_settings_that_do_not_go_together(settings, words):
    with pytest.raises(OffnormError, match=words):
        load_config(None, None, settings)


def test_masks_and_boxes_as_users_give_them(tmp_path):
    Image.fromarray(GOOD).save(tmp_path / "example.png")

    def read(mask):
        if isinstance(mask, np.ndarray):
            Image.fromarray(mask).save(tmp_path / "mask.png")
            mask = tmp_path / "mask.png"
        config = load_config(None, None, [f"part.example={tmp_path}/example.png", f"part.mask={mask}"])
        return part_example.read(config.part)[1]

    for mask in (np.uint8(BOX), BOX.repeat(2, 0).repeat(2, 1), "64,39,72,72", "[64, 39, 72, 72]", "64 39 72 72"):
        assert np.array_equal(read(mask), BOX)
    refused = {"all black": BOX & False, "one shape": BOX[:, :150], "background": ~BOX, "not fit": "164,39,72,72"}
    for words, mask in refused.items():
        with pytest.raises(OffnormError, match=f"part.mask.*{words}"):
            read(mask)


def test_a_changed_example_or_mask_reruns_data_prep(tmp_path):
    from offnorm import components

    def key(example, mask):
        for name, pixels in {"example": example, "mask": mask}.items():
            Image.fromarray(pixels).save(tmp_path / f"{name}.png")
        config = load_config(None, None, [f"part.{name}={tmp_path}/{name}.png" for name in ("example", "mask")])
        return json.dumps(components.DataPrep("data", config, fingerprint="same").exec_properties, sort_keys=True)

    assert len({key(GOOD, BOX), key(GOOD, BOX), key(GOOD[::-1], BOX), key(GOOD, np.roll(BOX, 1))}) == 3
