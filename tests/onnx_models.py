"""The tests' model as an ONNX folder, and the other programs that open such files."""

import numpy as np
import pytest

from offnorm.runtime.model import engines


@pytest.fixture(scope="session")
def onnx_folder(once, model, data):
    """What `offnorm export` makes of `run`."""

    def build(folder):
        from offnorm.export.onnx import onnx_export

        onnx_export.export(model, sorted(map(str, data.glob("test/*/*"))), str(folder))

    return once("onnx", build)


def in_openvino(graph, names, feed):
    return engines.start("openvino", graph, names)(feed)


def in_onnx_runtime(graph, names, feed):
    return engines.start("cpu", graph, names)(feed)


def in_opencv(graph, names, feed):
    import cv2

    net = cv2.dnn.readNetFromONNX(np.frombuffer(graph, np.uint8))
    for name, values in feed.items():
        net.setInput(cv2.Mat(values, wrap_channels=False), name)
    return net.forward(names)
