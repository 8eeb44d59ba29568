"""Building a graph in which every shape is known, and so has no loop, no branch and no arithmetic on shapes."""

import math
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from offnorm.export.onnx.builder import (
    OPSET,
    SMALL,
    Builder,
    Symbol,
    UnsupportedError,
    Value,
    constant,
    element_type,
    wide,
)

_OPSETS = [helper.make_opsetid("", OPSET)]


class FixedBuilder(Builder):
    """Its symbols have their type and their whole shape. What depends on shapes and constants alone is computed."""

    most_unrolled = 1000

    def open(self) -> None:
        raise UnsupportedError("a loop or a branch that depends on the image's values")

    def add_many(self, kind: str, outputs: int, *inputs: Value, **attributes: Any) -> list[Value]:
        given = [value if value is None or isinstance(value, Symbol) else _wide(value) for value in inputs]
        if kind in ("Shape", "Size"):
            shape = inputs[0].shape[attributes.get("start") : attributes.get("end")]
            return [np.array(shape if kind == "Shape" else math.prod(shape), np.int64)]
        if not any(isinstance(value, Symbol) for value in given):
            node, named = _alone(kind, outputs, given, attributes)
            return [np.asarray(found) for found in ReferenceEvaluator(node, {"": OPSET}).run(None, named)]
        return self.node(kind, given, attributes, self.results(kind, outputs, given, attributes))

    @staticmethod
    def results(kind: str, outputs: int, inputs: list[Value], attributes: dict[str, Any]) -> list[Symbol]:
        """The shapes and types that such a node would give."""
        # ONNX 1.17 infers nothing for GreaterOrEqual and LessOrEqual.
        return _inferred(*_alone(kind.removesuffix("OrEqual"), outputs, inputs, attributes))

    def node(self, kind: str, inputs: list[Value], attributes: dict[str, Any], results: list[Symbol]) -> list[Value]:
        """Adds a node whose outputs have the shapes and types of `results`."""
        made = super().add_many(kind, len(results), *inputs, **attributes)
        return [Symbol(one.name, like.shape, dtype=like.dtype) for one, like in zip(made, results, strict=True)]


def _wide(value: Value) -> np.ndarray:
    values = constant(value)
    return values.astype(wide(values.dtype), copy=False)


def _alone(
    kind: str, outputs: int, inputs: list[Value], attributes: dict[str, Any]
) -> tuple[onnx.NodeProto, dict[str, Value]]:
    """A node that is in no graph, and its inputs by name."""
    names = ["" if value is None else f"input_{at}" for at, value in enumerate(inputs)]
    node = helper.make_node(kind, names, [f"output_{at}" for at in range(outputs)], **attributes)
    return node, {name: value for name, value in zip(names, inputs, strict=True) if name}


def _inferred(node: onnx.NodeProto, inputs: dict[str, Value]) -> list[Symbol]:
    types = {name: helper.make_tensor_type_proto(element_type(one.dtype), one.shape) for name, one in inputs.items()}
    settings = {
        name: numpy_helper.from_array(one, name)
        for name, one in inputs.items()
        if isinstance(one, np.ndarray) and one.size <= SMALL
    }
    schema = onnx.defs.get_schema(node.op_type, OPSET)
    found = onnx.shape_inference.infer_node_outputs(schema, node, types, settings, opset_imports=_OPSETS)
    results = []
    for name in node.output:
        tensor = found[name].tensor_type
        if not tensor.HasField("shape") or not all(side.HasField("dim_value") for side in tensor.shape.dim):
            raise UnsupportedError(f"a result of {node.op_type} whose size depends on the image's values")
        shape = tuple(side.dim_value for side in tensor.shape.dim)
        results.append(Symbol(name, shape, dtype=helper.tensor_dtype_to_np_dtype(tensor.elem_type)))
    return results
