"""Collecting the nodes and weights of an ONNX graph."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET = 18  # ONNX Runtime's average pooling is several times slower from 19 on
IR_VERSION = 8
SMALL = 64  # constants up to this size are shared by their values, and larger ones by their identity
SLICE_START, SLICE_END = np.iinfo(np.int64).min, np.iinfo(np.int64).max  # open ends
Sizes = tuple[int | None, ...]


@dataclasses.dataclass(frozen=True)
class Symbol:
    """A tensor that is known only when the graph runs. One that is known already is a NumPy array."""

    name: str
    shape: Any = None  # `Sizes`, where more is known than TensorFlow knew
    sizes: Sizes | None = None  # if it holds a shape: those of its numbers that are known
    dtype: Any = None  # set in a graph of a fixed size, as the whole shape is


Value = Any  # a Symbol, an array, a variable's handle, or a tensor list


class Window(NamedTuple):
    """How a convolution or a pooling moves over an image."""

    sides: list[int]
    strides: list[int]
    pads: list[int] | None  # top, left, bottom and right, or None for as much as the strides need

    def attributes(self) -> dict[str, Any]:
        padding: dict[str, Any] = {"auto_pad": "SAME_UPPER"} if self.pads is None else {"pads": self.pads}
        return {"kernel_shape": self.sides, "strides": self.strides} | padding


class UnsupportedError(Exception):
    """The graph does something that has no translation. The message names it."""


def wide(dtype: Any) -> np.dtype:
    """The type that values of a TensorFlow or NumPy type have in the ONNX graph, whose shapes and indices are int64."""
    found = np.dtype(getattr(dtype, "as_numpy_dtype", dtype))
    return np.dtype(np.int64) if found == np.int32 else found


def constant(value: Value) -> np.ndarray:
    values = np.asarray(value, np.float32 if type(value) is float else None)
    if values.dtype.kind not in "biuf":
        raise UnsupportedError("text")
    return values


def element_type(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(wide(dtype)))


def tensor_info(name: str, dtype: Any, shape: Sequence[int | str | None] | None = None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, element_type(dtype), shape)


@dataclasses.dataclass
class _Scope:
    """A graph that is being built: the model's, a branch, or a loop's body."""

    nodes: list[onnx.NodeProto] = dataclasses.field(default_factory=list)
    results: dict[object, list[Symbol]] = dataclasses.field(default_factory=dict)  # by what each node does
    weights: dict[object, tuple[str, np.ndarray]] = dataclasses.field(default_factory=dict)


class Builder:
    """Adds to the innermost open graph. Weights go there too: ONNX Runtime repacks none that lie further out."""

    most_unrolled = 16  # passes; a longer loop stays one, since its nodes would slow the loading

    def __init__(self) -> None:
        self._scopes = [_Scope()]
        self._numbers = itertools.count()

    def symbol(self, kind: str) -> Symbol:
        """A name that no other tensor has."""
        return Symbol(f"{kind}_{next(self._numbers)}")

    def add(self, kind: str, *inputs: Value, **attributes: Any) -> Symbol:
        """A node with one output. Inputs may also be numbers and lists of them, or None to leave one out."""
        return self.add_many(kind, 1, *inputs, **attributes)[0]

    def add_many(self, kind: str, outputs: int, *inputs: Value, **attributes: Any) -> list[Symbol]:
        """A node that the graph has already is not added again: loading takes about a millisecond for each."""
        scope, names = self._scopes[-1], ["" if value is None else self._name(value) for value in inputs]
        has_graph = any(isinstance(value, onnx.GraphProto) for value in attributes.values())
        key = object() if has_graph else (kind, *names, repr(attributes))
        if key not in scope.results:
            scope.results[key] = made = [self.symbol(kind) for _ in range(outputs)]
            scope.nodes.append(helper.make_node(kind, names, [one.name for one in made], made[0].name, **attributes))
        return list(scope.results[key])

    def cast(self, value: Value, dtype: Any) -> Symbol:
        return self.add("Cast", value, to=element_type(dtype))

    def vector(self, *parts: Value) -> Value:
        """Integers, or vectors of them, one after another."""
        if not any(isinstance(part, Symbol) for part in parts):
            return np.hstack([np.asarray(part, np.int64) for part in parts])
        flat = [self.add("Reshape", part, [-1]) if isinstance(part, Symbol) else np.ravel(part) for part in parts]
        return flat[0] if len(flat) == 1 else self.add("Concat", *flat, axis=0)

    def dense(self, x: Value, kernel: np.ndarray, bias: np.ndarray) -> Symbol:
        """A layer: [rows, inputs] times the weights [inputs, outputs], plus [outputs]."""
        return self.add("Gemm", x, kernel, bias)

    def convolution(self, images: Value, kernel: np.ndarray, window: Window, groups: int = 1) -> Symbol:
        """[batch, height, width, inputs] with the weights [height, width, inputs / groups, outputs]."""
        return self.on_planes("Conv", images, kernel.transpose(3, 2, 0, 1), group=groups, **window.attributes())

    def on_planes(self, kind: str, images: Value, *inputs: Value, **attributes: Any) -> Symbol:
        """A node that takes the channels first. ONNX Runtime removes the transpositions from one to the next."""
        planes = self.add("Transpose", images, perm=[0, 3, 1, 2])
        return self.add("Transpose", self.add(kind, planes, *inputs, **attributes), perm=[0, 2, 3, 1])

    def open(self) -> None:
        """Starts a branch or a loop's body, which can read all that has been added so far."""
        self._scopes.append(_Scope())

    def close(
        self, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[tuple[onnx.ValueInfoProto, Value]]
    ) -> onnx.GraphProto:
        """Ends the innermost graph. An output whose description has no name gets one."""
        scope = self._scopes[-1]
        # Each output must come from a node of its own in this graph. A needless Identity would copy an image.
        free = {name for node in scope.nodes for name in node.output}
        for info, value in outputs:
            if not info.name and isinstance(value, Symbol) and value.name in free:
                info.name = value.name
                free.remove(value.name)
            else:
                info.name = info.name or self.symbol("output").name
                scope.nodes.append(helper.make_node("Identity", [self._name(value)], [info.name], info.name))
        nodes, needed = _needed(scope.nodes, {info.name for info, _ in outputs})
        graph = helper.make_graph(nodes, self.symbol("graph").name, inputs, [info for info, _ in outputs])
        for name, values in self._scopes.pop().weights.values():
            if name in needed:
                graph.initializer.append(numpy_helper.from_array(values.astype(wide(values.dtype), copy=False), name))
        return graph

    def model(
        self, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[tuple[onnx.ValueInfoProto, Value]]
    ) -> onnx.ModelProto:
        """Ends the outermost graph."""
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(self.close(inputs, outputs), ir_version=IR_VERSION, opset_imports=opsets)

    def _name(self, value: Value) -> str:
        if isinstance(value, Symbol):
            return value.name
        values = constant(value)
        key = (wide(values.dtype), values.shape, *map(repr, values.flat)) if values.size <= SMALL else id(values)
        weights = self._scopes[-1].weights
        if key not in weights:
            weights[key] = self.symbol("constant").name, values
        return weights[key][0]


def _needed(nodes: Sequence[onnx.NodeProto], outputs: set[str]) -> tuple[list[onnx.NodeProto], set[str]]:
    """The nodes on which the outputs depend, and the names that those read."""
    kept, names = [], set(outputs)
    for node in reversed(nodes):
        if names.intersection(node.output):
            kept.append(node)
            names.update(_read_by(node))
    return kept[::-1], names


def _read_by(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _read_by(inner)
