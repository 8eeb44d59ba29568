"""The tests' model as an ONNX folder."""

import pytest

import offnorm


@pytest.fixture(scope="session")
def onnx_folder(once, run, data):
    """What `offnorm export --format onnx` makes of `run`."""

    def build(folder):
        from offnorm.export.onnx import onnx_export

        onnx_export.export(offnorm.load(run), sorted(map(str, data.glob("test/*/*"))), str(folder))

    return once("onnx", build)
