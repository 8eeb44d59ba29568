"""What was not inspected does not pass, and every remark reaches its image's row."""

import pytest

from offnorm.runtime import cli
from offnorm.runtime.onnx_model import load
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
