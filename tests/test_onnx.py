"""The ONNX export, against the SavedModel."""

import dataclasses
import json
import types

import numpy as np
import onnx
import pytest
import tensorflow as tf
from PIL import Image

import offnorm
from offnorm.base.errors import OffnormError
from offnorm.calibration.products import Recogniser
from offnorm.data import records
from offnorm.evaluation import pushing
from offnorm.export.agreement import Agreement, Reference
from offnorm.export.onnx import conversion, onnx_export, shifting
from offnorm.export.onnx.builder import Builder
from offnorm.export.onnx.layouts import LayoutBuilder
from offnorm.export.saved_model import building as saved
from offnorm.export.saved_model.parts import Parts
from offnorm.pipeline import cli
from offnorm.pipeline.commands import export as command
from offnorm.runtime.images import reading
from offnorm.runtime.model import engines, inputs
from offnorm.runtime.model.card import Card
from offnorm.runtime.model.frame import Levels, Roi, Stain
from offnorm.runtime.model.onnx_scorer import OnnxScorer
from offnorm.runtime.model.thresholds import ThresholdRule, Thresholds
from tests import in_process, onnx_models, released, support


@pytest.fixture(scope="module")
def old(once):
    return once("onnx-released", released.unpack)


@pytest.fixture(scope="module")
def old_gan(old):
    return offnorm.load(old / "gan-run")


@pytest.fixture(scope="module")
def photo(data):
    return np.asarray(Image.open(data / "test/painted_stain/000.png"))


def outputs_of(converted, pixels):
    session = engines.open_session(converted)
    found = session.run(None, inputs.feed(reading.from_array(pixels)))
    return dict(zip((output.name for output in session.get_outputs()), found, strict=True))


def assert_same(found, expected):
    assert found.keys() == expected.keys() - {"product"}
    for name, values in found.items():
        np.testing.assert_allclose(
            values, np.asarray(expected[name]), 1e-4, 5e-3 if values.ndim > 1 else 1e-3, err_msg=name
        )


def assert_runs_elsewhere(any_size, fixed, pixels, expected):
    """`pixels` have the usual size."""
    names = ["score", "p_value", "is_anomaly", "anomaly_map", *({"product_index"} & set(expected))]
    blob = {"pixels": pixels.transpose(2, 0, 1)[None].astype(np.float32, order="C")}
    runs = [(onnx_models.in_openvino, any_size, {"pixels": pixels[None].copy()})]
    runs += [
        (run, fixed, blob) for run in (onnx_models.in_onnx_runtime, onnx_models.in_openvino, onnx_models.in_opencv)
    ]
    for run, graph, feed in runs:
        for name, values in zip(names, run(graph, names, feed), strict=True):
            off = np.abs(values.ravel().astype(float) - np.ravel(expected[name]))
            # A patch whose nearest entries tie may get another one in another engine.
            assert (np.quantile(off, 0.9) if name == "anomaly_map" else off.item()) < 1e-3, (run.__name__, name)


def graphs_in(folder):
    return [(folder / name).read_bytes() for name in ("model.onnx", "model-fixed.onnx")]


def nodes_of(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_of(attribute.g)


def test_every_size_and_depth_scores_as_in_the_saved_model(onnx_folder, model, photo):
    alpha = np.broadcast_to(np.arange(160, 256, dtype=np.uint8)[:, None, None], (96, 96, 1))
    images = [
        *(photo, photo[:1, :1], np.tile(photo, (7, 5, 1)), np.tile(photo[:3], (1, 20, 1))),  # a sliver takes tiles
        *(photo[..., 0], np.dstack([photo, alpha]), np.dstack([photo[..., 0], alpha])),
        *(photo.astype(np.uint16) * 251, np.dstack([photo, alpha]).astype(np.uint16) * 257, photo / 255, photo * 1.0),
    ]
    scorer = OnnxScorer(str(onnx_folder), device="cpu")
    for pixels, expected in zip(images, model.predict(images), strict=True):
        found = scorer.score(reading.from_array(pixels))
        assert found["score"] == pytest.approx(expected.score, rel=1e-4, abs=1e-3), pixels.shape
        # The map's top deviation is stretched up to the score, and its rounding with it.
        is_top = expected.anomaly_map > np.quantile(expected.anomaly_map, 0.98)
        for where, within in ((~is_top, 5e-3), (is_top, 5e-3 + 5e-4 * abs(expected.score))):
            np.testing.assert_allclose(found["anomaly_map"][where], expected.anomaly_map[where], 1e-3, within)


def test_the_file_is_standard_and_needs_only_pixels(onnx_folder, model, photo):
    path = str(onnx_folder / "model.onnx")
    onnx.checker.check_model(path)
    assert {node.domain for node in nodes_of(onnx.load(path).graph)} == {""}
    session = engines.open_session(path)
    assert [(one.name, one.type) for one in session.get_inputs()] == [("pixels", "tensor(uint8)")]
    p_value, is_anomaly = session.run(["p_value", "is_anomaly"], {"pixels": photo[None]})
    (expected,) = model.predict(photo)
    assert (p_value[0], is_anomaly[0]) == (pytest.approx(expected.p_value), True)
    record = Agreement.load(str(onnx_folder))
    assert Card.load(str(onnx_folder)) == model.card and record.same_verdicts == record.images > 5


def test_the_files_run_in_openvino_and_the_fixed_one_in_opencv(onnx_folder, model, data):
    pixels = np.asarray(Image.open(data / "test/good/000.png"))
    assert_runs_elsewhere(*graphs_in(onnx_folder), pixels, model.run("pixels", pixels[None]))
    fixed = onnx.load(str(onnx_folder / "model-fixed.onnx"))
    assert [[side.dim_value for side in one.type.tensor_type.shape.dim] for one in fixed.graph.input] == [
        [1, 3, 96, 96]
    ]
    kinds = {node.op_type for node in fixed.graph.node}
    assert not kinds & {"Loop", "If", "Scan", "Shape", "NonZero"} and not any("Sequence" in kind for kind in kinds)


@pytest.mark.thorough
def test_tiles_a_region_of_interest_a_stain_and_products_convert(model, photo):
    parts = Parts.of(offnorm.load(model.folder))
    stain = Stain(mean=(1.2, 0.0, 0.0), deviation=(0.4, 0.05, 0.05))
    roi = Roi.of(np.hypot(*np.indices((60, 72)) - 30.3) < 28, (0.5, 0.4, 0.3))
    changes = {"tile": 56, "area": 160**2, "stain": stain, "roi": roi, "typical": (80, 96)}
    frame = model.card.frame.model_copy(update=changes)
    parts.trained.description.frame = frame
    distribution = dataclasses.replace(parts.distribution, roi=np.hypot(*np.indices((53, 41)) - 20.3) < 19)
    summary = model.predict(support.encoded(photo))[0].descriptors["summary"]
    recogniser = Recogniser(np.stack([-summary, summary]), np.array([0, 1]), np.float32([9, 9]), np.float32([0, 0]))
    products = {"nut": parts.thresholds, "bolt": parts.thresholds.model_copy(update={"image": 1e6})}
    thresholds = parts.thresholds.model_copy(update={"products": products})
    pixels = saved.Detector(parts.trained, distribution, thresholds, ["error"], recogniser).functions()[0]["pixels"]

    card = model.card.model_copy(update={"frame": frame, "thresholds": thresholds})
    graph, expected = types.SimpleNamespace(signatures={"pixels": pixels}), pixels(tf.constant(photo[None, :80]))
    converted = conversion.convert(graph, card, Builder())
    found = outputs_of(converted, photo[:80])
    assert_same(found, expected)
    assert_runs_elsewhere(converted, conversion.convert_fixed(graph, card, LayoutBuilder()), photo[:80], expected)
    assert (found["product_index"][0], found["is_anomaly"][0]) == (1, False)


@pytest.mark.parametrize("name", [pytest.param("codebook-run", marks=pytest.mark.thorough), "gan-run"])
def test_the_first_releases_models_convert(name, old, old_gan, tmp_path):
    model, pixels = old_gan if name == "gan-run" else offnorm.load(old / name), support.noise(0, 70, 50)
    onnx_export.export(model, [support.encoded(pixels)], str(tmp_path))
    assert_same(outputs_of(str(tmp_path / "model.onnx"), pixels), model.run("pixels", pixels[None]))


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["codebook-run", "gan-run", "run", "adapted", "learned", "tissue", "products"])
def test_released_models_run_in_openvino_and_opencv(name, old, once, tmp_path):
    model = offnorm.load((old if name.endswith("-run") else released.shared(once)) / name)
    pixels = support.noise(0, *model.card.frame.typical)
    onnx_export.export(model, [support.encoded(pixels)], str(tmp_path))
    assert_runs_elsewhere(*graphs_in(tmp_path), pixels, model.run("pixels", pixels[None]))


@pytest.mark.thorough
@pytest.mark.parametrize(
    "preset, settings",
    [
        ("gan", "image.size=16 image.tiling=true reconstructor.gan={filters:[6,4,4],epochs:1,max_steps:2,norm:batch}"),
        (
            "decoder",
            "image.size=56 reconstructor.backbone.name=facebook/dinov2-small reconstructor.decoder={steps:2,depth:2}",
        ),
    ],
)
def test_trained_reconstructors_convert(preset, settings, data, tmp_path):
    model = support.fit(data, tmp_path, [one.replace(":", ": ") for one in settings.split()], preset)
    record = onnx_export.export(model, sorted(map(str, data.glob("test/*/*"))), str(tmp_path / "onnx"))
    assert record.largest_score_difference < 1e-3 and record.same_verdicts == record.images
    pixels = np.asarray(Image.open(data / "test/good/000.png"))
    assert_runs_elsewhere(*graphs_in(tmp_path / "onnx"), pixels, model.run("pixels", pixels[None]))


def test_huge_images_and_the_models_levels(old_gan, monkeypatch):
    monkeypatch.setattr("offnorm.images.strips.STRIP_PIXELS", 700)
    frame = old_gan.card.frame.model_copy(update={"levels": Levels(white_16=1020, float_range=(-5, 505))})
    converted = conversion.convert(old_gan.graph, old_gan.card.model_copy(update={"frame": frame}), Builder())
    pixels = support.noise(1, 50, 50)
    expected = old_gan.predict(pixels)[0].score
    scores = [
        outputs_of(converted, same)["score"][0] for same in (pixels, pixels.astype(np.uint16) * 4, pixels * 2.0 - 5)
    ]
    scores += list(onnx_models.in_openvino(converted, ["score"], {"pixels": pixels[None]})[0])
    assert scores == pytest.approx([expected] * 4, abs=1e-3)


@pytest.mark.usefixtures("graphs_kept")
@pytest.mark.thorough
def test_the_command_writes_an_int8_copy_with_thresholds_of_its_own(run, data, model, onnx_folder, tmp_path):
    said = in_process.offnorm(
        "export", run, "--format", "onnx", "--precision", "int8", "--check", data / "test", "--out", tmp_path
    )
    card, record = Card.load(str(tmp_path)), Agreement.load(str(tmp_path))
    assert "thresholds rest on" in said and card.id != model.card.id == record.model_id
    assert 1e-3 < record.mean_score_difference < 1 and record.same_verdicts == record.images
    assert not (tmp_path / "model-fixed.onnx").exists()
    assert record.megabytes < 0.6 * Agreement.load(str(onnx_folder)).megabytes

    good = [found for found in model.predict(data.glob("test/*/*")) if not found.is_anomaly]
    scorer = OnnxScorer(str(tmp_path))
    rise = np.mean([scorer.score(reading.read(found.path))["score"] - found.score for found in good])
    assert card.thresholds.image == pytest.approx(model.card.thresholds.image + rise, abs=1e-4)
    found = outputs_of(str(tmp_path / "model.onnx"), reading.read(good[0].path).pixels)
    assert found["p_value"][0] == pytest.approx(card.thresholds.p_value(found["score"][0]))


def test_shifted_thresholds_keep_the_rate_whatever_defects_are_checked():
    random = np.random.default_rng(0)
    scores = np.sort(random.normal(size=999)).tolist()
    before = Thresholds(settings=ThresholdRule(), image=0, pixel=0, scores=scores).at_rate(0.05)
    before.products = {"nut": before.model_copy(), "rare": before.model_copy()}

    def shifted(rises, flagged, products):
        compared = [Reference("", 0, 0, is_anomaly, None) for is_anomaly in flagged]
        return shifting.shifted(before, compared, list(map(shifting.Rise, rises, rises, products)))

    rises = [*random.normal(0.7, 0.1, 20), *[1.2] * 10, *[9] * 30]
    after = shifted(rises, [False] * 30 + [True] * 30, ["nut"] * 20 + [None] * 40)
    new = random.normal(size=20_000)
    rate = np.mean(new + random.normal(0.7, 0.1, len(new)) > after.of("nut").image)
    assert rate == pytest.approx(np.mean(new > before.image), abs=0.006)
    assert after.of("rare").image == after.image == after.pixel == pytest.approx(after.at_rate(0.05).image)
    with pytest.raises(OffnormError, match="flags every image"):
        shifted([0.1], [True], [None])
    with pytest.raises(OffnormError, match="without --precision"):
        shifted([-2, 2], [False] * 2, [None] * 2)


def test_a_blessed_model_is_pushed_with_its_copy_or_not_at_all(old_gan, tmp_path, monkeypatch):
    examples, serving = records.Examples(str(tmp_path / "examples")), tmp_path / "serving"
    with records.writer(f"{examples.split_folder('reconstruction')}/part") as writer:
        for pixels in (support.noise(0), support.noise(1) / 255):
            writer.write(records.example({records.IMAGE: reading.from_array(pixels).encoded()}).SerializeToString())
    monkeypatch.setattr(pushing, "Model", lambda _: old_gan)
    with monkeypatch.context() as broken, pytest.raises(OffnormError, match="scores are off"):
        broken.setattr(conversion.decoding, "shades", lambda pixels, **_: tf.cast(pixels, tf.float32) * 900)
        pushing.push(old_gan.folder, None, str(serving), examples)
    assert not list(serving.glob("*"))

    pushing.push(old_gan.folder, None, str(serving))
    assert pushing.push(old_gan.folder, None, str(serving), examples) == str(serving / "1")
    assert json.loads((serving / "1/onnx/agreement.json").read_text())["images"] == 2
    OnnxScorer(str(serving / "1/onnx"))


@pytest.mark.thorough
def test_the_pipeline_writes_the_onnx_folder(data, tmp_path):
    in_process.offnorm("train", data, "--out", tmp_path, *support.PLUGIN, "--set", "pipeline.onnx=true")
    for version in ("model", "serving/1"):
        assert Agreement.load(str(tmp_path / version / "onnx")).model_id == Card.load(str(tmp_path / "model")).id


@pytest.mark.parametrize(
    "options, remedy",
    [
        ("--format litert --precision int8", "--format onnx"),
        ("--quantise --precision int8", "For ONNX, use --precision"),
        ("--format onnx --quantise", "--precision int8"),
        ("--format onnx --precision bfloat16", "--precision int8"),
        ("--format onnx --precision int4", "float32 or int8"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, remedy):
    with pytest.raises(OffnormError, match=remedy):
        command.run(cli.parser().parse_args(f"export run --check a --out b {options}".split()), None)


def test_onnx_is_the_default_format_unless_quantise_asks_for_litert():
    for options, expected in (("", "onnx"), ("--precision int8", "onnx"), ("--quantise", "litert")):
        assert command.format_of(cli.parser().parse_args(f"export run --check a --out b {options}".split())) == expected


def test_a_damaged_or_mixed_folder_gets_a_message(onnx_folder, old_gan, tmp_path):
    with pytest.raises(OffnormError, match="is missing"):
        OnnxScorer(str(tmp_path))
    old_gan.card.save(str(tmp_path))
    (tmp_path / "model.onnx").write_bytes((onnx_folder / "model.onnx").read_bytes()[:5000])
    with pytest.raises(OffnormError, match="is damaged"):
        OnnxScorer(str(tmp_path))
    (tmp_path / "model.onnx").unlink()
    (tmp_path / "model.onnx").symlink_to(onnx_folder / "model.onnx")
    with pytest.raises(OffnormError, match="another model's"):
        OnnxScorer(str(tmp_path))
