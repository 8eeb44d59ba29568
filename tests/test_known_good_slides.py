"""Slides and records: an annotation or a label that would go unread stops the run."""

import json
import shutil

import pytest
import shapely

from offnorm.data import records
from offnorm.slides import synthetic
from tests import support
from tests.advice import learned, listed, offered, refusal


def drawn(*labels):
    shape = shapely.geometry.mapping(shapely.box(0, 0, 64, 64))
    features = [{"geometry": shape, "properties": {"classification": {"name": label}}} for label in labels]
    return json.dumps({"type": "FeatureCollection", "features": features})


@pytest.fixture
def slides(tmp_path):
    (tmp_path / "slides").mkdir()
    (tmp_path / "drawn").mkdir()
    synthetic.write_array(str(tmp_path / "slides/case1.tiff"), support.noise(0, 384, 384))
    shutil.copy(tmp_path / "slides/case1.tiff", tmp_path / "slides/case2.tiff")
    return tmp_path / "slides"


def with_files(slides, use, files):
    for name, content in files.items():
        path = slides.parent / "drawn" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(content)
    return f"data.slides.{use}={slides.parent / 'drawn'}"


@pytest.mark.parametrize("use", ["include", "exclude"])
@pytest.mark.parametrize(
    "names",
    [
        ["case_1.geojson"],
        ["case1.geojson", "caes2.geojson"],
        ["case1.geojson", "case2.geojson.txt"],
        ["case1.geojson", "case2.qpdata"],
        ["case1.geojson", "old/case2.geojson"],
        ["case1.geojson", "case2.geojson", "case2 (more).geojson"],
        [],
    ],
)
def test_a_misnamed_annotation_stops_the_run(use, names, slides):
    setting = with_files(slides, use, dict.fromkeys(names, drawn("Region")))
    message = refusal(slides, setting)
    assert f"data.slides.{use}" in message and all(name in message for name in names[-1:])
    assert len(learned(slides, setting, *offered(message)[0])) == 2


def test_a_slide_without_a_file_is_used_whole_if_no_file_is_left_over(slides):
    (slides / "case1.tiff").rename(slides / "tumor_é.tiff")
    assert "tumor_é.tiff" in refusal(slides)
    setting = with_files(slides, "exclude", {"Tumor_e\u0301.GeoJSON": drawn("Tumor"), "README.md": "By Ann"})
    assert len(learned(slides, setting)) == 2


def test_two_files_for_one_slide_are_refused(slides):
    setting = with_files(slides, "exclude", {"case1.geojson": drawn("Tumor"), "case1.json": drawn("Tumor")})
    assert "are for one slide" in refusal(slides, setting)


@pytest.mark.parametrize(
    ("use", "labels", "more"),
    [
        ("include", ["Normal", "Exlude"], []),
        ("include", ["Normal", "Tumeur"], []),
        ("include", ["Tumor"], []),
        ("exclude", ["Tumor", "Tumour"], ["data.slides.exclude_classes=Tumor"]),
        ("exclude", ["Nekrose", "Nekrose 2"], ["data.slides.exclude_classes=Nekrose"]),
    ],
)
def test_a_misnamed_class_stops_the_run(use, labels, more, slides):
    given = [with_files(slides, use, {"case1.geojson": drawn(*labels)}), *more]
    message = refusal(slides, *given)
    assert f"class {labels[-1]} would be learned" in message
    assert len(learned(slides, *given, *offered(message)[0])) == 2
    with_files(slides, use, {"case1.geojson": drawn("Normal", *labels[:-1])})
    assert len(learned(slides, *given)) == 2


def test_an_exclusion_that_has_no_area_stops_the_run(slides):
    line = {"geometry": {"type": "LineString", "coordinates": [[0, 0], [64, 0], [64, 64]]}}
    assert "no area" in refusal(slides, with_files(slides, "exclude", {"case1.geojson": json.dumps([line])}))
    assert len(learned(slides, with_files(slides, "exclude", {"case1.geojson": drawn()}))) == 2


def test_an_annotation_beside_its_slide_is_not_passed_over(slides):
    (slides / "case1.geojson").write_text(drawn("Tumor"))
    (slides / "case2.xml").write_text("<Scanner/>")
    assert [len(learned(slides, *choice)) for choice in offered(refusal(slides))] == [2, 2]


def write_records(path, features):
    with records.writer(str(path)) as writer:
        for seed, more in enumerate(features):
            writer.write(
                records.example({records.IMAGE: support.encoded(support.noise(seed)), **more}).SerializeToString()
            )


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ({"qc": "OK"}, {"qc": "NG"}),
        ({"image/class/label": 1}, {"image/class/label": 0}),
        ({}, {"image/object/class/text": "hole"}),
        ({"label": "gut"}, {"label": "schlecht"}),
    ],
)
def test_records_whose_labels_would_go_unread(good, bad, tmp_path):
    data = tmp_path / "data/all.tfrecord"
    write_records(data, [good] * 30 + [bad] * 3)
    train, test = support.prepare(data, tmp_path, offered(refusal(data))[0])
    assert sum(train.examples.summary.counts.values()) == 30
    assert sorted(values["label"] for values in test.examples.values("eval")) == [0, 0, 0, 1, 1, 1]


def test_records_in_doubt_and_clear_ones(tmp_path):
    data = tmp_path / "data"
    write_records(data / "defects.tfrecord", [{"label": 0}, {"label": 1}])
    assert listed(data).source == "records"
    assert "no folder or label in the data is called 2" in refusal(data, "data.good=2")
    write_records(data / "defects.tfrecord", [{"label": 0}, {}])
    assert "Some records have no `label`" in refusal(data)
    write_records(data / "defects.tfrecord", [{"image/height": 24, "image/format": "png"}] * 2)
    assert "named like defects: defects.tfrecord" in refusal(data)
    assert listed(data, "data.good=defects").source == "records"
