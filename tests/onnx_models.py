"""The tests' model as an ONNX folder."""

import pytest


@pytest.fixture(scope="session")
def onnx_folder(once, model, data):
    """What `offnorm export --format onnx` makes of `run`."""

    def build(folder):
        from offnorm.export.onnx import onnx_export

        onnx_export.export(model, sorted(map(str, data.glob("test/*/*"))), str(folder))

    return once("onnx", build)
