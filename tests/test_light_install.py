"""`pip install ./runtime`, in an environment of its own."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from tests import in_process, red_model, support
from tests.onnx_models import onnx_folder  # noqa: F401

EVERYTHING = """
import importlib, importlib.metadata, json, pkgutil, sys, offnorm_runtime
for module in pkgutil.walk_packages(offnorm_runtime.__path__, "offnorm_runtime."):
    if not module.name.endswith(("__main__", "migrations.graphs")):  # the second is for SavedModels alone
        importlib.import_module(module.name)
(found,) = offnorm_runtime.load(sys.argv[1], false_alarm_rate=0.2).predict(sys.argv[2])
print(json.dumps([found.score, [one.name.lower() for one in importlib.metadata.distributions()]]))
"""


@pytest.fixture(scope="module")
def light(once):
    """The folder of its commands."""
    uv = shutil.which("uv") or shutil.which(support.ROOT / ".tools/bin/uv")
    if not uv:
        pytest.skip("uv is not installed")

    def build(folder):
        subprocess.run([uv, "venv", "-q", "--python", sys.executable, folder], check=True)
        install = [uv, "pip", "install", "-q", "--python", folder / "bin/python", "--reinstall-package=offnorm-runtime"]
        subprocess.run([*install, support.ROOT / "runtime"], check=True)

    return once("light", build) / "bin"


def call(*command):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, cwd="/")


def test_every_module_works_without_the_heavy_packages(light, tmp_path):
    (tmp_path / "a.png").write_bytes(red_model.file(spot=1))
    result = call(light / "python", "-c", EVERYTHING, red_model.write(tmp_path / "model"), tmp_path / "a.png")
    assert result.stderr == ""
    score, installed = json.loads(result.stdout)
    assert score == 20 and not {"offnorm", "tensorflow", "apache-beam", "tfx", "scipy", "imagecodecs"} & set(installed)


@pytest.mark.usefixtures("graphs_kept")
def test_both_commands_write_the_same_files(light, run, onnx_folder, data, tmp_path):  # noqa: F811
    images = shutil.copytree(data / "test/painted_stain", tmp_path / "images")
    Image.open(data / "test/good/000.png").resize((120, 80)).save(images / "=good.jpg")
    (images / "cut.png").write_bytes((images / "000.png").read_bytes()[:200])
    options = [images, "--maps", "--overlays", "--false-alarm-rate", 0.1, "--check-rate", 0.5, "--out"]
    ours, theirs = tmp_path / "light", tmp_path / "full"
    result = call(light / "offnorm-runtime", "predict", onnx_folder, *options, ours)
    support.one_message(result, "cut.png")
    with pytest.raises(AssertionError, match="Flagged"):  # it fails too, for the same file
        in_process.offnorm("predict", run, *options, theirs)

    names = sorted(path.relative_to(ours) for path in ours.rglob("*"))
    assert names == sorted(path.relative_to(theirs) for path in theirs.rglob("*"))
    for table, inexact in (("predictions.csv", "score"), ("regions.csv", "peak")):
        found, expected = support.rows(ours / table), support.rows(theirs / table)
        numbers = [[float(row.pop(inexact) or 0) for row in rows] for rows in (found, expected)]
        assert found and found == expected and numbers[0] == pytest.approx(numbers[1], abs=1e-3, rel=1e-4)
    for name in (name for name in names if name.suffix == ".npy"):
        assert np.allclose(np.load(ours / name), np.load(theirs / name), atol=0.05)


def test_a_saved_model_is_refused_with_the_way_to_export_it(light, tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/saved_model.pb").touch()
    support.one_message(call(light / "offnorm-runtime", "serve", tmp_path), f"offnorm export {tmp_path} --check IMAGES")
