"""Options at loading, arrays, and what the light install does without SciPy and imagecodecs."""

import io
import os
import subprocess
import sys

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage, special

import offnorm
from offnorm.base.errors import UnreadableError
from offnorm.runtime.batch import overlays
from offnorm.runtime.images import reading
from offnorm.runtime.images.picture import Picture
from offnorm.runtime.model import conformal, regions
from offnorm.runtime.model.judge import Judge
from offnorm.runtime.model.onnx_model import load
from offnorm.runtime.model.options import Options
from offnorm.runtime.model.prediction import Prediction
from offnorm.runtime.model.regions import Region
from tests import in_process, red_model, support
from tests.red_model import part


@pytest.fixture(scope="module")
def red(tmp_path_factory):
    return red_model.write(tmp_path_factory.mktemp("red"))


def test_a_result_worked_out_by_hand(red):
    good, bad, unreadable = load(red).predict([part(spot=1, red=100), red_model.file(spot=3), b"no image"])
    assert (good.score, good.is_anomaly, good.regions, good.answer) == (10, False, [], None)
    assert good.p_value == pytest.approx((1 + 20) / 100)
    assert (bad.score, bad.is_anomaly, bad.regions) == (20, True, [Region(4, 8, 3, 3, 9, 20)])
    assert "not a PNG" in unreadable.error


@pytest.mark.parametrize(
    ("options", "lowest_flagged"),
    [({}, 116), ({"false_alarm_rate": 0.2}, 101), ({"false_alarm_rate": 0.01}, 120), ({"threshold": 7.25}, 73)],
)
def test_a_rate_or_a_threshold_moves_verdicts_and_regions(options, lowest_flagged, red):
    below, above = load(red, **options).predict([part(spot=1, red=lowest_flagged - step) for step in (1, 0)])
    assert (below.is_anomaly, len(below.regions), above.is_anomaly, len(above.regions)) == (False, 0, True, 1)


def test_small_regions_do_not_count_and_are_not_outlined(red):
    model, both = load(red, min_area=9, check_rate=0.2), part(spot=3)
    both[20, 20, 0] = 250
    small, large = model.predict([part(spot=2), both])
    assert (small.is_anomaly, small.regions, small.answer, small.score) == (False, [], "check", 20)
    assert large.is_anomaly and [region.area for region in large.regions] == [9]
    assert np.greater(*model.judge.outlined(large)).sum() == 9


def test_three_answers(red):
    found = load(red, check_rate=0.2).predict([part(spot=1, red=level) for level in (100, 101, 115, 116)])
    assert [one.answer for one in found] == ["good", "check", "check", "bad"]
    assert [one.is_anomaly for one in found] == [False, False, False, True]


def test_each_product_has_its_own_thresholds_and_an_unknown_one_is_flagged(red):
    low = load(red).card.thresholds
    high = low.model_copy(update={"scores": [score + 10 for score in low.scores]})
    judge = Judge(low.model_copy(update={"products": {"nut": low, "bolt": high}}), Options(0.2, min_area=2))
    nut, bolt, unknown = (judge.decide(Prediction(size=(2, 2)), 15, np.full((2, 2), 15), at) for at in (0, 1, -1))
    assert [(one.product, one.is_anomaly) for one in (nut, bolt, unknown)] == [
        ("nut", True),
        ("bolt", False),
        ("", True),
    ]
    assert (bolt.p_value, unknown.p_value) == pytest.approx((0.71, 0.01))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"false_alarm_rate": 5}, "Write 1% as 0.01"),
        ({"false_alarm_rate": 0.1, "threshold": 3}, "not both"),
        ({"threshold": float("nan")}, "must be a number"),
        ({"min_area": "9"}, "must be a number"),
        ({"min_area": -1}, "--min-area"),
        ({"check_rate": 0.01}, "above the false-alarm rate"),
        ({"threads": 0}, "--threads"),
    ],
)
def test_a_bad_option_is_named(options, words, red):
    with pytest.raises(offnorm.OffnormError, match=words):
        load(red, **options)


@pytest.mark.usefixtures("graphs_kept")
def test_the_saved_model_takes_the_same_options_and_unencoded_arrays(run, model, data, tmp_path, monkeypatch):
    paths = sorted(data.glob("test/*/*"))
    found, in_graph = model.predict(paths), model.run("strict", [path.read_bytes() for path in paths])
    for name in ("p_value", "is_anomaly"):
        assert [getattr(one, name) for one in found] == pytest.approx(in_graph[name].tolist())
    scores = in_graph["score"].astype(float)
    middle = float(np.median(scores))
    arguments = ["--threshold", middle, "--check-rate", 0.95, "--out", tmp_path]
    in_process.offnorm("predict", run, *paths, *arguments)
    rows = support.rows(tmp_path / "predictions.csv")
    assert [row["is_anomaly"] == "true" for row in rows] == [row["answer"] == "bad" for row in rows]
    assert [row["answer"] == "bad" for row in rows] == list(scores > middle)

    monkeypatch.setattr(Picture, "encoded", None)
    frames = [np.asarray(Image.open(path))[..., ::-1] for path in paths[:2]]
    found = model.predict([frames[0], frames[0][:50], frames[1]], bgr=True)
    assert [found[0].score, found[2].score] == pytest.approx(scores[:2], abs=1e-4) and found[1].size == (50, 96)


@pytest.mark.thorough
def test_loading_and_scoring_print_nothing(run, data):
    script = "import sys, offnorm; assert offnorm.load(sys.argv[1], min_area=1).predict(sys.argv[2])[0].regions == []"
    environment = {name: value for name, value in os.environ.items() if name != "TF_CPP_MIN_LOG_LEVEL"}
    command = [sys.executable, "-c", script, run, data / "test/good/000.png"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, cwd="/")
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


@pytest.mark.parametrize("seed", range(12))
def test_regions_and_rims_are_scipys(seed):
    random = np.random.default_rng(seed)
    values = ndimage.gaussian_filter(random.normal(size=random.integers(1, 60, 2)), seed % 3)
    threshold = np.quantile(values, random.uniform(0.2, 0.9))
    labels, _ = ndimage.label(values > threshold, np.ones((3, 3)))
    expected = [
        Region(x.start, y.start, x.stop - x.start, y.stop - y.start, (labels == at).sum(), values[labels == at].max())
        for at, (y, x) in enumerate(ndimage.find_objects(labels), 1)
    ]
    assert regions.find_regions(values, threshold, values.shape) == sorted(expected, key=lambda region: -region.peak)
    large = np.kron(labels > 0, np.ones((15, 15), bool))
    inside = ndimage.binary_erosion(large, iterations=1 + max(large.shape) // 400)
    assert np.array_equal(overlays.rim(large), large & ~inside)


@pytest.mark.parametrize(("count", "rank"), [(1, 1), (19, 19), (99, 95), (5000, 4951)])
def test_the_binomial_arithmetic_is_scipys(count, rank):
    found = [conformal.rate_quantile(count, rank, share) for share in (0.05, 0.95)]
    assert found == pytest.approx(special.betaincinv(count + 1 - rank, rank, [0.05, 0.95]), rel=1e-6)


def tiff(pixels, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, pixels, **options)
    return buffer.getvalue()


DEEP = np.random.default_rng(0).integers(0, 65536, (20, 30, 4), np.uint16)
DEEP_FILES = {
    **{f"png of {count}": (count, imagecodecs.png_encode) for count in (1, 2, 3, 4)},
    "grey lzw": (1, lambda pixels: tiff(pixels, compression="lzw", predictor=True)),
    "colour lzw": (3, lambda pixels: tiff(pixels, compression="lzw", predictor=True, rowsperstrip=8)),
    "big-endian lzw": (3, lambda pixels: tiff(pixels, compression="lzw", byteorder=">")),
    "turned lzw": (3, lambda pixels: tiff(pixels, compression="lzw", extratags=[(274, "H", 1, 6)])),
    "turned grey lzw": (1, lambda pixels: tiff(pixels, compression="lzw", extratags=[(274, "H", 1, 6)])),
    "float lzw": (1, lambda pixels: tiff(np.float32(pixels) / 7, compression="lzw", predictor=True)),
}


@pytest.mark.parametrize("name", DEEP_FILES)
def test_deep_files_keep_every_bit_without_imagecodecs(name, monkeypatch):
    channels, encode = DEEP_FILES[name]
    data = bytes(encode(DEEP[..., :channels].squeeze().copy()))
    expected = reading.decode(data).pixels
    monkeypatch.setattr(reading, "imagecodecs", None)
    found = reading.decode(data).pixels
    assert found.dtype == expected.dtype and np.array_equal(found, expected)


def test_real_files_are_read_alike_without_imagecodecs(shared, monkeypatch):
    paths = [str(path) for path in shared.glob("formats/*/*.*")]
    expected = [reading.read(path).digest() for path in paths]
    monkeypatch.setattr(reading, "imagecodecs", None)
    assert paths and [reading.read(path).digest() for path in paths] == expected


def test_a_rare_tiff_names_the_package_that_reads_it(monkeypatch):
    data = tiff(np.moveaxis(DEEP[..., :3], 2, 0), compression="lzw", photometric="rgb", planarconfig="separate")
    monkeypatch.setattr(reading, "imagecodecs", None)
    with pytest.raises(UnreadableError, match="pip install imagecodecs"):
        reading.decode(data)
