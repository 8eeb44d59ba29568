"""Leaving an image's channels first from one convolution to the next, although TensorFlow has them last.

ONNX Runtime removes such transpositions itself, but OpenVINO and OpenCV spend a third of a ResNet's time on them.
"""

from typing import Any, NamedTuple

import numpy as np

from offnorm.export.onnx.builder import Symbol, Value
from offnorm.export.onnx.portable import PortableBuilder, Shape

_ELEMENTWISE = {"Add", "Sub", "Mul", "Div", "Min", "Max", "Relu", "LeakyRelu", "Clip"}
_UNPADDED = [0, 0, 0, 0]


class _Source(NamedTuple):
    """What a tensor was transposed from."""

    symbol: Symbol
    axes: list[int]  # the source's, for each of the tensor's axes that is longer than 1


class LayoutBuilder(PortableBuilder):
    """Does to the source what is asked of its transposition, which is left out of the graph if nothing needs it."""

    def __init__(self) -> None:
        super().__init__()
        self._sources: dict[tuple[str, Shape], _Source] = {}
        self._unpadded: dict[tuple[str, Shape], tuple[Symbol, list[int]]] = {}  # with the rims of zeros that were added
        self._rectified: set[str] = set()

    def node(self, kind: str, inputs: list[Value], attributes: dict[str, Any], results: list[Symbol]) -> list[Value]:
        first, shape = inputs[0], results[0].shape
        if kind == "Transpose":
            order = [_long(first.shape).index(axis) for axis in attributes["perm"] if first.shape[axis] > 1]
            held, axes = self._source(first) or _Source(first, _long(first.shape))
            return [self._transposed(_Source(held, [axes[at] for at in order]), shape)]
        if kind in _ELEMENTWISE and (moved := self._elementwise(kind, inputs, attributes, shape)):
            return [moved]
        if (source := self._source(first)) and (moved := self._along_axes(kind, source, inputs, attributes, shape)):
            return [moved]
        if kind in ("Conv", "MaxPool") and attributes.get("pads") == _UNPADDED and _key(first) in self._unpadded:
            images, rims = self._unpadded[_key(first)]
            # A pooling's own padding counts for nothing, and so do zeros where no value is lower.
            if kind == "Conv" or (images.name in self._rectified and max(rims) < min(attributes["kernel_shape"])):
                inputs, attributes = [images, *inputs[1:]], attributes | {"pads": rims}
        found = super().node(kind, inputs, attributes, results)
        if kind == "Relu":
            self._rectified.add(found[0].name)
        if kind == "Pad" and _is_rim_of_zeros(*inputs, **attributes):
            self._unpadded[_key(found[0])] = first, inputs[1][[2, 3, 6, 7]].tolist()
        return found

    def _source(self, value: Value) -> _Source | None:
        return self._sources.get(_key(value)) if isinstance(value, Symbol) else None

    def _transposed(self, source: _Source, shape: Shape) -> Symbol:
        """The tensor of that shape whose source this is."""
        held = source.symbol
        if source.axes == sorted(source.axes):
            return self.add("Reshape", held, np.array(shape, np.int64))
        order = [axis for axis in range(len(held.shape)) if axis not in source.axes] + source.axes
        (made,) = super().node("Transpose", [held], {"perm": order}, [Symbol("", shape, dtype=held.dtype)])
        self._sources[_key(made)] = source
        return made

    def _elementwise(self, kind: str, inputs: list[Value], attributes: dict[str, Any], shape: Shape) -> Symbol | None:
        whole = [self._source(one) for one in inputs if isinstance(one, Symbol) and _sides(one.shape) == _sides(shape)]
        source = whole[0] if whole else None
        if source is None or None in whole:
            return None
        place = dict(zip(source.axes, _long(shape), strict=True))  # of each of the source's long axes in the result

        def as_the_source(value: Value) -> Value:
            if not value.shape:
                return value
            sides = (1,) * (len(shape) - len(value.shape)) + value.shape
            order = [axis for axis in range(len(shape)) if shape[axis] == 1] + [place[at] for at in sorted(place)]
            turned = self.add("Transpose", self.add("Reshape", value, sides), perm=order)
            return self.add(
                "Reshape", turned, [sides[place[at]] if at in place else 1 for at in range(len(source.symbol.shape))]
            )

        return self._transposed(_Source(self.add(kind, *map(as_the_source, inputs), **attributes), source.axes), shape)

    def _along_axes(
        self, kind: str, source: _Source, inputs: list[Value], attributes: dict[str, Any], shape: Shape
    ) -> Symbol | None:
        """A padding or a gather that only changes the lengths of the long axes."""
        x, held = inputs[0], source.symbol
        if kind not in ("Pad", "Gather") or len(shape) != len(x.shape) or _long(shape) != _long(x.shape):
            return None
        axis_of = dict(zip(_long(x.shape), source.axes, strict=True))
        if kind == "Gather":
            if attributes.get("axis", 0) not in axis_of:
                return None
            made = self.add(kind, held, inputs[1], axis=axis_of[attributes.get("axis", 0)])
        else:
            rims = np.zeros((2, len(held.shape)), np.int64)
            rims[:, source.axes] = inputs[1].reshape(2, -1)[:, list(axis_of)]
            made = self.add(kind, held, rims.ravel(), *inputs[2:], **attributes)
        return self._transposed(_Source(made, source.axes), shape)


def _is_rim_of_zeros(x: Symbol, rims: np.ndarray, value: Value = None, mode: str = "constant") -> bool:
    return len(x.shape) == 4 and mode == "constant" and value is None and not rims[[0, 1, 4, 5]].any()


def _long(shape: Shape) -> list[int]:
    return [axis for axis, side in enumerate(shape) if side > 1]


def _sides(shape: Shape) -> Shape:
    return tuple(side for side in shape if side > 1)


def _key(symbol: Symbol) -> tuple[str, Shape]:
    """The same for a tensor and its views that only add or drop axes of length 1."""
    return symbol.name, _sides(symbol.shape)
