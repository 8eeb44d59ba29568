"""Collecting the nodes and weights of an ONNX graph."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET = 18  # ONNX Runtime's average pooling is several times slower from 19 on
IR_VERSION = 8
SMALL = 64  # constants up to this size are shared by their values, and larger ones by their identity
Sizes = tuple[int | None, ...]


@dataclasses.dataclass(frozen=True)
class Symbol:
    """A tensor that is known only when the graph runs. One that is known already is a NumPy array."""

    name: str
    shape: Sizes | None = None  # set where more is known than TensorFlow knew
    sizes: Sizes | None = None  # if it holds a shape: those of its numbers that are known


Value = Any  # a Symbol, an array, a variable's handle, or a tensor list


class UnsupportedError(Exception):
    """The graph does something that has no translation. The message names it."""


def wide(dtype: Any) -> np.dtype:
    """The type that values of a TensorFlow or NumPy type have in the ONNX graph, whose shapes and indices are int64."""
    found = np.dtype(getattr(dtype, "as_numpy_dtype", dtype))
    return np.dtype(np.int64) if found == np.int32 else found


def element_type(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(wide(dtype)))


def tensor_info(name: str, dtype: Any, shape: Sequence[int | str | None] | None = None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, element_type(dtype), shape)


class Builder:
    """Nodes go to the innermost open graph, and weights to the outermost, from which all others can read them."""

    def __init__(self) -> None:
        self._scopes: list[list[onnx.NodeProto]] = [[]]
        self._numbers = itertools.count()
        self._weights: dict[object, tuple[str, np.ndarray]] = {}

    def symbol(self, kind: str) -> Symbol:
        """A name that no other tensor has."""
        return Symbol(f"{kind}_{next(self._numbers)}")

    def add(self, kind: str, *inputs: Value, **attributes: Any) -> Symbol:
        """A node with one output. Inputs may also be numbers and lists of them, or None to leave one out."""
        return self.add_many(kind, 1, *inputs, **attributes)[0]

    def add_many(self, kind: str, outputs: int, *inputs: Value, **attributes: Any) -> list[Symbol]:
        made = [self.symbol(kind) for _ in range(outputs)]
        names = ["" if value is None else self._name(value) for value in inputs]
        self._scopes[-1].append(helper.make_node(kind, names, [one.name for one in made], made[0].name, **attributes))
        return made

    def cast(self, value: Value, dtype: Any) -> Symbol:
        return self.add("Cast", value, to=element_type(dtype))

    def vector(self, *parts: Value) -> Value:
        """Integers, or vectors of them, one after another."""
        if not any(isinstance(part, Symbol) for part in parts):
            return np.hstack([np.asarray(part, np.int64) for part in parts])
        flat = [self.add("Reshape", part, [-1]) if isinstance(part, Symbol) else np.ravel(part) for part in parts]
        return flat[0] if len(flat) == 1 else self.add("Concat", *flat, axis=0)

    def dense(self, x: Value, kernel: np.ndarray) -> Symbol:
        """[..., inputs] times the weights [inputs, outputs]."""
        return self.add("MatMul", x, kernel)

    @contextlib.contextmanager
    def nested(self) -> Iterator[list[onnx.NodeProto]]:
        """Yields the list that collects the nodes of a branch or of a loop's body."""
        self._scopes.append([])
        try:
            yield self._scopes[-1]
        finally:
            self._scopes.pop()

    def own_outputs(self, values: Sequence[Value]) -> list[str]:
        """Names for the outputs of the open graph, each of which must come from one of its own nodes."""
        free = {name for node in self._scopes[-1] for name in node.output}
        names = []
        for value in values:
            is_free = isinstance(value, Symbol) and value.name in free
            names.append((value if is_free else self.add("Identity", value)).name)
            free.discard(names[-1])
        return names

    def model(
        self,
        inputs: Sequence[onnx.ValueInfoProto],
        outputs: Sequence[tuple[onnx.ValueInfoProto, Value]],
        defaults: dict[str, np.ndarray] | None = None,
    ) -> onnx.ModelProto:
        """The finished model. The inputs that have `defaults` are optional."""
        for info, value in outputs:
            self._scopes[0].append(helper.make_node("Identity", [self._name(value)], [info.name], info.name))
        graph = helper.make_graph(self._scopes[0], "offnorm", inputs, [info for info, _ in outputs])
        model = helper.make_model(graph, ir_version=IR_VERSION, opset_imports=[helper.make_opsetid("", OPSET)])
        for name, values in [*(defaults or {}).items(), *self._weights.values()]:
            model.graph.initializer.append(numpy_helper.from_array(values.astype(wide(values.dtype), copy=False), name))
        return model

    def _name(self, value: Value) -> str:
        if isinstance(value, Symbol):
            return value.name
        values = np.asarray(value, np.float32 if type(value) is float else None)
        if values.dtype.kind not in "biuf":
            raise UnsupportedError("text")
        key = (wide(values.dtype), values.shape, *map(repr, values.flat)) if values.size <= SMALL else id(values)
        if key not in self._weights:
            self._weights[key] = self.symbol("constant").name, values
        return self._weights[key][0]
