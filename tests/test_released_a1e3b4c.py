"""What users stored with commit a1e3b4c opens with today's code, and its models can still be changed."""

import contextlib
import json
import shutil
import sqlite3

import numpy as np
import pytest
from PIL import Image

import offnorm
from offnorm.calibration import passes
from offnorm.export.saved_model import building
from offnorm.export.saved_model.parts import Parts
from offnorm.pipeline import lineage
from offnorm.reviewing import store
from offnorm.runtime.images import masks
from offnorm.runtime.line import ledger
from offnorm.runtime.model import onnx_model
from offnorm.slides.outlining.results import SlideResult
from tests import in_process, lines, released, reviews, support

CODEBOOKS = ("run", "adapted", "learned", "tissue", "products")
MADE_IN = "/tmp/offnorm-release"
WITHIN = {"abs": 2e-3, "rel": 1e-4}  # TensorFlow's kernels vary with the processor


def each(quick, thorough=()):
    """Runs a test with each of these models."""
    slow = [pytest.param(name, marks=pytest.mark.thorough) for name in thorough if name not in quick]
    return pytest.mark.parametrize("name", [*quick, *slow])


@pytest.fixture(scope="module")
def old(once):
    return released.shared(once)


class Recorded:
    """What the release made of the probes."""

    def __init__(self, old, name):
        folder = old / "predicted" / name
        self.rows = support.rows(folder / "predictions.csv")
        self.paths = [old / row["path"].removeprefix(f"{MADE_IN}/") for row in self.rows]
        self.scores = [float(row["score"]) for row in self.rows]
        self.maps = [np.load(folder / row["map"]) for row in self.rows]
        assert len(self.rows) == 13

    def assert_same_maps(self, maps):
        as_saved = [masks.resize_map(one, self.maps[0].shape) for one in maps]
        np.testing.assert_allclose(as_saved, self.maps, atol=5e-3, rtol=1e-3)

    def assert_same_scores(self, model):
        found = model.predict(self.paths)
        assert [one.score for one in found] == pytest.approx(self.scores, **WITHIN)
        assert [one.product or "" for one in found] == [row.get("product", "") for row in self.rows]
        self.assert_same_maps([one.anomaly_map for one in found])
        return found

    def assert_same_verdicts(self, model):
        for found, row in zip(self.assert_same_scores(model), self.rows, strict=True):
            assert found.p_value == pytest.approx(float(row["p_value"]), abs=1e-5)
            assert found.is_anomaly == (row["is_anomaly"] == "true" or bool(found.error))


def dimmed(path):
    return np.uint8(0.8 * np.asarray(Image.open(path)))


@pytest.fixture
def more_dim(old, tmp_path_factory):
    """For the model that was adapted to the images in `dim`, and so takes none of them again."""
    folder = tmp_path_factory.mktemp("more-dim")
    for path in old.glob("fresh/*"):
        Image.fromarray(dimmed(path)).save(folder / path.name)
    return folder


def flagged(model, folder):
    return np.mean([found.is_anomaly for found in model.predict(sorted(folder.iterdir()))])


@each(["learned", "products"], [*CODEBOOKS, "recalibrated"])
def test_a_model_gives_its_old_results(name, old):
    Recorded(old, name).assert_same_verdicts(offnorm.load(old / name))


@each(["learned", "products"])
def test_an_onnx_export_gives_its_old_results(name, old):
    Recorded(old, f"onnx/{name}").assert_same_verdicts(onnx_model.load(old / "onnx" / name))


@each(["learned", "tissue"], CODEBOOKS)
def test_todays_scoring_gives_the_old_scores_from_a_models_parts(name, old):
    """`adapt` and `learn` build the graph anew, and keep thresholds that were set for the old one's scores."""
    parts, recorded = Parts.of(offnorm.load(old / name)), Recorded(old, name)
    reconstructing, judge = passes.Reconstructing(parts.trained), passes.Judge(parts.distribution, parts.trained.frame)
    images = [reconstructing.decode(path.read_bytes()) for path in recorded.paths]
    scores, maps = zip(*(judge(reconstructing.errors_of(image, None)) for image in images), strict=True)
    assert scores == pytest.approx(recorded.scores, **WITHIN)
    recorded.assert_same_maps(maps)


@pytest.mark.thorough
def test_a_model_that_is_exported_again_has_a_strict_signature_like_its_default_one(old, tmp_path):
    building.export_parts(Parts.of(offnorm.load(old / "products")), str(tmp_path))
    model, recorded = offnorm.load(tmp_path), Recorded(old, "products")
    recorded.assert_same_verdicts(model)
    batch = [path.read_bytes() for path in recorded.paths]
    strict = model.run("strict", batch)
    np.testing.assert_equal(strict, model.run("serving_default", batch))
    assert set(strict["product"]) == {b"gravel", b"stripes", b""} and "summary" not in strict
    assert "summary" in model.predict(batch[0])[0].descriptors


@each([], CODEBOOKS)
def test_a_model_adapts(name, old, more_dim, tmp_path):
    images = more_dim if name == "adapted" else old / "dim"
    in_process.offnorm("adapt", old / name, images, "--out", tmp_path)
    model = offnorm.load(tmp_path)
    assert flagged(model, images) <= 0.1
    defects = [dimmed(path) for path in old.glob("verdicts/bad/*")]
    assert np.mean([found.is_anomaly for found in model.predict(defects)]) > 0.8


@each(["learned"], CODEBOOKS)
def test_a_model_learns_from_the_old_review_and_keeps_its_earlier_verdicts(name, old, tmp_path):
    earlier = {image.digest for image in Parts.of(offnorm.load(old / name)).judged}
    assert len(earlier) == (12 if name == "learned" else 0)
    in_process.offnorm("learn", old / name, old / "review", "--out", tmp_path)
    model = offnorm.load(tmp_path)
    assert earlier < {image.digest for image in Parts.of(model).judged}
    assert not any(found.is_anomaly for found in model.predict(sorted(old.glob("verdicts/good/00[012].png"))))
    assert flagged(model, old / "verdicts/bad") > 0.8


@each([], CODEBOOKS)
def test_a_model_is_recalibrated_and_keeps_its_scores(name, old, more_dim, tmp_path):
    images = more_dim if name == "adapted" else old / "fresh"
    in_process.offnorm("recalibrate", old / name, images, "--set", "threshold.false_alarm_rate=0.2", "--out", tmp_path)
    model = offnorm.load(tmp_path)
    Recorded(old, name).assert_same_scores(model)
    assert flagged(model, images) == 0.15  # the cut is the 17th of 20 scores, since (20 + 1) * (1 - 0.2) = 16.8
    if name == "run":
        then = offnorm.load(old / "recalibrated").card.thresholds
        assert model.card.thresholds.scores == pytest.approx(then.scores, **WITHIN)


@each([], CODEBOOKS)
def test_a_model_is_exported_to_onnx(name, old, tmp_path):
    in_process.offnorm("export", old / name, "--check", old / "data/test", "--out", tmp_path)
    for device in ("cpu", "openvino"):
        Recorded(old, name).assert_same_verdicts(onnx_model.load(tmp_path, device=device))


@each([], ["learned", "products"])
def test_a_model_is_exported_to_litert(name, old, tmp_path):
    in_process.offnorm("export", old / name, "--format", "litert", "--check", old / "data/test", "--out", tmp_path)
    agreement = json.loads((tmp_path / "agreement.json").read_text())
    assert agreement["images"] == agreement["same_verdicts"] == 6 and agreement["largest_score_difference"] < 0.01


def test_a_region_is_found_where_the_release_kept_it(old):
    region = offnorm.load(old / "products").region
    assert region.mean() == pytest.approx(40 * 48 / 56**2, abs=0.01) and not region[0].any()


def test_info_tells_of_the_run(old, tmp_path):
    said = in_process.offnorm("info", shutil.copytree(old / "run", tmp_path / "run"))
    model_id = json.loads((old / "run/model/assets.extra/offnorm.json").read_text())["id"]
    for words in (model_id, "at 56 px", "image.size = 56", "codebook.size = 64", "pushed as version 1"):
        assert words in said


@pytest.mark.thorough
def test_train_goes_on_in_the_run(old, tmp_path):
    run = shutil.copytree(old / "run", tmp_path / "run")
    weights = [f"reconstructor.backbone.weights={old}/backbone", f"reconstructor.codebook.layout_weights={old}/resnet"]
    in_process.offnorm("train", old / "data", "--config", run / "config.yaml", *support.as_flags(weights), "--out", run)
    assert [one.outcome for one in lineage.history(str(run))] == ["pushed as version 1", "pushed as version 2"]
    assert flagged(offnorm.load(run), old / "verdicts/bad") > 0.8
    Recorded(old, "run").assert_same_verdicts(offnorm.load(run / "serving/1"))


def test_a_slide_result_keeps_every_value(old):
    folder = old / "slide-result/slide"
    before = json.loads((folder / "slide.json").read_text())
    del before["format_version"]
    released.assert_kept(before, SlideResult.load(str(folder)).model_dump(mode="json"))


def test_a_review_goes_on_with_every_verdict_and_the_model_that_was_accepted(old, tmp_path):
    folder, standing = (
        shutil.copytree(old / "review", tmp_path / "review"),
        json.loads((old / "verdicts.json").read_text()),
    )
    for details in (one["details"] for one in standing):
        details["boxes"] = [box] if (box := details.pop("box")) else []
        details |= {"corners": [], "places": [], "result": ""}
    as_written = (folder / store.FILE).read_bytes()
    assert store.entries(str(folder)) and (folder / store.FILE).read_bytes() == as_written  # `learn` only reads
    with reviews.opened(old / "run/model", [old / "verdicts"], folder) as review:
        assert [one.model_dump(mode="json") for one in review.verdicts.values()] == standing
        assert sum(key in review.findings.images for key in review.verdicts) == len(review.verdicts) - 1 == 9
        assert review.findings.card.id == json.loads((folder / "model/assets.extra/offnorm.json").read_text())["id"]
        assert len(review.models.history.versions) == 2
        *_, replacing, _ = review.verdicts.values()
        review.records.undo(replacing.id, replacing.key)
        assert (replacing.label, review.verdicts[replacing.key].label) == ("bad", "good")
    entries = store.entries(str(folder))
    assert {entry.kind for entry in entries} == {"", "stain", "Rußfleck", "lesion"}
    assert sum(bool(entry.mask) for entry in entries) == 1


def test_watch_goes_on_with_every_row_and_scores_nothing_again(old, tmp_path):
    camera = shutil.copytree(old / "camera", tmp_path / "camera")
    out = shutil.copytree(old / "watched", camera / "out")

    def ledger_rows():
        with contextlib.closing(sqlite3.connect(out / ledger.FILE)) as database:
            return set(database.execute("SELECT name, size, changed, digest FROM files"))

    files_before, rows_before = ledger_rows(), support.rows(out / "predictions.csv")
    shutil.copy(old / "fresh/000.png", camera / "new.png")
    line = lines.Line(old / "onnx/learned", tmp_path)
    line.after(60)
    line.restart()
    line.after(60)
    *rows, new = support.rows(out / "predictions.csv")
    assert len(rows) == 6 and rows == [
        row | dict.fromkeys(["note", "part_x", "part_y", "part_angle"], "") for row in rows_before
    ]
    assert new["path"].endswith("new.png") and new["map"].startswith("maps/000006-")
    assert len(files_before) == 6 and files_before < ledger_rows()
