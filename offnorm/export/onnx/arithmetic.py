"""Translations of arithmetic, logic and reductions."""

import functools

import numpy as np
import tensorflow as tf

from offnorm.export.onnx.builder import Builder, Symbol, Value, wide
from offnorm.export.onnx.rules import known, number, rank, translates

_SAME_NAME = (
    "Abs Acos Add Asin Atan Ceil Cos Elu Equal Erf Exp Floor Greater Less Log Mul Neg Pow Reciprocal Relu Round Selu "
    "Sigmoid Sign Sin Softmax LogSoftmax Softplus Softsign Sqrt Sub Tan Tanh"
)
_ONE_NODE = {name: name for name in _SAME_NAME.split()} | {
    "AddV2": "Add",
    "BiasAdd": "Add",
    "GreaterEqual": "GreaterOrEqual",
    "IsInf": "IsInf",
    "IsNan": "IsNaN",
    "LessEqual": "LessOrEqual",
    "LogicalAnd": "And",
    "LogicalNot": "Not",
    "LogicalOr": "Or",
    "Maximum": "Max",
    "Minimum": "Min",
    "RealDiv": "Div",
}
_REDUCTIONS = {"Sum": "ReduceSum", "Mean": "ReduceMean", "Prod": "ReduceProd", "Max": "ReduceMax", "Min": "ReduceMin"}
_LOGICAL_REDUCTIONS = {"All": "ReduceMin", "Any": "ReduceMax"}


@translates(*_ONE_NODE)
def _one_node(b: Builder, op: tf.Operation, *inputs: Value) -> Value:
    if len(inputs) == 2 and _is_per_colour(*(tensor.shape for tensor in op.inputs)):
        # ONNX Runtime starts its loop anew for each repetition of the smaller input, so that is made a whole row.
        inputs = inputs[0], b.add("Expand", inputs[1], b.add("Shape", inputs[0], start=-2))
    return b.add(_ONE_NODE[op.type], *inputs)


def _is_per_colour(image: tf.TensorShape, values: tf.TensorShape) -> bool:
    return (image.rank or 0) >= 3 and values.rank is not None and values.as_list() == [3]


@translates("AddN")
def _add_n(b: Builder, op: tf.Operation, *terms: Value) -> Value:
    return functools.reduce(functools.partial(b.add, "Add"), terms)


@translates("Cast")
def _cast(b: Builder, op: tf.Operation, x: Value) -> Value:
    return x if wide(op.inputs[0].dtype) == wide(op.outputs[0].dtype) else b.cast(x, op.outputs[0].dtype)


@translates("Square")
def _square(b: Builder, op: tf.Operation, x: Value) -> Value:
    return b.add("Mul", x, x)


@translates("SquaredDifference")
def _squared_difference(b: Builder, op: tf.Operation, x: Value, y: Value) -> Value:
    return _square(b, op, b.add("Sub", x, y))


@translates("Rsqrt")
def _rsqrt(b: Builder, op: tf.Operation, x: Value) -> Value:
    return b.add("Reciprocal", b.add("Sqrt", x))


@translates("Erfc")
def _erfc(b: Builder, op: tf.Operation, x: Value) -> Value:
    return b.add("Sub", number(op, 1), b.add("Erf", x))


@translates("Log1p")
def _log1p(b: Builder, op: tf.Operation, x: Value) -> Value:
    return b.add("Log", b.add("Add", x, number(op, 1)))


@translates("Expm1")
def _expm1(b: Builder, op: tf.Operation, x: Value) -> Value:
    return b.add("Sub", b.add("Exp", x), number(op, 1))


@translates("LeakyRelu")
def _leaky_relu(b: Builder, op: tf.Operation, x: Value) -> Value:
    return b.add("LeakyRelu", x, alpha=op.get_attr("alpha"))


@translates("Relu6")
def _relu6(b: Builder, op: tf.Operation, x: Value) -> Value:
    return b.add("Clip", x, number(op, 0), number(op, 6))


@translates("FloorMod")
def _floor_mod(b: Builder, op: tf.Operation, x: Value, y: Value) -> Value:
    if op.outputs[0].dtype.is_integer:
        return b.add("Mod", x, y)
    return b.add("Sub", x, b.add("Mul", _floor_div(b, op, x, y), y))


@translates("FloorDiv")
def _floor_div(b: Builder, op: tf.Operation, x: Value, y: Value) -> Value:
    if op.outputs[0].dtype.is_integer:  # ONNX rounds toward zero
        return b.add("Div", b.add("Sub", x, b.add("Mod", x, y)), y)
    return b.add("Floor", b.add("Div", x, y))


@translates("DivNoNan")
def _div_no_nan(b: Builder, op: tf.Operation, x: Value, y: Value) -> Value:
    return b.add("Where", b.add("Equal", y, number(op, 0)), number(op, 0), b.add("Div", x, y))


@translates("NotEqual")
def _not_equal(b: Builder, op: tf.Operation, x: Value, y: Value) -> Value:
    return b.add("Not", b.add("Equal", x, y))


@translates("IsFinite")
def _is_finite(b: Builder, op: tf.Operation, x: Value) -> Value:
    return b.add("Less", b.add("Abs", x), np.asarray(np.inf, op.inputs[0].dtype.as_numpy_dtype))


@translates("SelectV2")
def _select(b: Builder, op: tf.Operation, condition: Value, x: Value, y: Value) -> Value:
    if op.outputs[0].dtype.is_bool:  # ONNX Runtime's Where takes none
        return b.add("Or", b.add("And", condition, x), b.add("And", b.add("Not", condition), y))
    return b.add("Where", condition, x, y)


@translates(*_REDUCTIONS, *_LOGICAL_REDUCTIONS)
def _reduce(b: Builder, op: tf.Operation, x: Value, axes: Value) -> Value:
    def reduced(kind: str, values: Value) -> Symbol:
        return b.add(kind, values, b.vector(axes), keepdims=int(op.get_attr("keep_dims")))

    if not isinstance(axes, Symbol) and not np.size(axes):
        return x
    if op.type in _LOGICAL_REDUCTIONS:
        return b.cast(reduced(_LOGICAL_REDUCTIONS[op.type], b.cast(x, np.float32)), bool)
    return reduced(_REDUCTIONS[op.type], x)


@translates("ArgMax", "ArgMin")
def _arg_extreme(b: Builder, op: tf.Operation, x: Value, axis: Value) -> Value:
    numbers = x if op.inputs[0].dtype == tf.float32 else b.cast(x, np.float64)
    return b.add(op.type, numbers, axis=known(op, axis), keepdims=0)


@translates("Cumsum")
def _cumsum(b: Builder, op: tf.Operation, x: Value, axis: Value) -> Value:
    return b.add("CumSum", x, axis, exclusive=int(op.get_attr("exclusive")), reverse=int(op.get_attr("reverse")))


@translates("TopKV2")
def _top_k(b: Builder, op: tf.Operation, x: Value, count: Value) -> Value:
    return b.add_many("TopK", 2, x, b.vector(count))


@translates("MatMul", "BatchMatMulV2", "BatchMatMulV3")
def _matmul(b: Builder, op: tf.Operation, *factors: Value) -> Value:
    return b.add("MatMul", *oriented_factors(b, op, *factors))


def oriented_factors(b: Builder, op: tf.Operation, *factors: Value) -> list[Value]:
    """Those of a matrix product, transposed where the op asks for it."""

    def oriented(at: int, flag: str) -> Value:
        if not op.get_attr(flag):
            return factors[at]
        if not isinstance(factors[at], Symbol):
            return np.swapaxes(factors[at], -1, -2)
        *leading, rows, columns = range(2 if op.type == "MatMul" else rank(op.inputs[at]))
        return b.add("Transpose", factors[at], perm=[*leading, columns, rows])

    flags = ("transpose_a", "transpose_b") if op.type == "MatMul" else ("adj_x", "adj_y")
    return [oriented(at, flag) for at, flag in enumerate(flags)]


@translates("Einsum")
def _einsum(b: Builder, op: tf.Operation, *factors: Value) -> Value:
    return b.add("Einsum", *factors, equation=op.get_attr("equation"))
