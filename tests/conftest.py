import os

os.environ["NO_GCE_CHECK"] = "true"
os.environ["TF_NUM_INTRAOP_THREADS"] = "1"  # the test processes fill the cores already
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import contextlib
import gc
import shutil
from pathlib import Path

import filelock
import hypothesis
import pytest

import offnorm
from offnorm.data import synthetic
from tests import support
from tests.onnx_models import onnx_folder  # noqa: F401

gc.set_threshold(100_000)  # as the command does: tracing makes objects by the million, and frees almost none
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_configure():
    import tensorflow as tf

    tf.config.set_logical_device_configuration(
        tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
    )


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """Makes a folder a single time, however many test processes want it. OFFNORM_TEST_FOLDERS keeps them."""
    base = tmp_path_factory.getbasetemp()
    root = Path(
        os.environ.get("OFFNORM_TEST_FOLDERS") or (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base)
    )

    def make(name, build):
        folder = root / name
        with filelock.FileLock(root / f"{name}.lock"):
            if not (root / f"{name}.done").exists():
                with contextlib.suppress(FileNotFoundError):
                    shutil.rmtree(folder)
                build(folder)
                (root / f"{name}.done").touch()
        return folder

    return make


@pytest.fixture(scope="session")
def data(once):
    return once("data", lambda folder: synthetic.write_set(str(folder), train=30, test=2, side=96))


@pytest.fixture(scope="session")
def run(once, data):
    """A run of the default method, made small, on the real backbone."""

    def build(folder):
        result = support.offnorm("train", data, "--out", folder, *support.SMALL)
        assert result.returncode == 0, result.stderr
        (folder.parent / "first-output.txt").write_text(result.stdout)

    return once("run", build)


@pytest.fixture(scope="session")
def model(run):
    return offnorm.load(run)


@pytest.fixture(scope="session")
def shared():
    folder = Path(os.environ.get("OFFNORM_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"the real data is not in {folder}; set OFFNORM_DATA")
    return folder
