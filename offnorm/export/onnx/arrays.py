"""Translations of the ops that make, reshape and index arrays."""

import dataclasses

import numpy as np
import tensorflow as tf

from offnorm.export.onnx.builder import SLICE_END, SLICE_START, Builder, Symbol, UnsupportedError, Value, tensor_info
from offnorm.export.onnx.rules import known, number, rank, require, translates


@translates("Shape")
def _shape(b: Builder, op: tf.Operation, x: Symbol) -> Value:
    static = op.inputs[0].shape
    sizes = x.shape or (None if static.rank is None else tuple(static.as_list()))
    if sizes is not None and None not in sizes:
        return np.array(sizes, np.int64)
    return dataclasses.replace(b.add("Shape", x), sizes=sizes)


@translates("Size")
def _size(b: Builder, op: tf.Operation, x: Value) -> Value:
    return b.add("Size", x)


@translates("Rank")
def _rank(b: Builder, op: tf.Operation, x: Value) -> Value:
    return b.add("Size", b.add("Shape", x))


@translates("Reshape")
def _reshape(b: Builder, op: tf.Operation, x: Value, shape: Value) -> Value:
    return b.add("Reshape", x, shape)


@translates("ExpandDims")
def _expand_dims(b: Builder, op: tf.Operation, x: Value, axis: Value) -> Value:
    return b.add("Unsqueeze", x, b.vector(axis))


@translates("Squeeze")
def _squeeze(b: Builder, op: tf.Operation, x: Value) -> Value:
    return b.add("Squeeze", x, op.get_attr("squeeze_dims") or None)


@translates("Transpose")
def _transpose(b: Builder, op: tf.Operation, x: Value, order: Value) -> Value:
    return b.add("Transpose", x, perm=known(op, order))


@translates("BroadcastTo")
def _broadcast_to(b: Builder, op: tf.Operation, x: Value, shape: Value) -> Value:
    result = op.outputs[0]
    if result.dtype != tf.float32 or not result.shape.rank or not result.shape[-1] or not op.inputs[0].shape.rank:
        return b.add("Expand", x, shape)
    # Expand copies a grey image's pixels one by one, and takes twenty times as long as a product with ones.
    is_grey = b.add("Equal", b.add("Shape", x, start=-1), 1)
    b.open()
    grey = b.add("Reshape", x, b.vector(b.add("Shape", x, end=-1), 1))  # for shape inference, which tries each branch
    repeated = b.add("MatMul", grey, np.ones((1, result.shape[-1]), np.float32))
    from_grey = b.close([], [(tensor_info("", result.dtype), b.add("Expand", repeated, shape))])
    b.open()
    otherwise = b.close([], [(tensor_info("", result.dtype), b.add("Expand", x, shape))])
    return b.add("If", is_grey, then_branch=from_grey, else_branch=otherwise)


@translates("Fill")
def _fill(b: Builder, op: tf.Operation, shape: Value, value: Value) -> Value:
    return b.add("Expand", value, shape)


@translates("ZerosLike", "OnesLike")
def _filled_like(b: Builder, op: tf.Operation, x: Value) -> Value:
    return b.add("Expand", number(op, op.type == "OnesLike"), b.add("Shape", x))


@translates("Range", "Tile")
def _same(b: Builder, op: tf.Operation, *inputs: Value) -> Value:
    return b.add(op.type, *inputs)


@translates("OneHot")
def _one_hot(b: Builder, op: tf.Operation, indices: Value, depth: Value, on: Value, off: Value) -> Value:
    require(op, axis=-1)
    return b.add("Where", b.add("Equal", b.add("Unsqueeze", indices, [-1]), b.add("Range", 0, depth, 1)), on, off)


@translates("ConcatV2")
def _concat(b: Builder, op: tf.Operation, *inputs: Value) -> Value:
    return b.add("Concat", *inputs[:-1], axis=known(op, inputs[-1]))


@translates("Pack")
def _pack(b: Builder, op: tf.Operation, *parts: Value) -> Value:
    return stack(b, list(parts), op.get_attr("axis"))


def stack(b: Builder, parts: list[Value], axis: int) -> Value:
    raised = [b.add("Unsqueeze", x, [axis]) if isinstance(x, Symbol) else np.expand_dims(x, axis) for x in parts]
    return raised[0] if len(raised) == 1 else b.add("Concat", *raised, axis=axis)


@translates("Unpack")
def _unpack(b: Builder, op: tf.Operation, x: Symbol) -> Value:
    return [_pick(b, x, at, op.get_attr("axis")) for at in range(len(op.outputs))]


def _pick(b: Builder, x: Value, at: Value, axis: int) -> Value:
    sizes = x.sizes if isinstance(x, Symbol) and not isinstance(at, Symbol) else None
    if sizes and sizes[at] is not None:
        return np.array(sizes[at], np.int64)
    return b.add("Gather", x, at, axis=axis)


@translates("Split")
def _split(b: Builder, op: tf.Operation, axis: Value, x: Value) -> Value:
    return b.add_many("Split", len(op.outputs), x, axis=known(op, axis), num_outputs=len(op.outputs))


@translates("SplitV")
def _split_unevenly(b: Builder, op: tf.Operation, x: Value, lengths: Value, axis: Value) -> Value:
    along = known(op, axis)
    static = [part.shape[along] for part in op.outputs]  # these have no -1
    return b.add_many("Split", len(op.outputs), x, lengths if None in static else static, axis=along)


@translates("Pad", "PadV2", "MirrorPad")
def _pad(b: Builder, op: tf.Operation, x: Value, widths: Value, value: Value = None) -> Value:
    if op.type == "MirrorPad":
        require(op, mode=b"REFLECT")
    by_side = b.vector(b.add("Transpose", widths) if isinstance(widths, Symbol) else widths.T.ravel())
    return b.add("Pad", x, by_side, value, mode="reflect" if op.type == "MirrorPad" else "constant")


@translates("ReverseV2")
def _reverse(b: Builder, op: tf.Operation, x: Value, axes: Value) -> Value:
    count = len(known(op, axes))
    return b.add("Slice", x, [-1] * count, [SLICE_START] * count, axes, [-1] * count) if count else x


@translates("Slice")
def _slice(b: Builder, op: tf.Operation, x: Value, starts: Value, lengths: Value) -> Value:
    ends = b.add("Where", b.add("Less", lengths, 0), SLICE_END, b.add("Add", starts, lengths))
    return b.add("Slice", x, starts, ends)


@translates("StridedSlice")
def _strided_slice(b: Builder, op: tf.Operation, x: Value, begin: Value, end: Value, strides: Value) -> Value:
    """Python's indexing. Axes after an ellipsis are counted from the end, so the rank need not be known."""
    steps = known(op, strides)
    entries = range(len(steps))

    def marked(mask: str) -> list[int]:
        return [at for at in entries if op.get_attr(f"{mask}_mask") >> at & 1]

    def entry(bounds: Value, at: int) -> Value:
        return _pick(b, bounds, at, 0) if isinstance(bounds, Symbol) else bounds[at]

    ellipsis, new, picked = marked("ellipsis"), marked("new_axis"), marked("shrink_axis")

    def axis_of(at: int, absent: list[int]) -> int:
        if ellipsis and at > ellipsis[0]:
            return -sum(other not in absent for other in entries[at:])
        return sum(other not in absent for other in entries[:at])

    ranges = []
    for at in sorted(set(entries) - {*ellipsis, *new, *picked}):
        forward, open_start, open_stop = steps[at] > 0, at in marked("begin"), at in marked("end")
        if not (open_start and open_stop and steps[at] == 1):
            start = (0 if forward else -1) if open_start else entry(begin, at)
            stop = (SLICE_END if forward else SLICE_START) if open_stop else entry(end, at)
            ranges.append((start, stop, axis_of(at, new), steps[at]))
    if ranges:
        x = b.add("Slice", x, *(b.vector(*column) for column in zip(*ranges, strict=True)))
    for at in sorted(picked, key=lambda at: -abs(axis_of(at, new))):  # so that the other axes keep their numbers
        x = _pick(b, x, entry(begin, at), axis_of(at, new))
    return b.add("Unsqueeze", x, [axis_of(at, picked) for at in new]) if new else x


@translates("GatherV2", "ResourceGather")
def _gather(b: Builder, op: tf.Operation, table: Value, indices: Value, axis: Value = None) -> Value:
    shared = op.get_attr("batch_dims")
    along = shared if axis is None else known(op, axis)
    if not shared:
        return b.add("Gather", table, indices, axis=along)
    if shared < 0 or along < 0:
        raise UnsupportedError("a gather in batches along a negative axis")
    positions = b.add("Unsqueeze", indices, [-1])
    if along == shared:
        return b.add("GatherND", table, positions, batch_dims=shared)
    # GatherND takes the axis just after the shared ones, so the axes in between make way and come back.
    first, between = list(range(shared)), list(range(shared, along))
    moved = b.add("Transpose", table, perm=[*first, along, *between, *range(along + 1, rank(op.inputs[0]))])
    taken_end = rank(op.inputs[1])
    between_end = taken_end + len(between)
    order = [*first, *range(taken_end, between_end), *range(shared, taken_end)]
    found = b.add("GatherND", moved, positions, batch_dims=shared)
    return b.add("Transpose", found, perm=[*order, *range(between_end, rank(op.outputs[0]))])


@translates("GatherNd")
def _gather_nd(b: Builder, op: tf.Operation, table: Value, indices: Value) -> Value:
    return b.add("GatherND", table, indices)


@translates("Where")
def _positions(b: Builder, op: tf.Operation, condition: Value) -> Value:
    return b.add("Transpose", b.add("NonZero", condition))


@translates("UnsortedSegmentSum")
def _segment_sum(b: Builder, op: tf.Operation, x: Value, segments: Value, count: Value) -> Value:
    # Not ScatterND, whose threads in ONNX Runtime lose sums where indices repeat.
    rows = b.add("Flatten", x, axis=rank(op.inputs[1]))
    targets = b.add("Expand", b.add("Reshape", segments, [-1, 1]), b.add("Shape", rows))
    zeros = b.add("Expand", number(op, 0), b.vector(count, b.add("Shape", rows, start=1)))
    sums = b.add("ScatterElements", zeros, targets, rows, reduction="add")
    return b.add("Reshape", sums, b.vector(count, b.add("Shape", x, start=rank(op.inputs[1]))))
