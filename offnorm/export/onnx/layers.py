"""Translations of convolutions, pooling and plain resizing."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from offnorm.export.onnx.builder import Builder, Symbol, UnsupportedError, Value, Window
from offnorm.export.onnx.rules import require, translates


def _window(op: tf.Operation, sides: Sequence[int]) -> Window:
    require(op, data_format=b"NHWC")
    strides = op.get_attr("strides")[1:3]
    if op.get_attr("padding") == b"VALID":
        return Window(list(sides), strides, [0] * 4)
    require(op, padding=b"SAME")
    pads = [(side - 1) // 2 for side in sides] + [side // 2 for side in sides]
    return Window(list(sides), strides, pads if strides == [1, 1] else None)


def _fixed_kernel(op: tf.Operation, kernel: Value) -> np.ndarray:
    require(op, dilations=[1, 1, 1, 1])
    if isinstance(kernel, Symbol):
        raise UnsupportedError(f"{op.type} with weights that depend on the image")
    return np.asarray(kernel)


@translates("Conv2D")
def _convolution(b: Builder, op: tf.Operation, images: Value, kernel: Value) -> Value:
    *sides, inputs, _ = _fixed_kernel(op, kernel).shape
    return b.convolution(images, kernel, _window(op, sides), (op.inputs[0].shape[-1] or inputs) // inputs)


@translates("DepthwiseConv2dNative")
def _depthwise_convolution(b: Builder, op: tf.Operation, images: Value, kernel: Value) -> Value:
    *sides, channels, _ = _fixed_kernel(op, kernel).shape
    return b.convolution(images, kernel.reshape(*sides, 1, -1), _window(op, sides), channels)


@translates("Conv2DBackpropInput")
def _transposed_convolution(b: Builder, op: tf.Operation, shape: Value, kernel: Value, images: Value) -> Value:
    """The whole result, cut to the size that is asked for."""
    require(op, data_format=b"NHWC", padding=b"SAME")
    weights, strides = _fixed_kernel(op, kernel).transpose(3, 2, 0, 1), op.get_attr("strides")[1:3]
    if any(side < stride for side, stride in zip(weights.shape[2:], strides, strict=True)):
        raise UnsupportedError("a transposed convolution whose kernel is smaller than its stride")
    whole = b.on_planes("ConvTranspose", images, weights, strides=strides, kernel_shape=weights.shape[2:])
    size = b.add("Slice", shape, [1], [3])
    rim = b.add("Div", b.add("Sub", b.add("Shape", whole, start=1, end=3), size), 2)
    return b.add("Slice", whole, rim, b.add("Add", rim, size), [1, 2])


@translates("AvgPool", "MaxPool")
def _pool(b: Builder, op: tf.Operation, images: Value) -> Value:
    kind = "AveragePool" if op.type == "AvgPool" else "MaxPool"
    return b.on_planes(kind, images, **_window(op, op.get_attr("ksize")[1:3]).attributes())


@translates("ResizeBilinear")
def _resize(b: Builder, op: tf.Operation, images: Value, size: Value) -> Value:
    require(op, half_pixel_centers=True)
    floats = images if op.inputs[0].dtype == tf.float32 else b.cast(images, np.float32)
    if not isinstance(size, Symbol) and floats.shape and floats.shape[1:3] == tuple(size):
        return floats
    if not isinstance(size, Symbol) and floats.dtype is not None and floats.shape[3] == 1:
        return _resize_map(b, floats, size.tolist())
    shape = b.vector(b.add("Gather", b.add("Shape", floats), [0, 3]), size)
    return b.on_planes("Resize", floats, None, None, shape, mode="linear", coordinate_transformation_mode="half_pixel")


def _resize_map(b: Builder, maps: Symbol, size: list[int]) -> Value:
    """Of a known size, as two products. OpenVINO's own resizing takes thirty times as long for one channel."""
    down, across = (
        tf.image.resize(np.eye(old, dtype=np.float32)[..., None], [new, old]).numpy()[..., 0]
        for old, new in zip(maps.shape[1:3], size, strict=True)
    )
    return b.add("Unsqueeze", b.add("MatMul", down, b.add("MatMul", b.add("Squeeze", maps, [3]), across.T)), [3])
