"""Marks in millimetres, and the size limit."""

import dataclasses

import cv2
import numpy as np
import pytest
import skimage.data
from fastapi.testclient import TestClient

from offnorm.config.image import ImageSettings
from offnorm.evaluation import gallery, report
from offnorm.evaluation.results import Metrics
from offnorm.runtime.images.picture import Picture
from offnorm.runtime.line import kept, server
from offnorm.runtime.line.inspector import Inspector
from offnorm.runtime.line.latest import Latest
from offnorm.runtime.line.measuring import marks, ruler
from offnorm.runtime.line.measuring.patch import Patch
from offnorm.runtime.model import onnx_model
from offnorm.runtime.model.options import Options
from offnorm.runtime.model.prediction import prepare
from offnorm.runtime.model.regions import find_regions
from offnorm.runtime.model.thresholds import Sensitivity
from offnorm.scoring import evidence
from tests import lines, red_model, stand_in, support
from tests.lines import red  # noqa: F401
from tests.station import rig
from tests.station.rig import BAD, GOOD, Rig

SIDE, CELL = 256, 16


def painted(length, is_scratch, colour):
    """Gravel with a mark, the mark's mask, and a map that is as blurred as a model's."""
    pixels, mask = np.dstack([skimage.data.gravel()[:SIDE, :SIDE]] * 3), np.zeros((SIDE, SIDE), np.uint8)
    cv2.ellipse(mask, ((100, 140), (length - 1, 2 if is_scratch else 0.7 * length), 30), 1, -1)
    pixels[mask > 0] = colour
    cells = cv2.resize(np.float32(mask), (SIDE // CELL,) * 2, interpolation=cv2.INTER_AREA)
    return pixels, mask, cv2.resize(10 * np.sqrt(cells / cells.max()), (SIDE // 2,) * 2)


@pytest.mark.parametrize("length", [8, 16, 32, 64])
def test_the_length_is_the_marks_and_not_the_blurs(length):
    for is_scratch in (False, True):
        for colour in ((255, 255, 255), (150, 60, 20), (40, 60, 160)):
            pixels, mask, anomaly_map = painted(length, is_scratch, colour)
            (region,) = find_regions(anomaly_map, 3, (SIDE, SIDE))
            mark = marks.find(Patch.around(region, Picture(pixels), anomaly_map, CELL))
            assert mark.length == pytest.approx(length, rel=0.25)
            assert mark.area == pytest.approx(mask.sum(), rel=0.35)
            assert length > 16 or max(region.width, region.height) > 1.25 * length


def test_a_black_mark_that_runs_into_black_cracks_is_rather_too_long_than_too_short():
    for length in (8, 16, 32, 64):
        pixels, _, anomaly_map = painted(length, False, (0, 0, 0))
        (region,) = find_regions(anomaly_map, 3, (SIDE, SIDE))
        assert (
            0.9 * length < marks.find(Patch.around(region, Picture(pixels), anomaly_map, CELL)).length < length + CELL
        )


def test_deep_grey_and_large_images_and_a_mark_in_a_corner():
    pixels, _, anomaly_map = painted(32, False, (255, 255, 255))
    floats = np.float32(pixels[..., :1]) / 1e4
    floats[120, 80] = np.nan
    for picture, values, zoom in (
        (np.uint16(pixels[..., :1]) * 16, anomaly_map, 1),
        (floats, anomaly_map, 1),
        (pixels.repeat(8, 0).repeat(8, 1), anomaly_map, 8),
        (pixels[128:, 84:], np.ascontiguousarray(anomaly_map[64:, 42:]), 1),
    ):
        (region,) = find_regions(values, 3, picture.shape[:2])
        mark = marks.find(Patch.around(region, Picture(picture), values, zoom * CELL))
        assert mark.length == pytest.approx(32 * zoom, rel=0.25)
        assert not np.array_equal(marks.painted_out(Picture(picture), [mark]).pixels, picture, equal_nan=True)


def test_a_region_of_any_size_and_place_can_be_looked_at():
    random = np.random.default_rng(0)
    for _ in range(25):
        height, width = random.choice([1, 2, 3, 9, 40, 700], 2)
        pixels = random.integers(0, random.choice([1, 256]), (height, width, random.integers(1, 5)))
        picture = Picture(pixels.astype(random.choice(["uint8", "uint16", "float32"])))
        anomaly_map = np.float32(random.normal(random.choice([2, 9]), random.choice([0, 1]), random.integers(1, 20, 2)))
        for region in find_regions(anomaly_map, 3, picture.size)[:2]:
            if mark := marks.find(Patch.around(region, picture, anomaly_map, random.choice([1, 30]))):
                assert 0 < mark.length <= np.hypot(height, width) + 3
                assert marks.painted_out(picture, [mark]).pixels.shape == pixels.shape


def test_a_speck_does_not_stand_for_a_large_region():
    pixels, _, _ = painted(8, False, (255, 255, 255))
    anomaly_map = np.pad(np.full((60, 60), 10, np.float32), [(40, 28), (20, 48)])
    (region,) = find_regions(anomaly_map, 3, (SIDE, SIDE))
    mark = marks.find(Patch.around(region, Picture(pixels), anomaly_map, CELL))
    assert mark is None or mark.length > 0.6 * region.width


def test_the_limit_passes_only_a_part_whose_marks_are_all_that_is_wrong(red):  # noqa: F811
    model, limit = onnx_model.load(red), ruler.Ruler(pixel_mm=0.5, min_length_mm=3)

    def judged(pixels, change=lambda found: found):
        prepared = prepare(pixels, model.card)
        return limit.applied(model, change(model.score(prepared)), prepared.picture)

    short, long = judged(red_model.part(spot=3)), judged(red_model.part(spot=6))
    assert (short.is_anomaly, short.regions[0].area_mm2, long.is_anomaly) == (False, 2.25, True)
    assert long.regions[0].length_mm == pytest.approx(6 * 2**0.5 * 0.5, rel=0.1)
    both = red_model.part(spot=3)
    both[20:28, 20:28, 0] = 190
    assert judged(both).is_anomaly
    unoutlined = judged(both, lambda found: dataclasses.replace(found, regions=found.regions[:1]))
    assert unoutlined.is_anomaly and unoutlined.note == ruler.NOT_THE_MARKS_ALONE

    def with_reason(reason):
        return lambda found: dataclasses.replace(found, regions=[dataclasses.replace(found.regions[0], reason=reason)])

    assert not judged(red_model.part(spot=3), with_reason(evidence.SURFACE)).is_anomaly
    assert judged(red_model.part(spot=3), with_reason("something is missing")).is_anomaly
    assert judged(red_model.part(spot=3), lambda found: dataclasses.replace(found, error="no part")).is_anomaly


def test_a_station_records_the_sizes_with_a_limit_and_without(tmp_path):
    for number, limit, verdicts in ((1, {}, [BAD, BAD]), (3, {"min_length_mm": 3}, [GOOD, BAD])):
        with Rig(rig.write_station(tmp_path, [3, 6], top={"pixel_mm": 0.5, **limit})) as line:
            assert line.plc.inspect(number, number + 1) == verdicts
        assert [one.views[0].longest["area_mm2"] for one in line.results()[-2:]] == [2.25, 9]
    assert line.results()[2].reason == "top: its marks are shorter than 3 mm"


def test_serve_gives_sizes_too(red, tmp_path):  # noqa: F811
    with kept.opened(str(tmp_path / "kept"), 10**6) as store:
        inspector = Inspector(Latest(str(red), Options()), store, ruler.Ruler(0.5, 3))
        client = TestClient(server.create_app(inspector, server.Limits()))
        short, long = (client.post("/predict", content=red_model.file(spot=spot)).json() for spot in (3, 6))
    assert (short["is_anomaly"], long["is_anomaly"], long["regions"][0]["area_mm2"]) == (False, True, 9)
    assert [row["area_mm2"] for row in support.rows(tmp_path / "kept/regions.csv")] == ["9.0"]


@pytest.mark.thorough
def test_watch_gives_sizes_too(red, tmp_path):  # noqa: F811
    with lines.command(red, tmp_path, "--pixel-mm", 0.5, "--min-length-mm", 3) as watch:
        (watch.camera / "a.png").write_bytes(red_model.file(spot=3))
        watch.rows(1)
    assert support.rows(watch.out / "predictions.csv")[0]["is_anomaly"] == "false"
    assert support.rows(watch.out / "regions.csv")[0]["area_mm2"] == "2.25"


def test_the_report_gives_the_smallest_defect_in_millimetres(tmp_path):
    model = stand_in.Model(str(stand_in.write(tmp_path)))
    model.card.thresholds.sensitivity = Sensitivity(width=8, found=True)
    for mpp, words in ((None, "of 8 px.</b>"), (100, "of 8 px (0.8 mm, or 0.503 mm² for a spot).</b>")):
        model.card.frame.mpp = ImageSettings(mpp=mpp).mpp
        page = report.render(model, Metrics(), [], {}, gallery.Gallery(), report.Background())
        assert words in page and ("--set image.mpp=100" in page) == (mpp is None)
