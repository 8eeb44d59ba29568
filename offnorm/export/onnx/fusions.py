"""Runs of TensorFlow ops that are better translated together, since runtimes have one quick kernel for each."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from offnorm.export.onnx import arithmetic
from offnorm.export.onnx.builder import Builder, Value
from offnorm.export.onnx.rules import Rule

# A pattern is an op's type and its inputs' patterns, a constant's value, or a name for any tensor.
Pattern = Any
_ROOT_2 = math.sqrt(2)
_CENTRED = ("Sub", "x", ("Mean", "x", -1))
_STANDARDISED = ("Mul", _CENTRED, ("Rsqrt", ("AddV2", ("Mean", ("Square", _CENTRED), -1), "epsilon")))
_GELU = (  # as TensorFlow 2.16 and 2.21 write it
    ("Mul", ("Mul", 0.5, "x"), ("AddV2", 1.0, ("Erf", ("RealDiv", "x", _ROOT_2)))),
    ("Mul", ("Mul", 0.5, "x"), ("Erfc", ("Mul", ("Neg", "x"), 1 / _ROOT_2))),
)
_ROW_STARTS = ("Mul", ("StridedSlice", ("Range", 0, "rows", 1), "begin", "end", "strides"), "width")
_FROM_EACH_ROW = ("GatherV2", ("Reshape", "table", "flat"), ("AddV2", "columns", _ROW_STARTS), 0)


class Fusion(NamedTuple):
    rule: Rule
    inputs: list[tf.Tensor]


def ending_in(op: tf.Operation) -> Fusion | None:
    """The run whose last op this is, if there is one. The results are the same with it and without."""
    if op.type == "BiasAdd" and (product := op.inputs[0].op).type == "MatMul" and op.outputs[0].dtype == tf.float32:
        return Fusion(functools.partial(_dense, product=product), [*product.inputs, op.inputs[1]])
    found: dict[str, tf.Tensor] = {}
    if op.type == "GatherV2" and _matches(op.outputs[0], _FROM_EACH_ROW, found):
        table, columns, starts = found["table"], found["columns"], op.inputs[1].op.inputs[1]
        is_by_row = table.shape.rank == columns.shape.rank == starts.shape.rank == 2 and starts.shape[1] == 1
        if is_by_row and op.inputs[0].shape.rank == 1 and tf.get_static_value(found["width"]) == table.shape[1]:
            return Fusion(_from_each_row, [table, columns])
    if op.type != "Mul" or op.outputs[0].dtype != tf.float32:
        return None
    if _matches(op.outputs[0], _STANDARDISED, found := {}):
        epsilon, shape = tf.get_static_value(found["epsilon"]), found["x"].shape
        if epsilon is not None and not np.ndim(epsilon) and shape.rank and shape[-1]:
            return Fusion(functools.partial(_standardised, width=shape[-1], epsilon=float(epsilon)), [found["x"]])
    for pattern in _GELU:
        if _matches(op.outputs[0], pattern, found := {}):
            return Fusion(_gelu, [found["x"]])
    return None


def _matches(tensor: tf.Tensor, pattern: Pattern, found: dict[str, tf.Tensor]) -> bool:
    if isinstance(pattern, str):
        return found.setdefault(pattern, tensor) is tensor
    if not isinstance(pattern, tuple):
        value = tf.get_static_value(tensor)
        return value is not None and np.ndim(value) == 0 and math.isclose(value, pattern, rel_tol=1e-6)
    kind, *inputs = pattern
    op = tensor.op
    if op.type != kind or (kind == "Mean" and not op.get_attr("keep_dims")):
        return False
    return all(_matches(one, own, found) for one, own in zip(op.inputs, inputs, strict=True))


def _dense(b: Builder, op: tf.Operation, x: Value, kernel: Value, bias: Value, *, product: tf.Operation) -> Value:
    x, kernel = arithmetic.oriented_factors(b, product, x, kernel)
    is_fixed = isinstance(kernel, np.ndarray) and isinstance(bias, np.ndarray)
    return b.dense(x, kernel, bias) if is_fixed else b.add("Gemm", x, kernel, bias)


def _from_each_row(b: Builder, op: tf.Operation, table: Value, columns: Value) -> Value:
    """Without the places in the flat table, which OpenCV 4 would round, since it holds them as float32."""
    return b.add("GatherElements", table, columns, axis=1)


def _standardised(b: Builder, op: tf.Operation, x: Value, *, width: int, epsilon: float) -> Value:
    return b.add("LayerNormalization", x, np.ones(width, np.float32), epsilon=epsilon)


def _gelu(b: Builder, op: tf.Operation, x: Value) -> Value:
    """In the form that PyTorch exports, which is the one that runtimes look for."""
    gate = b.add("Add", b.add("Erf", b.add("Div", x, _ROOT_2)), 1.0)
    return b.add("Mul", b.add("Mul", x, gate), 0.5)
