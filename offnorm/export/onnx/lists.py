"""Translations of the tensor lists that loops fill and read. A list must be filled from its first item on."""

import dataclasses

import tensorflow as tf

from offnorm.export.onnx import arrays
from offnorm.export.onnx.builder import Builder, Symbol, UnsupportedError, Value, element_type
from offnorm.export.onnx.rules import translates


@dataclasses.dataclass(frozen=True)
class Rows:
    """A list that is only read: the rows of a tensor."""

    tensor: Value


@dataclasses.dataclass(frozen=True)
class Items:
    """A list that is being filled. It is a tuple until a loop of unknown length needs it as an ONNX sequence."""

    dtype: tf.DType
    held: tuple[Value, ...] | Symbol = ()

    def sequence(self, b: Builder) -> Symbol:
        if isinstance(self.held, Symbol):
            return self.held
        if self.held:
            return b.add("SequenceConstruct", *self.held)
        return b.add("SequenceEmpty", dtype=element_type(self.dtype))


@translates("TensorListFromTensor")
def _from_tensor(b: Builder, op: tf.Operation, tensor: Value, _: Value) -> Value:
    return Rows(tensor)


@translates("TensorListReserve")
def _reserve(b: Builder, op: tf.Operation, *_: Value) -> Value:
    return Items(op.get_attr("element_dtype"))


@translates("TensorListGetItem")
def _get(b: Builder, op: tf.Operation, source: Rows | Items, at: Value, _: Value) -> Value:
    if isinstance(source, Items):
        return b.add("SequenceAt", source.sequence(b), at)
    if isinstance(source.tensor, Symbol) and source.tensor.shape and source.tensor.shape[0] == 1:
        return b.add("Squeeze", source.tensor, [0])  # which, unlike Gather, copies nothing
    return b.add("Gather", source.tensor, at)


@translates("TensorListSetItem")
def _set(b: Builder, op: tf.Operation, target: Rows | Items, at: Value, item: Value) -> Value:
    if isinstance(target, Items) and isinstance(at, Symbol):
        # Inserting past the end fails, so a list that is filled in another order gives no wrong result.
        return Items(target.dtype, b.add("SequenceInsert", target.sequence(b), item, at))
    if isinstance(target, Rows) or isinstance(target.held, Symbol) or at != len(target.held):
        raise UnsupportedError("a TensorArray that is not written in order")
    return Items(target.dtype, (*target.held, item))


@translates("TensorListStack", "TensorListConcatV2")
def _join(b: Builder, op: tf.Operation, source: Rows | Items, *_: Value) -> Value:
    stacked = op.type == "TensorListStack"
    if isinstance(source, Rows):
        raise UnsupportedError("a TensorArray that is joined without having been written")
    if isinstance(source.held, Symbol):
        return b.add("ConcatFromSequence", source.held, axis=0, new_axis=int(stacked))
    return arrays.stack(b, list(source.held), 0) if stacked else b.add("Concat", *source.held, axis=0)
