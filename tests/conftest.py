import os

os.environ["NO_GCE_CHECK"] = "true"
os.environ["TF_NUM_INTRAOP_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"  # the tests fill the cores already
os.environ["LANGUAGE"] = "C"  # Beam builds argument parsers by the hundred, and each looks for translations on disk
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import contextlib
import functools
import gc
import shutil
from pathlib import Path
from unittest import mock

import filelock
import hypothesis
import pytest

import offnorm
from offnorm.data import synthetic
from tests import support
from tests.grappler import pytest_addoption, pytest_runtest_setup  # noqa: F401
from tests.onnx_models import onnx_folder  # noqa: F401
from tests.scheduling import pytest_collection_modifyitems  # noqa: F401

gc.set_threshold(100_000)  # as the command does: tracing makes objects by the million, and frees almost none
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_configure(config):
    if config.getoption("numprocesses", None):  # this process only hands tests out
        return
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
    """The `default` preset as users get it, through the real command. No test may change this folder."""

    def build(folder):
        result = support.offnorm("train", data, "--out", folder)
        assert result.returncode == 0, result.stderr
        (folder.parent / "first-output.txt").write_text(result.stdout)

    return once("run", build)


@pytest.fixture(scope="session")
def model(run, load_graph_once):
    with load_graph_once():
        return offnorm.load(run)


@pytest.fixture(scope="session")
def plugin_model(once, data):
    """The folder of a model of `data` that is quick to load and to run, for tests that are not about features."""
    return once("plugin", lambda folder: support.fit(data, folder, support.PLUGIN_SETTINGS)) / "model"


@pytest.fixture(scope="session")
def load_graph_once():
    """Gives a block in which a SavedModel that has been opened in such a block is not read and optimised again."""
    from offnorm.engine import graphs

    load, loaded = graphs.load, {}

    def load_or_reuse(folder):
        key = os.path.realpath(folder), os.stat(f"{folder}/saved_model.pb").st_mtime_ns
        if key not in loaded:
            loaded[key] = load(folder)
        return loaded[key]

    return functools.partial(mock.patch.object, graphs, "load", load_or_reuse)


@pytest.fixture
def graphs_kept(load_graph_once):
    """Saves seconds for each model that a test opens. Only for tests that score: an update writes into its graph."""
    with load_graph_once():
        yield


@pytest.fixture(scope="session")
def shared():
    folder = Path(os.environ.get("OFFNORM_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"the real data is not in {folder}; set OFFNORM_DATA")
    return folder
