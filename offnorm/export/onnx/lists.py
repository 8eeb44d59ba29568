"""Translations of the tensor lists that loops fill and read. A list must be filled from its first item on."""

import dataclasses

import numpy as np
import tensorflow as tf

from offnorm.export.onnx import arrays
from offnorm.export.onnx.builder import SLICE_END, Builder, Symbol, UnsupportedError, Value, wide
from offnorm.export.onnx.rules import rank, translates


@dataclasses.dataclass(frozen=True)
class Rows:
    """A list that is only read: the rows of a tensor."""

    tensor: Value


@dataclasses.dataclass(frozen=True)
class Items:
    """A list that is being filled, outside any loop of unknown length."""

    dtype: tf.DType
    held: tuple[Value, ...] = ()


@dataclasses.dataclass(frozen=True)
class Run:
    """A list that a loop fills: all its numbers in one row. ONNX has sequences for this, and OpenVINO does not."""

    values: Value  # after one that is none of the list's, since OpenVINO takes an empty constant for a scalar
    item_shape: Value  # of the last item. The others differ at most in their first axis
    rank: int | None = None  # of an item, once one has been written

    @classmethod
    def start(cls, items: Items, rank: int | None) -> "Run":
        if items.held or rank is None:
            raise UnsupportedError("a TensorArray that is not filled by one loop")
        return cls(np.zeros(1, wide(items.dtype)), np.zeros(rank + 1, np.int64), rank)

    def joined(self, b: Builder, stacked: bool) -> Value:
        values = b.add("Slice", self.values, [1], [SLICE_END])
        return b.add("Reshape", values, b.vector(-1, b.add("Slice", self.item_shape, [2 - stacked], [SLICE_END])))


@translates("TensorListFromTensor")
def _from_tensor(b: Builder, op: tf.Operation, tensor: Value, _: Value) -> Value:
    return Rows(tensor)


@translates("TensorListReserve")
def _reserve(b: Builder, op: tf.Operation, *_: Value) -> Value:
    return Items(op.get_attr("element_dtype"))


@translates("TensorListGetItem")
def _get(b: Builder, op: tf.Operation, source: Rows | Items | Run, at: Value, _: Value) -> Value:
    if isinstance(source, Run):
        return b.add("Gather", source.joined(b, stacked=True), at)
    if isinstance(source, Items):
        return b.add("Gather", arrays.stack(b, list(source.held), 0), at)
    if isinstance(source.tensor, Symbol) and source.tensor.shape and source.tensor.shape[0] == 1:
        return b.add("Squeeze", source.tensor, [0])  # which, unlike Gather, copies nothing
    return b.add("Gather", source.tensor, at)


@translates("TensorListSetItem")
def _set(b: Builder, op: tf.Operation, target: Rows | Items | Run, at: Value, item: Value) -> Value:
    if isinstance(target, Run):
        values = b.add("Concat", target.values, b.add("Reshape", item, [-1]), axis=0)
        return Run(values, b.add("Shape", b.add("Unsqueeze", item, [0])), rank(op.inputs[2]))
    if isinstance(target, Rows) or isinstance(at, Symbol) or at != len(target.held):
        raise UnsupportedError("a TensorArray that is not written in order")
    return Items(target.dtype, (*target.held, item))


@translates("TensorListStack", "TensorListConcatV2")
def _join(b: Builder, op: tf.Operation, source: Rows | Items | Run, *_: Value) -> Value:
    stacked = op.type == "TensorListStack"
    if isinstance(source, Rows):
        raise UnsupportedError("a TensorArray that is joined without having been written")
    if isinstance(source, Run):
        return source.joined(b, stacked)
    if stacked:
        return arrays.stack(b, list(source.held), 0)
    return b.add("Concat", *source.held, axis=0) if len(source.held) > 1 else source.held[0]
