"""Translations of the ops that make, reshape and index arrays."""

import dataclasses

import numpy as np
import tensorflow as tf

from offnorm.export.onnx.builder import SLICE_END, SLICE_START, Builder, Symbol, UnsupportedError, Value
from offnorm.export.onnx.rules import known, number, rank, require, translates


@translates("Shape")
def _shape(b: Builder, op: tf.Operation, x: Symbol) -> Value:
    static = op.inputs[0].shape
    sizes = x.shape if x.shape is not None else None if static.rank is None else tuple(static.as_list())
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
    sides = op.outputs[0].shape
    if op.outputs[0].dtype != tf.float32 or sides.rank != 3 or sides[-1] != 3 or op.inputs[0].shape.rank != 3:
        return b.add("Expand", x, shape)
    # Expand copies a grey image's pixels one by one, and takes twenty times as long as a product with ones.
    channels = b.add("Gather", b.add("Shape", x), 2)
    if not isinstance(channels, Symbol) and channels == 3:
        return b.add("Expand", x, shape)
    spread = b.add("Where", b.add("Equal", channels, 1), np.ones((3, 3), np.float32), np.eye(3, dtype=np.float32))
    return b.add("Expand", b.add("MatMul", x, b.add("Slice", spread, [0], b.vector(channels))), shape)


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
    by_side = b.vector(b.add("Transpose", widths, perm=[1, 0]) if isinstance(widths, Symbol) else widths.T.ravel())
    return b.add("Pad", x, by_side, value, mode="reflect" if op.type == "MirrorPad" else "constant")


@translates("ReverseV2")
def _reverse(b: Builder, op: tf.Operation, x: Value, axes: Value) -> Value:
    count = len(known(op, axes))
    return b.add("Slice", x, [-1] * count, [SLICE_START] * count, axes, [-1] * count) if count else x


@translates("Slice")
def _slice(b: Builder, op: tf.Operation, x: Value, starts: Value, lengths: Value) -> Value:
    if isinstance(starts, Symbol) and starts.dtype is not None and not isinstance(lengths, Symbol):
        # In a graph of a fixed size, where the result's shape must not depend on the start.
        for axis, length in enumerate(lengths.tolist()):
            if length not in (-1, x.shape[axis]):
                x = b.add("Gather", x, b.add("Add", _pick(b, starts, axis, 0), np.arange(length)), axis=axis)
        return x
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
    if along == shared == rank(op.inputs[0]) - 1 == rank(op.inputs[1]) - 1:
        return b.add("GatherElements", table, indices, axis=along)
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
    return b.add("Transpose", b.add("NonZero", condition), perm=[1, 0])


@translates("UnsortedSegmentSum")
def _segment_sum(b: Builder, op: tf.Operation, x: Value, segments: Value, count: Value) -> Value:
    if not isinstance(segments, Symbol) and not isinstance(count, Symbol):
        return _sum_of_known_segments(b, x, segments, int(count))
    rows = b.add("Flatten", x, axis=rank(op.inputs[1]))
    targets = b.add("Expand", b.add("Reshape", segments, [-1, 1]), b.add("Shape", rows))
    zeros = b.add("Expand", number(op, 0), b.vector(count, b.add("Shape", rows, start=1)))
    # Not ScatterND, whose threads in ONNX Runtime lose sums where indices repeat.
    sums = b.add("ScatterElements", zeros, targets, rows, reduction="add")
    return b.add("Reshape", sums, b.vector(count, b.add("Shape", x, start=rank(op.inputs[1]))))


def _sum_of_known_segments(b: Builder, x: Value, segments: np.ndarray, count: int) -> Value:
    """As a gather, since TensorRT has no scatter that adds. A short segment is filled up with rows that weigh 0."""
    order = np.argsort(segments, axis=None, kind="stable")
    lengths = np.bincount(segments.ravel(), minlength=count)
    is_real = np.arange(lengths.max())[:, None] < lengths
    members = order[np.where(is_real, np.cumsum(lengths) - lengths + np.arange(lengths.max())[:, None], 0)]
    rows = b.add("Gather", b.add("Reshape", x, [segments.size, -1]), members)
    sums = b.add("ReduceSum", b.add("Mul", rows, is_real[..., None].astype(np.float32)), [0], keepdims=0)
    return b.add("Reshape", sums, b.vector(count, b.add("Shape", x, start=segments.ndim)))
