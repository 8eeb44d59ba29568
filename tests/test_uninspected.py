"""What was not inspected does not pass, and every remark reaches its image's row."""

import io

import numpy as np
import pytest
import tensorflow as tf
import tifffile
from PIL import Image, ImageFilter

import offnorm
from offnorm.base.errors import OffnormError
from offnorm.export.saved_model import verdicts
from offnorm.images import decoding
from offnorm.runtime import cli
from offnorm.runtime.images import properties, reading
from offnorm.runtime.images.levels import Levels
from offnorm.runtime.model import engines, inputs, intake, onnx_scorer
from offnorm.runtime.model.base import MORE_THAN_SPECKS
from offnorm.runtime.model.card import Card
from offnorm.runtime.model.frame import Frame, Tolerance
from offnorm.runtime.model.onnx_model import load
from offnorm.runtime.model.prediction import prepare
from offnorm.slides.outlining.results import SlideResult
from tests import red_model, support


@pytest.fixture(scope="module")
def red(tmp_path_factory):
    return red_model.write(tmp_path_factory.mktemp("red"))


def test_an_unreadable_image_is_an_anomaly(red, tmp_path):
    sources = [b"no image", red_model.file()[:80], tmp_path / "missing.png", red_model.part()[..., [0] * 5]]
    for options, answer in (({}, None), ({"check_rate": 0.2, "min_area": 50}, "bad")):
        for found in load(red, **options).predict(sources):
            assert (found.is_anomaly, found.answer, found.score) == (True, answer, None) and found.error


def test_the_table_rejects_an_unreadable_file(red, tmp_path):
    (tmp_path / "cut.png").write_bytes(red_model.file()[:80])
    (tmp_path / "good.png").write_bytes(red_model.file())
    assert cli.main(["predict", str(red), str(tmp_path), "--check-rate", "0.2", "--out", str(tmp_path / "out")]) == 1
    cut, good = support.rows(tmp_path / "out/predictions.csv")
    assert (cut["is_anomaly"], cut["answer"], cut["score"]) == ("true", "bad", "") and "cut off" in cut["error"]
    assert (good["is_anomaly"], good["answer"], good["error"], good["note"]) == ("false", "good", "", "")


def test_every_note_reaches_its_row(red, tmp_path):
    for side in range(33, 39):
        (tmp_path / f"{side}.png").write_bytes(red_model.file(side=side))
    (tmp_path / "strip.png").write_bytes(support.encoded(red_model.part()[:16]))
    assert cli.main(["predict", str(red), str(tmp_path), "--out", str(tmp_path / "out")]) == 0
    *larger, strip = support.rows(tmp_path / "out/predictions.csv")
    assert [f"size of {side} x {side} px" in row["note"] for side, row in enumerate(larger, 33)] == [True] * 6
    assert "size and shape of 32 x 16 px" in strip["note"] and "32 x 32 px" in strip["note"]


def tiff(*pages, **options):
    """Each page is pixels, or pixels and its own options."""
    buffer = io.BytesIO()
    with tifffile.TiffWriter(buffer, **options) as writer:
        for page in pages:
            pixels, own = page if isinstance(page, tuple) else (page, {"metadata": None})
            writer.write(pixels, **own)
    return buffer.getvalue()


def frames(kind, *pages, **options):
    return support.encoded(pages[0], kind, save_all=True, append_images=[*map(Image.fromarray, pages[1:])], **options)


GOOD, BAD = red_model.part(side=64), red_model.part(spot=12, side=64)
NOISE, LAYERS = support.noise(0, 200, 300), np.stack([GOOD[..., 0], BAD[..., 0]])
FURTHER_PICTURES = {
    "tiff": lambda: frames("TIFF", GOOD, BAD),
    "lzw tiff": lambda: frames("TIFF", GOOD, GOOD, BAD, compression="tiff_lzw"),
    "deep tiff": lambda: tiff(GOOD * np.float32(1), BAD * np.float32(1)),
    "smaller page": lambda: tiff(GOOD, BAD[::2, ::2]),
    "after a thumbnail": lambda: tiff(GOOD, (GOOD[::4, ::4], {"subfiletype": 1}), BAD),
    "thumbnail first": lambda: tiff((GOOD[::4, ::4], {"subfiletype": 1}), BAD),
    "unmarked thumbnail first": lambda: tiff(GOOD[::4, ::4], BAD),
    "page within a page": lambda: tiff((GOOD, {"subifds": 1}), BAD),
    "stack with one header": lambda: tiff((LAYERS, {"truncate": True, "metadata": {"axes": "ZYX"}}), imagej=True),
    "two channels": lambda: tiff((LAYERS, {"metadata": {"axes": "CYX"}}), ome=True),
    "infrared": lambda: tiff((np.dstack([GOOD, BAD[..., 0]]), {"photometric": "rgb", "extrasamples": [0]})),
    "gif": lambda: frames("GIF", GOOD, BAD),
    "webp": lambda: frames("WEBP", GOOD, BAD, lossless=True),
    "apng": lambda: frames("PNG", GOOD, BAD),
    "apng with a cover": lambda: frames("PNG", GOOD, BAD, default_image=True),
    "stereo jpeg": lambda: frames("MPO", GOOD, BAD),
}
ONE_PICTURE = {
    "copies": lambda: frames("TIFF", GOOD, GOOD, compression="tiff_lzw"),
    "marked thumbnail": lambda: tiff(GOOD, (GOOD[::4, ::4], {"subfiletype": 1})),
    "pyramid": lambda: tiff((GOOD, {"subifds": 2}), *((GOOD[::by, ::by], {"subfiletype": 1}) for by in (2, 4))),
    "unmarked pyramid": lambda: tiff(NOISE, NOISE[::2, ::2], NOISE[::4, ::4]),
    "unmarked thumbnail": lambda: frames("TIFF", BAD, np.asarray(Image.fromarray(BAD).resize((24, 24)))),
    "thumbnail of fewer bits": lambda: tiff(BAD.astype(np.uint16) * 16, BAD[::2, ::2]),
    "padding": lambda: tiff((np.dstack([GOOD, 0 * GOOD[..., 0]]), {"photometric": "rgb", "extrasamples": [0]})),
    "jpeg with a preview": lambda: frames("MPO", GOOD, GOOD[::2, ::2]),
}


@pytest.mark.parametrize("light_install", [False, True])
@pytest.mark.parametrize("name", FURTHER_PICTURES | ONE_PICTURE)
def test_a_further_page_is_told_from_a_thumbnail(name, light_install, monkeypatch):
    data = (FURTHER_PICTURES | ONE_PICTURE)[name]()
    if light_install:
        monkeypatch.setattr(reading, "imagecodecs", None)
    assert bool(reading.decode(data).unread) == (name in FURTHER_PICTURES)


def test_a_further_page_neither_passes_nor_is_trained_on(red, tmp_path):
    (found,) = load(red, min_area=1000).predict(FURTHER_PICTURES["tiff"]())
    assert found.is_anomaly and "first of its 2 pages" in found.error
    support.write_images(tmp_path / "data", [f"{number}.png" for number in range(6)])
    (tmp_path / "data/two.tif").write_bytes(FURTHER_PICTURES["tiff"]())
    with pytest.raises(OffnormError, match=r"two\.tif .only the first of its 2 pages"):
        support.prepare(tmp_path / "data", tmp_path)


def scaled(by, dtype=np.uint16):
    return lambda pixels: (pixels * float(by)).astype(dtype)


def grey(pixels):
    return pixels[..., 1]


def cast(pixels):
    return (pixels * (1.05, 1.0, 0.95)).astype(np.uint8)


def stained(pixels):
    return np.where(np.arange(32)[:, None, None] < 3, np.uint8([200, 0, 0]), pixels[..., 1:2])


TWELVE, SIXTEEN = Levels(white_16=4095, sixteen_bit=True), Levels(sixteen_bit=True)
UNIT = Levels(float_range=(0, 1))
# How the training images were stored and their levels; how a frame is stored; and why it is rejected.
KINDS = [
    (np.copy, Levels(), np.copy, ""),
    (np.copy, Levels(), cast, ""),
    (np.copy, Levels(), scaled(257), ""),
    (np.copy, Levels(), scaled(1 / 255, np.float32), ""),
    (np.copy, Levels(), scaled(1, np.int64), ""),
    (np.copy, Levels(), grey, intake.GREY),
    (np.copy, Levels(), lambda pixels: pixels[..., [1, 1, 1]], intake.GREY),
    (np.copy, Levels(), lambda pixels: pixels[..., ::-1], intake.SWAPPED),
    *((np.copy, Levels(), scaled(by), intake.TOO_LOW) for by in (1, 4, 16, 64)),
    (np.copy, Levels(), scaled(16, np.float32), intake.TOO_HIGH),
    (np.copy, Levels(), lambda pixels: np.float32(pixels / 128 - 1), intake.TOO_HIGH),
    (grey, Levels(), lambda pixels: pixels[..., [1, 1, 1]], ""),
    (grey, Levels(), stained, ""),
    (grey, Levels(), np.copy, intake.COLOUR),
    (scaled(16), TWELVE, scaled(14), ""),
    (scaled(16), TWELVE, np.copy, ""),
    (scaled(16), TWELVE, scaled(1), intake.TOO_LOW),
    (scaled(16), TWELVE, scaled(64), intake.TOO_HIGH),
    (scaled(16), TWELVE, scaled(257), intake.TOO_HIGH),
    (scaled(257), SIXTEEN, scaled(16), intake.TOO_LOW),
    (scaled(100), SIXTEEN, scaled(90), ""),
    (scaled(100), SIXTEEN, np.copy, intake.EIGHT_BIT),
    (scaled(1 / 255, np.float32), UNIT, np.copy, ""),
    (scaled(1 / 255, np.float32), UNIT, scaled(1, np.float32), intake.TOO_HIGH),
]


def intake_of(pictures, levels, tolerance=0.05):
    measured = [properties.measure(picture) for picture in pictures]
    sizes = {"tile": 32, "stride": 1, "flexible": True, "area": 32**2, "typical": pictures[0].size}
    frame = Frame(**sizes, levels=levels, tolerance=Tolerance(colour=tolerance))
    return intake.Intake(frame, {name: [one[name] for one in measured] for name in properties.WORDS})


@pytest.mark.parametrize(("trained", "levels", "given", "reason"), KINDS)
def test_the_runtime_and_the_graph_know_a_frame_of_another_kind(trained, levels, given, reason):
    expected = intake_of([reading.from_array(trained(red_model.part(seed))) for seed in range(20)], levels)
    picture = reading.from_array(given(red_model.part(99)))
    assert expected.problem(picture) == reason
    data = tf.constant(picture.encoded())
    assert verdicts.foreign(expected, decoding.decode(data, levels), decoding.is_deep(data)) == bool(reason)


def test_a_frame_of_another_kind_is_rejected_with_the_reason(red, tmp_path):
    model, rgb = load(red, min_area=1000), red_model.part(99)
    plain, declared = model.predict(rgb)[0], model.predict(rgb[..., ::-1], bgr=True)[0]
    assert (declared.score, declared.is_anomaly, declared.error, declared.note) == (plain.score, False, None, "")
    slips = model.predict([support.encoded(rgb[..., ::-1]), rgb[..., 1]]) + model.predict(rgb, bgr=True)
    assert [(one.is_anomaly, one.error) for one in slips] == [
        (True, reason) for reason in (intake.SWAPPED, intake.GREY, intake.SWAPPED)
    ]
    (tmp_path / "grey.png").write_bytes(support.encoded(rgb[..., 1]))
    assert cli.main(["predict", str(red), str(tmp_path), "--out", str(tmp_path / "out")]) == 1
    (row,) = support.rows(tmp_path / "out/predictions.csv")
    assert (row["is_anomaly"], row["error"]) == ("true", intake.GREY) and float(row["score"]) < 11.5


def test_a_file_that_states_its_bits_is_converted(red):
    bits = np.uint16(GOOD / 255 * 4095 + 0.5)[..., None] >> np.arange(11, -1, -1) & 1
    packed = np.packbits(bits).tobytes().ljust(2 * GOOD.size, b"\0")  # tifffile reads such files, but writes none
    twelve = tiff(np.frombuffer(packed, np.uint16).reshape(GOOD.shape))
    twelve = twelve.replace(np.uint16([16] * 3).tobytes(), np.uint16([12] * 3).tobytes(), 1)
    found, picture, _ = prepare(twelve, load(red).card)
    assert found.error is None
    np.testing.assert_allclose(picture.pixels / 65535, GOOD / 255, atol=0.5 / 4095 + 1e-5)


def test_the_signatures_and_the_onnx_file_flag_such_frames_themselves(model, onnx_folder, data):
    good = min(model.predict(sorted(data.glob("test/good/*"))), key=lambda found: found.score)
    rgb = np.asarray(Image.open(good.path))
    # With no threshold left, only the check of the frame's kind can flag.
    threshold = model.graph.image_threshold.numpy()
    model.graph.image_threshold.assign(1e9)
    try:
        slips = [rgb[..., ::-1], rgb[..., [1, 1, 1]], rgb.astype(np.uint16) * 16]
        files = [reading.encode_png(pixels) for pixels in (rgb, *slips)] + [frames("PNG", rgb, 0 * rgb)]
        assert model.graph.signatures["scores"](tf.constant(files))["is_anomaly"].numpy().tolist() == [0, 1, 1, 1, 1]
        assert model.run("pixels", np.stack([rgb, *slips[:2]]))["is_anomaly"].tolist() == [0, 1, 1]
    finally:
        model.graph.image_threshold.assign(threshold)
    session = engines.open_session(str(onnx_folder / onnx_scorer.FILE))
    flags = [session.run(["is_anomaly"], inputs.feed(reading.from_array(one)))[0][0] for one in (rgb, *slips)]
    assert flags == [False, True, True, True]


@pytest.mark.thorough
@pytest.mark.parametrize(
    "name", ["bottle", "colon", "colon_swapped", "juice", "magnetic_tile", "metal_plate", "planks"]
)
def test_real_good_images_are_of_their_own_kind(name, shared):
    train, test = (sorted((shared / name / split / "good").iterdir()) for split in ("train", "test"))
    expected = intake_of([reading.read(str(path)) for path in train[:: len(train) // 30]], Levels())
    assert not any(expected.problem(reading.read(str(path))) for path in test[::2])


def test_rust_on_a_bluish_plate_is_a_defect_and_no_swap(shared):
    train, rusty = (sorted((shared / "metal_plate" / split).iterdir()) for split in ("train/good", "test/defective"))
    expected = intake_of([reading.read(str(path)) for path in train[:20]], Levels())
    assert not any(expected.problem(reading.read(str(path))) for path in rusty)
    assert expected.problem(reading.read(str(train[-1])).swapped()) == intake.SWAPPED


@pytest.fixture(params=["saved", "onnx"])
def opened(request, run, onnx_folder):
    return lambda **options: offnorm.load(run, **options) if request.param == "saved" else load(onnx_folder, **options)


@pytest.mark.usefixtures("graphs_kept")
def test_min_area_passes_a_speck_and_never_a_wholly_wrong_part(opened, data):
    model = opened(min_area=96**2 + 1)  # so that every region is a small one
    good = min(model.predict(sorted(data.glob("test/good/*"))), key=lambda found: found.score)
    rgb = np.asarray(Image.open(good.path))
    speck, blurred = rgb.copy(), np.asarray(Image.fromarray(rgb).filter(ImageFilter.GaussianBlur(2)))
    both = blurred.copy()
    speck[40:46, 50:56] = both[40:46, 50:56] = (255, 0, 0)
    small, *wrong = model.predict([speck, blurred, both, 0 * rgb + np.uint8([120, 114, 102])])
    assert small.score > model.thresholds.image and not (small.is_anomaly or small.regions)
    assert all(found.is_anomaly and found.regions and found.note == MORE_THAN_SPECKS for found in wrong)


def test_min_area_does_not_pass_a_flagged_image_that_has_no_outline(tmp_path):
    folder = red_model.write(tmp_path)
    card = Card.load(str(folder))
    card.thresholds.pixel = 30  # as in presets whose map has a threshold of its own
    card.save(str(folder))
    (found,) = load(folder, min_area=4).predict(red_model.part(spot=20))
    assert found.is_anomaly and not found.regions


@pytest.mark.parametrize(
    ("counts", "is_flagged"),
    [
        ({"tiles": 100}, False),
        ({"tiles": 95, "blurred_tiles": 5}, None),
        ({"tiles": 60, "blurred_tiles": 40}, True),
        ({"tiles": 99, "unreadable_tiles": 1}, True),
        ({"tiles": 99, "nan_tiles": 1}, True),
        ({"tiles": 100, "is_mostly_abnormal": True}, True),
        ({"tiles": 0, "score": None}, True),
    ],
)
def test_a_slide_with_a_low_score_passes_only_if_it_was_inspected(counts, is_flagged):
    known = {"key": "k", "slide": "a.svs", "model_id": "m", "settings": {}, "mpp": None, "tile_pixels": 32, "score": 0}
    result = SlideResult(**known | counts)
    result.calibrate(list(range(30)), 0.05)
    assert result.is_anomaly is is_flagged
