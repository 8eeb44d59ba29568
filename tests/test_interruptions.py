import collections
import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from offnorm.base import files, outputs
from offnorm.config.scoring import EvaluationSettings
from offnorm.evaluation import evaluator, report
from offnorm.export.saved_model import batch
from offnorm.export.saved_model import model as saved
from offnorm.export.saved_model.model import Model
from offnorm.pipeline import cli
from offnorm.runtime.batch import batch_job, tables
from offnorm.runtime.model import card
from offnorm.slides import synthetic
from tests import support

pytestmark = pytest.mark.usefixtures("graphs_kept")
IMAGES = 200
# The set is noise, on which no model is of use.
ANY_MODEL = ["--set", "evaluation={min_image_auroc: 0, max_false_alarm_rate: 1}"]
STATUS = {"SIGINT": 130, "SIGTERM": 143, "SIGKILL": -9, "full": 1}
Outcome = collections.namedtuple("Outcome", "status scored said")


@pytest.fixture(scope="module")
def things(once, data, plugin_model):
    """Two models, and a labelled set."""

    def build(folder):
        shutil.copytree(plugin_model, folder / "first/model")
        support.fit(data, folder / "second", [*support.PLUGIN_SETTINGS, "image.size=48"])
        support.write_images(folder / "set", [f"{'good' if n % 4 else 'bad'}/{n:03d}.png" for n in range(IMAGES)])

    return once("interruptions", build)


@pytest.fixture(scope="module")
def command():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-m", "stopping_cli"], env=support.environment(), cwd="/", **pipes
    ) as server:

        def run(*arguments, fault=None, after=0):
            server.stdin.write(json.dumps([fault, after, list(map(str, arguments))]).encode() + b"\n")
            server.stdin.flush()
            outcome = Outcome(*json.loads(server.stdout.readline()))
            assert outcome.status == STATUS.get(fault, 0) and "Traceback" not in outcome.said, outcome
            return outcome

        yield run


@pytest.fixture
def scored_here(monkeypatch):
    """The sizes of the batches that reach a model in this process."""
    sizes, arrays = [], saved._arrays  # every batch's outputs pass through it
    monkeypatch.setattr(saved, "_arrays", lambda outputs: sizes.append(len(outputs["score"])) or arrays(outputs))
    return sizes


def press_ctrl_c(*_):
    raise KeyboardInterrupt


def contents(folder):
    kept = (path for path in folder.rglob("*") if path.is_file() and path.name != "offnorm.log")
    timing = re.compile(rb'<span id="measured">.*')  # a report's date, and its time for one image
    return {str(path.relative_to(folder)): timing.sub(b"", path.read_bytes()) for path in kept}


@pytest.fixture(scope="module")
def unbroken(things, tmp_path_factory, command):
    out = tmp_path_factory.mktemp("unbroken")
    assert command("predict", things / "first", things / "set", "--maps", "--out", out).scored == IMAGES
    return out


@pytest.mark.parametrize(
    ("fault", "beam"),
    [
        ("SIGKILL", False),
        pytest.param("SIGINT", False, marks=pytest.mark.thorough),
        pytest.param("full", False, marks=pytest.mark.thorough),
        pytest.param("SIGTERM", True, marks=pytest.mark.thorough),
        pytest.param("SIGKILL", True, marks=pytest.mark.thorough),
    ],
)
def test_predict_goes_on_where_it_stopped(fault, beam, things, unbroken, command, tmp_path):
    arguments = ["predict", things / "first", things / "set", "--maps", "--out", tmp_path]
    arguments += ["--beam-arg=--direct_num_workers=1"] * beam
    stopped = command(*arguments, fault=fault, after=170)
    assert {"SIGKILL": "", "full": "disk is full"}.get(fault, "to go on") in stopped.said
    assert not (tmp_path / "predictions.csv").exists()
    (tmp_path / "maps/.partial-0123abcd").write_bytes(b"cut off")
    resumed = command(*arguments)
    assert resumed.scored <= IMAGES - 128 and f"after {IMAGES - resumed.scored} images" in resumed.said
    assert contents(tmp_path) == contents(unbroken)


@pytest.mark.thorough
def test_another_model_leaves_no_old_table_and_reuses_no_row(things, unbroken, command, tmp_path):
    out = shutil.copytree(unbroken, tmp_path / "out")
    command("predict", things / "second", things / "set", "--maps", "--out", out, fault="SIGKILL", after=170)
    assert contents(out / "maps") != contents(unbroken / "maps") and not list(out.glob("*.csv"))
    assert command("predict", things / "first", things / "set", "--maps", "--out", out).scored == IMAGES
    assert contents(out) == contents(unbroken)


def test_only_rows_that_still_hold_are_reused(things, tmp_path, scored_here, monkeypatch):
    paths = batch_job.expand([str(shutil.copytree(things / "set/bad", tmp_path / "images"))])
    request = batch_job.Request(str(things / "first"), str(tmp_path / "out"), maps=True)

    def interrupted(request):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(tables, "writing", press_ctrl_c)
            scored_here.clear()
            batch.score_files(request, paths)
        return sum(scored_here)

    assert [interrupted(request), interrupted(request)] == [50, 0]
    Image.fromarray(support.noise(999) // 4).save(paths[3])
    os.remove(next((tmp_path / "out/maps").glob("000007-*")))
    paths.append(str(things / "set/good/001.png"))
    assert interrupted(request) == 3
    batch.score_files(request, paths)
    written = [float(row["score"]) for row in support.rows(tmp_path / "out/predictions.csv")]
    assert written == pytest.approx([found.score for found in Model(request.model).predict(paths)], rel=1e-5)
    assert [interrupted(batch_job.Request(request.model, request.out, maps)) for maps in (False, True)] == [51, 51]


def test_a_batch_goes_on_in_a_bucket(things, tmp_path, scored_here, monkeypatch):
    paths = batch_job.expand([str(things / "set/bad")])
    request = batch_job.Request(str(things / "first"), f"ram://{tmp_path.name}/out", maps=True)
    with outputs.claim(request.out, ["maps"]), monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(tables, "writing", press_ctrl_c)
        batch.score_files(request, paths[:30])
    files.write(f"{request.out}/maps/.partial-0a", "cut off")
    with outputs.claim(request.out, ["maps"]):
        batch.score_files(request, paths)
    assert sum(scored_here) == len(files.names(f"{request.out}/maps")) == 50
    assert files.names(request.out) == [".offnorm", "maps", "predictions.csv", "regions.csv"]


@pytest.mark.thorough
def test_evaluate_goes_on_where_it_stopped(things, command, tmp_path):
    def evaluate(model, out, **fault):
        return command("evaluate", things / model, things / "set", "--out", tmp_path / out, *ANY_MODEL, **fault)

    assert evaluate("first", "whole").scored == IMAGES + evaluator.TIMED
    evaluate("second", "out", fault="full", after=100)
    assert "scored earlier" not in evaluate("first", "out", fault="SIGINT", after=100).said
    assert "scored earlier" in evaluate("first", "out", fault="SIGKILL", after=90).said
    assert (
        evaluate("first", "out").scored <= IMAGES + evaluator.TIMED - 112
    )  # each stop loses only the batches under way
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")


@pytest.mark.thorough
def test_slide_goes_on_in_the_middle_of_a_slide(things, command, tmp_path):
    synthetic.write_array(str(tmp_path / "disc.tiff"), synthetic.tissue_disc(1728))

    def slide(out, **fault):
        return command("slide", things / "first", tmp_path / "disc.tiff", "--out", tmp_path / out, **fault)

    tiles = slide("whole").scored
    for fault in ("SIGINT", "full", "SIGKILL"):  # each saves one more run of 32 tiles
        slide("out", fault=fault, after=40)
    assert slide("out").scored == tiles - 3 * 32
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")


@pytest.mark.parametrize(
    ("arguments", "promise"),
    [(["recalibrate", "m", "d", "--out", "o"], "start again"), (["submit", "f", "--host", "h"], "may have been")],
)
def test_only_commands_that_resume_promise_to(arguments, promise, monkeypatch, capfd):
    monkeypatch.setattr("offnorm.base.terminal._stop_on_signals", list)
    monkeypatch.setattr(cli.gc, "set_threshold", lambda _: None)
    monkeypatch.setattr(cli.importlib, "import_module", press_ctrl_c)
    status = cli.main(arguments)
    monkeypatch.undo()
    said = capfd.readouterr().err
    assert status == 130 and promise in said and "go on" not in said


def test_half_written_files_go_but_the_users_own_stay(tmp_path):
    with outputs.claim(str(tmp_path), ["tfx"]):
        pass
    ours, theirs = [".partial-0a", "tfx/Exporter/7/.partial-1b"], ["mine/.partial-2c", ".partial-notes"]
    support.write_images(tmp_path, ours + theirs)
    (tmp_path / "tfx/link").symlink_to(tmp_path / "mine")
    with outputs.claim(str(tmp_path), ["model"]):
        assert [name for name in ours + theirs if (tmp_path / name).exists()] == theirs


def test_a_model_folder_behind_the_served_version_is_never_used_in_silence(things, tmp_path):
    for source, target in (("first", "model"), ("first", "serving/1")):
        shutil.copytree(things / source / "model", tmp_path / target)
    with support.messages() as said:
        assert card.find(str(tmp_path)) == str(tmp_path / "model") and not said
        shutil.copytree(things / "second/model", tmp_path / "serving/2")
        assert card.find(str(tmp_path)) == str(tmp_path / "serving/2")
        assert card.find(str(tmp_path / "model")) == str(tmp_path / "model")
    assert len(said) == 2 and all(f"is not the served model, {tmp_path}/serving/2" in line for line in said)


def test_a_score_that_is_no_number_is_never_normal(things, data, tmp_path, monkeypatch):
    def first_is_nan(outputs):
        found = {name: np.array(values) for name, values in outputs.items()}
        found["score"][0], found["is_anomaly"][0] = np.nan, False
        return found

    monkeypatch.setattr(saved, "_arrays", first_is_nan)
    request = batch_job.Request(str(things / "first"), str(tmp_path / "out"), maps=True)
    outcome = batch.score_files(request, batch_job.expand([str(data / "test/good")])[:2])
    first, second = support.rows(tmp_path / "out/predictions.csv")
    assert (first["score"], first["is_anomaly"], second["error"]) == ("", "true", "")
    assert "not a number" in first["error"] and len(outcome.failures) == 1
    assert tables.Scored.of("a.png", np.nan, 1.0, False).row == ["a.png", "", "", "true", "", tables.NOT_A_NUMBER]

    _, test = support.prepare(data, tmp_path, support.PLUGIN_SETTINGS)
    limits, model = EvaluationSettings(), Model(request.model)
    metrics = evaluator.evaluate(model, test.examples, limits, "", report.Background(), str(tmp_path))
    assert sum(count for _, count in metrics.confusion) == test.examples.count("eval") - 1
    assert metrics.unscored_images == 1 and not metrics.blessed and "not a number" in metrics.objections[0]
