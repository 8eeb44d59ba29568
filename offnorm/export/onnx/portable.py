"""A graph of a fixed size in the plainest of ONNX, which is all that OpenCV 4's dnn reads rightly.

There a tensor has at least two axes, booleans are numbers, and indexing takes few forms.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from offnorm.export.onnx.builder import Symbol, Value, element_type
from offnorm.export.onnx.fixed import FixedBuilder

Shape = tuple[int, ...]
_VIEWS = {"Reshape", "Squeeze", "Unsqueeze", "Flatten", "Identity"}
_COMPARISONS = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"}
_BROADCASTING = {"Add", "Sub", "Mul", "Div", "Pow", "Min", "Max", "Mod", *_COMPARISONS}
_LOGIC = {"And": "Mul", "Or": "Max"}


class PortableBuilder(FixedBuilder):
    """A symbol has the shape and type that the translation expects. Its tensor gets them only when a node needs it."""

    def __init__(self) -> None:
        super().__init__()
        self._tensors: dict[str, Symbol] = {}  # as they really are, by name

    def model(
        self, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[tuple[onnx.ValueInfoProto, Value]]
    ) -> onnx.ModelProto:
        return super().model(inputs, [(info, self._held(value, value.shape, as_it_is=True)) for info, value in outputs])

    def node(self, kind: str, inputs: list[Value], attributes: dict[str, Any], results: list[Symbol]) -> list[Value]:
        first = inputs[0]
        if kind in _VIEWS or (kind in ("Expand", "Tile") and _size(first) == _size(results[0])):
            found = [first]
        elif kind in _BROADCASTING or kind in _LOGIC:
            found = self._plain(_LOGIC.get(kind, kind), self._aligned(inputs), **attributes)
        elif kind.startswith("Reduce"):
            found = self._reduced(kind, first, sorted(axis % len(first.shape) for axis in inputs[1].tolist()))
        elif method := getattr(self, f"_{kind.lower()}", None):
            found = method(*inputs, **attributes)
        else:
            found = self._other(kind, inputs, attributes, len(results))
        for one in found:
            self._tensors.setdefault(one.name, one)
        return [dataclasses.replace(like, name=one.name) for one, like in zip(found, results, strict=True)]

    def _held(self, value: Value, shape: Shape | None = None, as_it_is: bool = False) -> Value:
        """A tensor of that shape, or by default its own with at least two axes. Booleans come as 0 and 1."""
        shape = _raised(value.shape, 2) if shape is None else shape
        dtype = value.dtype if as_it_is or value.dtype != bool else np.dtype(np.float32)
        if not isinstance(value, Symbol):
            return (
                value
                if (value.shape, value.dtype) == (shape, dtype)
                else value.reshape(shape).astype(dtype, copy=False)
            )
        held = self._tensors.get(value.name, value)
        if held.dtype != dtype:
            (held,) = self._plain("Cast", [held], to=element_type(dtype))
        return held if held.shape == shape else self._plain("Reshape", [held, np.array(shape, np.int64)])[0]

    def _aligned(self, values: list[Value]) -> list[Value]:
        """With one number of axes. A single number stays one, since runtimes look for it so when they fuse nodes."""
        rank = max(2, *(len(one.shape) for one in values))
        return [
            self._held(one, _raised(one.shape, rank if isinstance(one, Symbol) or one.shape else 0)) for one in values
        ]

    def _plain(self, kind: str, inputs: list[Value], outputs: int = 1, **attributes: Any) -> list[Value]:
        return super().node(kind, inputs, attributes, self.results(kind, outputs, inputs, attributes))

    def _other(self, kind: str, inputs: list[Value], attributes: dict[str, Any], outputs: int) -> list[Value]:
        if attributes.get("axis", -1) >= 0:
            attributes = attributes | {"axis": attributes["axis"] + _lacking(inputs[0].shape)}
        if "keepdims" in attributes:
            attributes = attributes | {"keepdims": 1}
        held = [self._held(one) if isinstance(one, Symbol) else one for one in inputs]
        return self._plain(kind, held, outputs, **attributes)

    def _reduced(self, kind: str, x: Symbol, axes: list[int]) -> list[Value]:
        """Along one axis of two or three. OpenCV crashes if it is left none."""
        if axes[-1] - axes[0] >= len(axes):
            return [self.add(kind, self.add(kind, x, axes[-1:]), axes[:-1])]
        before, length, after = _around(x.shape, axes[0], axes[-1])
        shape = (before, length) if after == 1 else (before, length, after)
        return [x] if length == 1 else self._plain(kind, [self._held(x, shape), np.array([1])], keepdims=1)

    def _concat(self, *parts: Value, axis: int) -> list[Value]:
        before, _, _ = _around(parts[0].shape, axis, axis)
        rows = [self._held(part, (before, _size(part) // before)) for part in parts]
        return self._plain("Concat", [one if isinstance(one, Symbol) else self._unshared(one) for one in rows], axis=1)

    def _unshared(self, values: np.ndarray) -> Symbol:
        """OpenCV makes a layer of a constant that it joins or multiplies, and fails if two have one name."""
        name = self.symbol("constant").name
        self._scopes[-1].weights[name] = name, values
        return Symbol(name, values.shape, dtype=values.dtype)

    def _cast(self, x: Symbol, to: int) -> list[Value]:
        if to == element_type(bool):
            return [self.add("Greater", self.add("Abs", x), np.zeros((), x.dtype))]
        held = self._held(x)
        return [held] if element_type(held.dtype) == to else self._plain("Cast", [held], to=to)

    def _not(self, x: Symbol) -> list[Value]:
        return [self.add("Less", self.cast(x, np.float32), 0.5)]

    def _where(self, condition: Value, chosen: Value, otherwise: Value) -> list[Value]:
        if isinstance(condition, Symbol):
            rank = max(2, *(len(one.shape) for one in (condition, chosen, otherwise)))
            return self._plain(
                "Where", [self._held(one, _raised(one.shape, rank), True) for one in (condition, chosen, otherwise)]
            )
        if condition.all() or not condition.any():
            shape = np.broadcast_shapes(condition.shape, chosen.shape, otherwise.shape)
            return [self.add("Expand", chosen if condition.all() else otherwise, np.array(shape, np.int64))]
        if isinstance(otherwise, Symbol):
            condition, chosen, otherwise = ~condition, otherwise, chosen
        if isinstance(otherwise, Symbol):
            shares = condition.astype(chosen.dtype)
            return [self.add("Add", self.add("Mul", chosen, shares), self.add("Mul", otherwise, 1 - shares))]
        lowest, highest = (np.where(condition, end, otherwise).astype(chosen.dtype) for end in (-np.inf, np.inf))
        return [self.add("Min", self.add("Max", chosen, lowest), highest)]

    def _matmul(self, left: Value, right: Value) -> list[Value]:
        rank = max(len(left.shape), len(right.shape))
        right_shape = right.shape if len(right.shape) == 2 else _raised(right.shape, rank)
        left = self._held(left, _raised(left.shape, rank))
        left = left if isinstance(left, Symbol) else self._unshared(left)
        return self._plain("MatMul", [left, self._held(right, right_shape)])

    def _expand(self, x: Symbol, shape: np.ndarray) -> list[Value]:
        whole = _raised(np.broadcast_shapes(x.shape, tuple(shape)), 2)
        return self._plain("Expand", [self._held(x, _raised(x.shape, len(whole))), np.array(whole)])

    def _transpose(self, x: Symbol, perm: list[int]) -> list[Value]:
        return self._plain("Transpose", [self._held(x, x.shape)], perm=perm)

    def _slice(self, x: Symbol, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> list[Value]:
        axes, steps = range(len(starts)) if axes is None else axes, [1] * len(starts) if steps is None else steps
        for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
            x = self.add("Gather", x, np.arange(x.shape[axis])[start:end:step], axis=int(axis))
        return [x]

    def _gather(self, table: Value, indices: Value, axis: int = 0) -> list[Value]:
        before, length, after = _around(table.shape, axis, axis)
        shape = (length, after) if before == 1 else (before, length) if after == 1 else (before, length, after)
        along = int(before > 1)
        if isinstance(indices, np.ndarray):
            indices = indices % length
            first, count = int(indices.flat[0]), indices.size
            if np.array_equal(indices.ravel(), np.arange(first, first + count)):
                bounds = [np.array([bound]) for bound in (first, first + count, along)]
                return [table] if count == length else self._plain("Slice", [self._held(table, shape), *bounds])
        return self._plain("Gather", [self._held(table, shape), self._held(indices, (1, _size(indices)))], axis=along)

    def _gathernd(self, table: Value, indices: Value, batch_dims: int = 0) -> list[Value]:
        indexed = table.shape[: batch_dims + indices.shape[-1]]
        strides = np.cumprod([1, *indexed[:0:-1]])[::-1]
        places = self.add("ReduceSum", self.add("Mul", indices, strides[batch_dims:]), [-1], keepdims=0)
        batches = np.arange(math.prod(indexed[:batch_dims])) * math.prod(indexed[batch_dims:])
        rows = self.add("Add", self.add("Reshape", places, [len(batches), -1]), batches[:, None])
        return [self.add("Gather", self.add("Reshape", table, [math.prod(indexed), -1]), rows)]

    def _topk(self, x: Symbol, count: np.ndarray) -> list[Value]:
        rows = self.add("Reshape", x, [-1, x.shape[-1]])
        if count.item() == x.shape[-1]:  # OpenCV must be left something out
            rows = self.add("Concat", rows, np.full((rows.shape[0], 1), -np.inf, x.dtype), axis=1)
        return self._plain("TopK", [self._held(rows), count], 2, axis=1)


def _size(value: Value) -> int:
    return math.prod(value.shape)


def _around(shape: Shape, first: int, last: int) -> tuple[int, int, int]:
    """The sizes of all axes before the first, of those from it to the last, and of all after that."""
    start, end = first % len(shape), last % len(shape) + 1
    return math.prod(shape[:start]), math.prod(shape[start:end]), math.prod(shape[end:])


def _lacking(shape: Shape) -> int:
    return max(0, 2 - len(shape))


def _raised(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + tuple(shape)
