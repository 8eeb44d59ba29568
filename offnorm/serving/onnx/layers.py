"""Translations of convolutions, pooling and plain resizing. ONNX has the channels first."""

from typing import Any

import numpy as np
import tensorflow as tf

from offnorm.serving.onnx.builder import Builder, Symbol, UnsupportedError, Value
from offnorm.serving.onnx.rules import require, translates

_CHANNELS_FIRST, _CHANNELS_LAST = [0, 3, 1, 2], [0, 2, 3, 1]


def _on_planes(b: Builder, kind: str, images: Value, *inputs: Value, **attributes: Any) -> Value:
    """ONNX Runtime removes the transpositions between one such node and the next."""
    planes = b.add("Transpose", images, perm=_CHANNELS_FIRST)
    return b.add("Transpose", b.add(kind, planes, *inputs, **attributes), perm=_CHANNELS_LAST)


def _window(op: tf.Operation, sides: list[int]) -> dict[str, Any]:
    require(op, data_format=b"NHWC")
    strides = op.get_attr("strides")[1:3]
    window = {"kernel_shape": sides, "strides": strides}
    if op.get_attr("padding") == b"VALID":
        return window
    require(op, padding=b"SAME")
    if strides != [1, 1]:
        return window | {"auto_pad": "SAME_UPPER"}
    return window | {"pads": [(side - 1) // 2 for side in sides] + [side // 2 for side in sides]}


def _fixed_kernel(op: tf.Operation, kernel: Value) -> np.ndarray:
    require(op, dilations=[1, 1, 1, 1])
    if isinstance(kernel, Symbol):
        raise UnsupportedError(f"{op.type} with weights that depend on the image")
    return np.asarray(kernel)


@translates("Conv2D")
def _convolution(b: Builder, op: tf.Operation, images: Value, kernel: Value) -> Value:
    weights = _fixed_kernel(op, kernel).transpose(3, 2, 0, 1)
    groups = (op.inputs[0].shape[-1] or weights.shape[1]) // weights.shape[1]
    return _on_planes(b, "Conv", images, weights, group=groups, **_window(op, list(weights.shape[2:])))


@translates("DepthwiseConv2dNative")
def _depthwise_convolution(b: Builder, op: tf.Operation, images: Value, kernel: Value) -> Value:
    *sides, channels, _ = _fixed_kernel(op, kernel).shape
    weights = kernel.reshape(*sides, 1, -1).transpose(3, 2, 0, 1)
    return _on_planes(b, "Conv", images, weights, group=channels, **_window(op, sides))


@translates("Conv2DBackpropInput")
def _transposed_convolution(b: Builder, op: tf.Operation, shape: Value, kernel: Value, images: Value) -> Value:
    """The whole result, cut to the size that is asked for."""
    require(op, data_format=b"NHWC", padding=b"SAME")
    weights, strides = _fixed_kernel(op, kernel).transpose(3, 2, 0, 1), op.get_attr("strides")[1:3]
    whole = _on_planes(b, "ConvTranspose", images, weights, strides=strides, output_padding=[0, 0])
    size = b.add("Slice", shape, [1], [3])
    rim = b.add("Div", b.add("Sub", b.add("Shape", whole, start=1, end=3), size), 2)
    if any(side < stride for side, stride in zip(weights.shape[2:], strides, strict=True)):
        raise UnsupportedError("a transposed convolution whose kernel is smaller than its stride")
    return b.add("Slice", whole, rim, b.add("Add", rim, size), [1, 2])


@translates("AvgPool", "MaxPool")
def _pool(b: Builder, op: tf.Operation, images: Value) -> Value:
    kind = "AveragePool" if op.type == "AvgPool" else "MaxPool"
    return _on_planes(b, kind, images, **_window(op, op.get_attr("ksize")[1:3]))


@translates("ResizeBilinear")
def _resize(b: Builder, op: tf.Operation, images: Value, size: Value) -> Value:
    require(op, half_pixel_centers=True)
    floats = images if op.inputs[0].dtype == tf.float32 else b.cast(images, np.float32)
    shape = b.vector(b.add("Gather", b.add("Shape", floats), [0, 3]), size)
    return _on_planes(b, "Resize", floats, None, None, shape, mode="linear")
